//! A request that has found its route: learning who sent it, and reading its body.

use bytes::Bytes;
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use ruma::api::error::ErrorCode;
use serde::de::DeserializeOwned;
use weft_actors::Hs;
use weft_store::{Error, Result};

use super::{
    Admission, bad_json,
    identity::{Identity, Scheme},
    screen::screen,
    unread::Unread,
};

pub struct Call {
    pub hs: Hs,
    pub request: Request<Unread>,
    /// The path's parameters, decoded.
    pub args: Vec<String>,
    pub admission: Admission,
}

impl Call {
    /// Who sent the request, whose body is not read.
    pub async fn identify<S: Scheme>(&self) -> Result<S::Identity> {
        let identity = self.sender::<S>(&[]).await?;
        self.admission.charge_rate()?;
        self.admission.begin().await.map(|()| identity)
    }

    /// As [`Self::identify`], but no rate is charged.
    pub async fn identify_for_free<S: Scheme>(&self) -> Result<S::Identity> {
        let identity = self.sender::<S>(&[]).await?;
        self.admission.begin().await.map(|()| identity)
    }

    /// Who sent the request, and its body. The sender is checked first, as far as its scheme allows.
    pub(super) async fn receive<S: Scheme>(&mut self) -> Result<(S::Identity, Bytes)> {
        let received = if S::SIGNS_BODY {
            self.admission.take_seat()?;
            S::check_head(&self.hs, self.request.headers()).await?;
            let body = self.read(S::MAX_BODY_BYTES).await?;
            let identity = self.sender::<S>(&body).await?;
            self.admission.charge_rate()?;
            (identity, body)
        } else {
            let identity = self.sender::<S>(&[]).await?;
            self.admission.charge_rate()?;
            (identity, self.read(S::MAX_BODY_BYTES).await?)
        };
        self.admission.begin().await.map(|()| received)
    }

    async fn sender<S: Scheme>(&self, body: &[u8]) -> Result<S::Identity> {
        if S::SIGNS_BODY {
            // Fetching a key takes time, which counts against the address.
            self.admission.take_seat()?;
        }
        let identity = S::identify(&self.hs, &self.request.clone().map(|_| body)).await?;
        identity.party().map_or_else(|| self.admission.take_seat(), |party| self.admission.pass_to(party))?;
        Ok(identity)
    }

    pub async fn body(&mut self, limit: usize) -> Result<Bytes> {
        self.admission.take_seat()?;
        let body = self.read(limit).await?;
        self.admission.begin().await.map(|()| body)
    }

    async fn read(&mut self, limit: usize) -> Result<Bytes> {
        let too_large = || Error::too_large(format!("The body may have {limit} bytes."));
        if self.request.body().is_end_stream() {
            return Ok(Bytes::new());
        }
        if self.request.body().size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let mut body = Vec::new();
        let read = async {
            while let Some(frame) = self.request.body_mut().frame().await {
                let frame = frame.map_err(|error| Error::bad_request(ErrorCode::Unknown, error))?;
                let data = frame.into_data().unwrap_or_default();
                if body.len() + data.len() > limit {
                    return Err(too_large());
                }
                self.admission.hold_bytes(data.len())?;
                body.extend_from_slice(&data);
            }
            Ok(())
        };
        let slow =
            |_| Error::refuse(StatusCode::REQUEST_TIMEOUT, ErrorCode::Unknown, "The body took too long to arrive.");
        self.hs.rt.clock.timeout(self.hs.config.limits.get().patience(), read).await.map_err(slow)??;
        Ok(body.into())
    }

    pub async fn json<T: DeserializeOwned>(&mut self) -> Result<T> {
        let body = self.body(1 << 20).await?;
        screen::<()>(self.request.uri().path(), &body)?;
        serde_json::from_slice(&body).map_err(|error| bad_json(&error))
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T> {
        serde_html_form::from_str(self.request.uri().query().unwrap_or_default()).map_err(|error| {
            let missing = error.to_string().starts_with("missing field");
            Error::bad_request(if missing { ErrorCode::MissingParam } else { ErrorCode::InvalidParam }, error)
        })
    }
}
