//! For the endpoints whose ruma types can't carry what clients send or expect.

use http::Request;
use ruma::{
    api::{
        IncomingRequest, Metadata, client::message::get_message_events::v3 as messages, error::DeserializationError,
        path_builder::PathBuilder,
    },
    serde::JsonObject,
};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use weft_accounts::user::Auth;
use weft_room::view::filter::RelationFilter;
use weft_store::Error;

use crate::http::{Custom, Json};

/// Makes `$type` a request to the same endpoint as `$like`.
macro_rules! same_endpoint {
    ([$($generics:tt)*] $type:ty, $like:ty) => {
        impl<$($generics)*> Metadata for $type {
            const METHOD: http::Method = <$like>::METHOD;
            const RATE_LIMITED: bool = <$like>::RATE_LIMITED;
            type Authentication = <$like as Metadata>::Authentication;
            type PathBuilder = <$like as Metadata>::PathBuilder;
            const PATH_BUILDER: Self::PathBuilder = <$like>::PATH_BUILDER;
        }
    };
}

/// ruma's request, with an answer of any shape.
pub(crate) struct AnyAnswer<R>(pub R);
same_endpoint!([R: Metadata] AnyAnswer<R>, R);

impl<R: IncomingRequest> IncomingRequest for AnyAnswer<R> {
    type EndpointError = R::EndpointError;
    type OutgoingResponse = Json;

    fn try_from_http_request_inner(request: Request<&[u8]>, args: &[&str]) -> Result<Self, DeserializationError> {
        R::try_from_http_request_inner(request, args).map(Self)
    }
}

/// ruma's request, and the parts of it that must be passed on as the client sent them. ruma renames an event type that
/// has an alias, and drops the keys of a body that it has no field for.
pub(crate) struct AsSent<R> {
    pub parsed: R,
    /// The path's `{event_type}`, or empty if it has none.
    pub event_type: String,
    body: Vec<u8>,
}
same_endpoint!([R: Metadata] AsSent<R>, R);

impl<R> AsSent<R> {
    pub fn body(&self) -> weft_store::Result<JsonObject> {
        serde_json::from_slice(&self.body).map_err(Error::bad_json)
    }
}

impl<R: IncomingRequest> IncomingRequest for AsSent<R> {
    type EndpointError = R::EndpointError;
    type OutgoingResponse = R::OutgoingResponse;

    fn try_from_http_request_inner(request: Request<&[u8]>, args: &[&str]) -> Result<Self, DeserializationError> {
        let path = R::PATH_BUILDER.all_paths().next().unwrap_or_default();
        let mut named = path.split('/').filter(|part| part.starts_with('{')).zip(args);
        let event_type = named.find(|(name, _)| *name == "{event_type}").map_or("", |(_, arg)| arg).to_owned();
        let body = request.body().to_vec();
        Ok(Self { parsed: R::try_from_http_request_inner(request, args)?, event_type, body })
    }
}

/// A request to the paths of `M` whose body is nothing but an answer to interactive authentication.
pub(super) type Confirmed<M> = Custom<M, IgnoredAny, OnlyAuth>;

#[derive(Deserialize)]
pub(super) struct OnlyAuth {
    pub auth: Option<Auth>,
}

/// A request, and query parameters that ruma has no field for.
pub(super) struct WithQuery<R, Q>(pub R, pub Q);
same_endpoint!([R: Metadata, Q] WithQuery<R, Q>, R);

impl<R: IncomingRequest, Q: DeserializeOwned> IncomingRequest for WithQuery<R, Q> {
    type EndpointError = R::EndpointError;
    type OutgoingResponse = R::OutgoingResponse;

    fn try_from_http_request_inner(request: Request<&[u8]>, args: &[&str]) -> Result<Self, DeserializationError> {
        let query = serde_html_form::from_str(request.uri().query().unwrap_or_default())?;
        Ok(Self(R::try_from_http_request_inner(request, args)?, query))
    }
}

/// For how many milliseconds an event is to be put off (MSC4140), and then to stick (MSC4354).
#[derive(Deserialize)]
pub(super) struct Timing {
    #[serde(rename = "org.matrix.msc4140.delay")]
    pub delay: Option<u64>,
    #[serde(rename = "org.matrix.msc4354.sticky_duration_ms")]
    pub sticky_ms: Option<u64>,
}

/// A request to send an event.
pub(super) struct Timed<R>(pub R, pub Timing);
same_endpoint!([R: Metadata] Timed<R>, R);

impl<R: IncomingRequest> IncomingRequest for Timed<R> {
    type EndpointError = R::EndpointError;
    type OutgoingResponse = Json;

    fn try_from_http_request_inner(request: Request<&[u8]>, args: &[&str]) -> Result<Self, DeserializationError> {
        let timing = serde_html_form::from_str(request.uri().query().unwrap_or_default())?;
        Ok(Self(R::try_from_http_request_inner(request, args)?, timing))
    }
}

/// A request for `/messages`, which goes backwards if it has no `dir`, as in Synapse.
pub(crate) struct Messages(pub messages::Request, pub RelationFilter);
same_endpoint!([] Messages, messages::Request);

impl IncomingRequest for Messages {
    type EndpointError = <messages::Request as IncomingRequest>::EndpointError;
    type OutgoingResponse = messages::Response;

    fn try_from_http_request_inner(mut request: Request<&[u8]>, args: &[&str]) -> Result<Self, DeserializationError> {
        #[derive(Deserialize)]
        struct Query {
            filter: Option<String>,
        }
        let query = request.uri().query().unwrap_or_default();
        let Query { filter } = serde_html_form::from_str(query)?;
        let relations = filter.map(|filter| serde_json::from_str(&filter)).transpose();
        if !query.split('&').any(|pair| pair.starts_with("dir="))
            && let Ok(uri) = format!("/?dir=b&{query}").parse()
        {
            *request.uri_mut() = uri;
        }
        Ok(Self(messages::Request::try_from_http_request_inner(request, args)?, relations?.unwrap_or_default()))
    }
}
