//! Endpoints whose query, body or answer ruma's types don't fit. They go through `Router::add` like any other.

use std::{collections::BTreeMap, marker::PhantomData};

use http::{Method, Request, Response, StatusCode, header};
use ruma::api::{
    BytesBody, IncomingRequest, Metadata, OutgoingResponse, OutgoingResponseExt,
    error::{DeserializationError, IntoHttpError},
};
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use weft_store::{Error, Result};

/// A request to the paths of `M`, with a query and a JSON body of our own types.
pub struct Custom<M, Q, B = IgnoredAny> {
    pub args: Vec<String>,
    pub query: Q,
    pub body: B,
    endpoint: PhantomData<fn(M)>,
}

impl<M, Q, B> Custom<M, Q, B> {
    /// The path's parameter at `index`.
    pub fn arg<T: TryFrom<String, Error: std::fmt::Display>>(&self, index: usize) -> Result<T> {
        self.args.get(index).cloned().unwrap_or_default().try_into().map_err(Error::invalid_param)
    }
}

impl<M: Metadata, Q, B> Metadata for Custom<M, Q, B> {
    const METHOD: Method = M::METHOD;
    const RATE_LIMITED: bool = M::RATE_LIMITED;
    type Authentication = M::Authentication;
    type PathBuilder = M::PathBuilder;
    const PATH_BUILDER: Self::PathBuilder = M::PATH_BUILDER;
}

impl<M: Metadata, Q: DeserializeOwned, B: DeserializeOwned> IncomingRequest for Custom<M, Q, B> {
    type EndpointError = ruma::api::error::Error;
    type OutgoingResponse = Json;

    fn try_from_http_request_inner(request: Request<&[u8]>, args: &[&str]) -> Result<Self, DeserializationError> {
        Ok(Self {
            args: args.iter().map(|arg| (*arg).to_owned()).collect(),
            query: serde_html_form::from_str(request.uri().query().unwrap_or_default())?,
            body: serde_json::from_slice(if request.body().is_empty() { b"{}" } else { request.body() })?,
            endpoint: PhantomData,
        })
    }
}

pub struct Json(Vec<u8>, StatusCode);

impl Json {
    pub fn of(answer: impl Serialize) -> Result<Self> {
        const USUAL_BYTES: usize = 2048;
        let mut body = Vec::with_capacity(USUAL_BYTES);
        serde_json::to_writer(&mut body, &answer).map(|()| Self(body, StatusCode::OK)).map_err(Error::invariant)
    }

    /// An object with one field.
    pub fn field(name: &str, value: impl Serialize) -> Result<Self> {
        Self::of(BTreeMap::from([(name, value)]))
    }

    pub fn empty() -> Self {
        Self(b"{}".to_vec(), StatusCode::OK)
    }

    /// For a route that gives ruma's answer in only some cases.
    pub fn from_ruma(answer: impl OutgoingResponse) -> Result<Self> {
        let (head, body) = answer.try_into_http_response().map_err(Error::invariant)?.into_parts();
        Ok(Self(body, head.status))
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self(self.0, status)
    }
}

impl OutgoingResponse for Json {
    type Body = BytesBody;

    fn try_into_http_response_inner(self) -> Result<Response<BytesBody>, IntoHttpError> {
        Ok(Response::builder()
            .status(self.1)
            .header(header::CONTENT_TYPE, "application/json")
            .body(BytesBody(self.0))?)
    }
}
