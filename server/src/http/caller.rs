//! Who calls a raw route. The type of its handler's second parameter decides the check, so a handler can't skip it.

use bytes::Bytes;
use ruma::{
    OwnedServerName,
    api::{auth_scheme::AccessToken, federation::authentication::ServerSignatures},
};
use weft_room::Viewer;
use weft_store::Result;

use super::Call;

pub trait Caller: Sized + Send {
    fn of(call: &mut Call) -> impl Future<Output = Result<Self>> + Send;
}

/// The route is open to all. Its requests count against their address.
pub struct Anyone;

impl Caller for Anyone {
    async fn of(call: &mut Call) -> Result<Self> {
        call.admission.take_seat()?;
        call.admission.charge_rate()?;
        // A write begins once its body is in, so that strangers can't hold places among the writes by sending slowly.
        if !call.admission.class.is_write() {
            call.admission.begin().await?;
        }
        Ok(Self)
    }
}

impl Caller for Viewer {
    async fn of(call: &mut Call) -> Result<Self> {
        call.identify::<AccessToken>().await
    }
}

/// A server, and the body that it signed.
pub struct Signed(pub OwnedServerName, pub Bytes);

impl Caller for Signed {
    async fn of(call: &mut Call) -> Result<Self> {
        call.receive::<ServerSignatures>().await.map(|(origin, body)| Self(origin, body))
    }
}

/// For [`super::Router::add`], which checks the endpoint's own scheme.
pub(super) struct Unchecked;

impl Caller for Unchecked {
    async fn of(_: &mut Call) -> Result<Self> {
        Ok(Self)
    }
}
