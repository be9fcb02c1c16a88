//! The one way by which tests make HTTP requests.

use std::{sync::LazyLock, time::Duration};

use http::HeaderMap;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::Agent;

static AGENT: LazyLock<Agent> = LazyLock::new(|| {
    let config =
        Agent::config_builder().http_status_as_error(false).max_redirects(0).max_idle_connections(0).proxy(None);
    config.timeout_global(Some(Duration::from_secs(90))).build().into()
});

pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub bytes: Vec<u8>,
    /// Null unless the body is JSON.
    pub json: Value,
}

impl Reply {
    #[track_caller]
    pub fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.json);
        self.json
    }

    #[track_caller]
    pub fn refused(self, status: u16, errcode: &str) -> Value {
        assert_eq!((self.status, self.json["errcode"].as_str()), (status, Some(errcode)), "{}", self.json);
        self.json
    }
}

pub fn request(method: &str, url: &str, headers: &[(&str, &str)], body: &[u8]) -> Result<Reply, ureq::Error> {
    let request = http::Request::builder().method(method).uri(url);
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let response = if body.is_empty() { AGENT.run(request.body(())?) } else { AGENT.run(request.body(body)?) };
    let (parts, mut answer) = response?.into_parts();
    let bytes = answer.with_config().read_to_vec()?;
    let reply = Reply {
        status: parts.status.as_u16(),
        headers: parts.headers,
        json: serde_json::from_slice(&bytes).unwrap_or_default(),
        bytes,
    };
    super::record::exchange(method, url, body, &reply);
    Ok(reply)
}
