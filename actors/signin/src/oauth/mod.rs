//! The OAuth 2.0 API. A refusal here has one of OAuth's error codes in the place of a Matrix one.

pub mod client;
pub mod code;
pub mod device;
pub mod metadata;
mod scope;
pub mod tokens;

use std::fmt::Display;

use weft_store::{Error, Result, StoreLayer};

pub use self::scope::Scope;

fn refusal(code: &str, description: impl Display) -> Error {
    Error::bad_request(code.into(), description)
}

pub(crate) async fn sweep(hs: &StoreLayer) -> Result<()> {
    client::UNUSED.sweep(hs).await?;
    code::CODES.sweep(hs).await?;
    device::GRANTS.sweep(hs).await?;
    device::USER_CODES.sweep(hs).await
}

weft_store::catalog!(client::TABLES, code::TABLES, device::TABLES);
