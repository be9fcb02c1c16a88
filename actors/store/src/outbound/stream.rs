//! Requests to URLs, and answers that are too large to hold in memory.

use std::{io, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http::{Method, Request, Response, header};
use http_body_util::BodyExt;
use url::{Position, Url};
use weft_runtime::Chunks;

use super::{Limits, Outbound, Target, with_user_agent};

const MAX_REDIRECTS: usize = 5;
const HEADERS_TIMEOUT: Duration = Duration::from_secs(40);

/// Where `url` leads, and a request for it.
fn address(method: Method, url: &Url, body: Bytes) -> Result<(Target, Request<Bytes>), String> {
    let target = Target::of(url).ok_or("only http and https URLs can be fetched")?;
    let request = Request::builder()
        .method(method)
        .uri(&url[Position::BeforePath..Position::AfterQuery])
        .header(header::HOST, &url[Position::BeforeHost..Position::AfterPort]);
    Ok((target, request.body(body).map_err(|error| error.to_string())?))
}

impl Outbound {
    /// Sends `request` on a connection of its own. The caller bounds the answer's body, in bytes and in time.
    pub async fn open(&self, target: &Target, request: Request<Bytes>) -> Result<Response<Chunks<'static>>, String> {
        let answer = async {
            self.connect(target).await?.send_request(with_user_agent(request)).await.map_err(|error| error.to_string())
        };
        let response = self.rt.clock.timeout(HEADERS_TIMEOUT, answer).await.map_err(|error| error.to_string())??;
        Ok(response.map(|body| body.into_data_stream().map_err(io::Error::other).boxed()))
    }

    /// As [`Self::open`], for a `GET` that follows redirects. Each of them passes the address policy.
    pub async fn follow(&self, mut url: Url) -> Result<(Url, Response<Chunks<'static>>), String> {
        for _ in 0..=MAX_REDIRECTS {
            let (target, request) = address(Method::GET, &url, Bytes::new())?;
            let response = self.open(&target, request).await?;
            let location = response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection());
            let Some(location) = location else { return Ok((url, response)) };
            url = url.join(&String::from_utf8_lossy(location.as_bytes())).map_err(|error| error.to_string())?;
        }
        Err("too many redirects".to_owned())
    }

    /// Sends JSON to `url`, and follows no redirect.
    pub async fn send_json(
        &self,
        method: Method,
        url: &Url,
        bearer: Option<&str>,
        body: Bytes,
        limits: Limits,
    ) -> Result<Response<Bytes>, String> {
        let (target, mut request) = address(method, url, body)?;
        request.headers_mut().insert(header::CONTENT_TYPE, http::HeaderValue::from_static("application/json"));
        if let Some(token) = bearer {
            let value = format!("Bearer {token}").try_into().map_err(|_| "the token can't be sent in a header")?;
            request.headers_mut().insert(header::AUTHORIZATION, value);
        }
        self.send(&target, request, limits).await
    }
}
