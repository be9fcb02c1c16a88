//! Who sent a request. An endpoint's authentication scheme decides the type that its handler gets, so a handler can't
//! skip the check.

use http::{Request, header::USER_AGENT};
use ruma::{
    OwnedServerName,
    api::{
        auth_scheme::{
            AccessToken, AccessTokenOptional, AppserviceTokenOptional, AuthScheme, NoAccessToken, NoAuthentication,
        },
        error::ErrorCode,
        federation::authentication::ServerSignatures,
    },
};
use weft_actors::{Error, Hs, Result, federation, room::Viewer, user};

pub trait Scheme {
    type Identity: super::gate::Payer + Send;

    const MAX_BODY_BYTES: usize = 1 << 20;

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
anonymous!(NoAuthentication, NoAccessToken, AppserviceTokenOptional);

async fn client(hs: &Hs, token: &str, request: &Request<&[u8]>) -> Result<Viewer> {
    let attempt = user::Attempt {
        method: request.method(),
        path: request.uri().path(),
        ip: Some(super::Ticket::of(request)?.address),
        agent: request.headers().get(USER_AGENT).and_then(|agent| agent.to_str().ok()),
    };
    user::authenticate(hs, token, attempt).await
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

    async fn identify(hs: &Hs, request: &Request<&[u8]>) -> Result<OwnedServerName> {
        federation::authenticate(hs, request).await
    }
}
