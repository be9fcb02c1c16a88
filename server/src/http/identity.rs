//! Who sent a request. An endpoint's authentication scheme decides the type that its handler gets, so a handler can't
//! skip the check.

use std::sync::Arc;

use http::{HeaderMap, Request, header::USER_AGENT};
use ruma::{
    OwnedServerName,
    api::{
        auth_scheme::{
            AccessToken, AccessTokenOptional, AppserviceToken, AppserviceTokenOptional, AuthScheme, NoAccessToken,
            NoAuthentication, extract_bearer_or_query_token,
        },
        error::ErrorCode,
        federation::authentication::ServerSignatures,
    },
};
use weft_accounts::user;
use weft_actors::Hs;
use weft_room::Viewer;
use weft_services::{ServiceLayer, appservice};
use weft_store::{
    Error, Result,
    config::{Config, services::Service},
    limits::{Allowance, Party},
};

pub trait Scheme {
    type Identity: Identity + Send;

    const MAX_BODY_BYTES: usize = 1 << 20;
    /// Whether the sender is known only once the body has been read.
    const SIGNS_BODY: bool = false;

    /// Refuses a request that no body could make valid.
    fn check_head(_: &Hs, _: &HeaderMap) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    fn identify(hs: &Hs, request: &Request<&[u8]>) -> impl Future<Output = Result<Self::Identity>> + Send;
}

macro_rules! anonymous {
    ($($scheme:ty),*) => {$(
        impl Scheme for $scheme {
            type Identity = ();

            async fn identify(_: &Hs, _: &Request<&[u8]>) -> Result<()> {
                Ok(())
            }
        }
    )*};
}
anonymous!(NoAuthentication, NoAccessToken);

async fn client(hs: &ServiceLayer, token: &str, request: &Request<&[u8]>) -> Result<Viewer> {
    let attempt = user::Attempt {
        callers: request.extensions().get().copied().unwrap_or_default(),
        ip: Some(super::Admission::of(request)?.address),
        agent: request.headers().get(USER_AGENT).and_then(|agent| agent.to_str().ok()),
    };
    let allowance = Allowance::for_one_answer(&hs.config);
    let Some(service) = hs.config.services.with_token(token) else {
        return Ok(user::authenticate(hs, token, attempt).await?.within(allowance));
    };
    let assertion =
        serde_html_form::from_str(request.uri().query().unwrap_or_default()).map_err(Error::invalid_param)?;
    Ok(appservice::act_as(hs, &service, assertion, &attempt)?.within(allowance))
}

/// The application service that sent a login or a registration. Anyone else's token there counts for nothing.
pub struct ServiceToken(pub(super) Result<Arc<Service>>);

impl ServiceToken {
    pub(super) fn of<B>(config: &Config, request: &Request<B>) -> Self {
        let token = extract_bearer_or_query_token(request).ok().flatten();
        let token = token.ok_or_else(|| Error::unauthorized(ErrorCode::MissingToken, "This takes an `as_token`."));
        let unknown = || Error::unauthorized(ErrorCode::UnknownToken, "The token is no application service's.");
        Self(token.and_then(|token| config.services.with_token(&token).ok_or_else(unknown)))
    }

    pub fn service(self) -> Result<Arc<Service>> {
        self.0
    }
}

impl Scheme for AppserviceTokenOptional {
    type Identity = ServiceToken;

    async fn identify(hs: &Hs, request: &Request<&[u8]>) -> Result<ServiceToken> {
        Ok(ServiceToken::of(&hs.config, request))
    }
}

impl Scheme for AppserviceToken {
    type Identity = Arc<Service>;

    async fn identify(hs: &Hs, request: &Request<&[u8]>) -> Result<Arc<Service>> {
        let service = AccessToken::identify(hs, request).await?.service.clone();
        service.ok_or_else(|| Error::forbidden("Only an application service may do that."))
    }
}

impl Scheme for AccessToken {
    type Identity = Viewer;

    async fn identify(hs: &Hs, request: &Request<&[u8]>) -> Result<Viewer> {
        let token = Self::extract_authentication(request)
            .map_err(|error| Error::unauthorized(ErrorCode::MissingToken, error))?;
        client(hs, &token, request).await
    }
}

impl Scheme for AccessTokenOptional {
    type Identity = Option<Viewer>;

    async fn identify(hs: &Hs, request: &Request<&[u8]>) -> Result<Option<Viewer>> {
        let Ok(Some(token)) = Self::extract_authentication(request) else { return Ok(None) };
        client(hs, &token, request).await.map(Some)
    }
}

impl Scheme for ServerSignatures {
    type Identity = OwnedServerName;

    /// A full transaction of the largest events, with room to spare.
    const MAX_BODY_BYTES: usize = 200 * 65_536;
    const SIGNS_BODY: bool = true;

    async fn check_head(hs: &Hs, headers: &HeaderMap) -> Result<()> {
        weft_federation::claimed_key(hs, headers).await.map(drop)
    }

    async fn identify(hs: &Hs, request: &Request<&[u8]>) -> Result<OwnedServerName> {
        weft_federation::authenticate(hs, request).await
    }
}

pub trait Identity {
    /// Whom the request counts against, if not its address.
    fn party(&self) -> Option<Party>;
}

impl Identity for () {
    fn party(&self) -> Option<Party> {
        None
    }
}

impl Identity for Viewer {
    fn party(&self) -> Option<Party> {
        let limited = self.service.as_ref().is_none_or(|service| service.is_limited_as(&self.user));
        Some(if limited { Party::User(self.user.clone()) } else { Party::Unlimited })
    }
}

impl Identity for Arc<Service> {
    fn party(&self) -> Option<Party> {
        Some(Party::Unlimited)
    }
}

impl Identity for ServiceToken {
    fn party(&self) -> Option<Party> {
        self.0.as_ref().ok()?.party()
    }
}

impl Identity for OwnedServerName {
    fn party(&self) -> Option<Party> {
        Some(Party::Server(self.clone()))
    }
}

impl<T: Identity> Identity for Option<T> {
    fn party(&self) -> Option<Party> {
        self.as_ref()?.party()
    }
}
