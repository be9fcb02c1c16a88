//! A browser with its cookies, or an app with none.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, anyhow};
use bytes::Bytes;
use http::{Request, Response, header};
use serde_json::Value;
use url::{Url, form_urlencoded::Serializer};
use weft_store::{
    config::PAGES,
    outbound::{Limits, Outbound},
};

use crate::{
    Checker,
    cluster::{Cluster, PORT, server_name},
};

const LIMITS: Limits = Limits { time: Duration::from_secs(120), bytes: 1 << 20 };
const ATTEMPTS: u32 = 8;

pub fn form(pairs: &[(&str, &str)]) -> String {
    Serializer::new(String::new()).extend_pairs(pairs).finish()
}

/// The value of `name` in the query of where a response leads.
pub fn led_to(response: &Response<Bytes>, name: &str) -> anyhow::Result<String> {
    let url = Url::parse(
        response
            .headers()
            .get(header::LOCATION)
            .with_context(|| format!("{} is no redirect", response.status()))?
            .to_str()?,
    )?;
    url.query_pairs()
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.into_owned())
        .with_context(|| format!("no {name}"))
}

pub struct Browser<'a> {
    cluster: &'a Cluster,
    server: usize,
    cookies: BTreeMap<String, String>,
}

impl<'a> Browser<'a> {
    pub fn new(cluster: &'a Cluster, server: usize) -> Self {
        Self { cluster, server, cookies: BTreeMap::new() }
    }

    /// With no `body` it is a `GET`. It is sent again while there is no answer, or the server can't give one.
    pub async fn open(&mut self, page: &str, body: Option<String>) -> anyhow::Result<Response<Bytes>> {
        let cookies = Vec::from_iter(self.cookies.iter().map(|(name, value)| format!("{name}={value}"))).join("; ");
        let request =
            Request::builder().method(if body.is_some() { "POST" } else { "GET" }).header(header::COOKIE, cookies);
        let request = request
            .uri(format!("http://{}:{PORT}{PAGES}{page}", server_name(self.server)))
            .body(Bytes::from(body.unwrap_or_default()))?;
        for attempt in 1..=ATTEMPTS {
            match Outbound::trusting(&self.cluster.rt).fetch(request.clone(), LIMITS).await {
                Ok(response) if !matches!(response.status().as_u16(), 429 | 503) => {
                    self.cluster.journal.record(response.body());
                    if response.status() == 500 {
                        self.cluster
                            .journal
                            .violation(Checker::Health.says(format!("{page} was answered with 500")).on(self.server));
                    }
                    let set = response
                        .headers()
                        .get_all(header::SET_COOKIE)
                        .iter()
                        .filter_map(|line| line.to_str().ok()?.split(';').next()?.split_once('='));
                    self.cookies.extend(set.map(|(name, value)| (name.to_owned(), value.to_owned())));
                    return Ok(response);
                }
                _ => self.cluster.sleep(Duration::from_millis(200) * attempt).await,
            }
        }
        Err(anyhow!("there is no answer to {}", page.split('?').next().unwrap_or_default()))
    }

    /// Opens a page, and sends its form.
    pub async fn submit(&mut self, page: &str, fields: &[(&str, &str)]) -> anyhow::Result<Response<Bytes>> {
        let shown = self.open(page, None).await?;
        let rest = str::from_utf8(shown.body())?.split(r#"name="csrf" value=""#).nth(1);
        let csrf = rest
            .and_then(|rest| rest.split('"').next())
            .with_context(|| format!("a page of status {} has no form", shown.status()))?;
        self.open(page, Some(format!("csrf={csrf}&{}", form(fields)))).await
    }

    /// Calls one of the endpoints of OAuth 2.0.
    pub async fn call(&mut self, endpoint: &str, body: String) -> anyhow::Result<Value> {
        Ok(serde_json::from_slice(self.open(&format!("oauth2/{endpoint}"), Some(body)).await?.body())?)
    }
}
