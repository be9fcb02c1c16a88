//! What a raw route does for itself.

use http::Request;
use ruma::api::error::ErrorCode;
use serde::de::DeserializeOwned;
use weft_store::{Error, Result};

use super::{
    Call,
    gate::{Admission, RateLimited},
    identity::Scheme,
};

impl Call {
    /// Who sent the request, whose body is not read.
    pub async fn identify<S: Scheme>(&self) -> Result<S::Identity> {
        let identity = self.identify_for_free::<S>().await?;
        identity.charge_rate(Admission::of(&self.request)?)?;
        Ok(identity)
    }

    /// As [`Self::identify`], but no rate is charged.
    pub async fn identify_for_free<S: Scheme>(&self) -> Result<S::Identity> {
        let mut request = Request::new(&[][..]);
        *request.method_mut() = self.request.method().clone();
        *request.uri_mut() = self.request.uri().clone();
        *request.headers_mut() = self.request.headers().clone();
        *request.extensions_mut() = self.request.extensions().clone();
        S::identify(&self.hs, &request).await
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T> {
        serde_html_form::from_str(self.request.uri().query().unwrap_or_default()).map_err(|error| {
            let missing = error.to_string().starts_with("missing field");
            Error::bad_request(if missing { ErrorCode::MissingParam } else { ErrorCode::InvalidParam }, error)
        })
    }
}
