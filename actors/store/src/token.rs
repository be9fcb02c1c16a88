//! Sync tokens.

use std::{fmt, str::FromStr};

use crate::{
    db::{Position, Reader},
    error::{Error, Result},
    imported::SynapseToken,
};

/// Everything up to a position has been sent. The leading letter is the token's version. Sliding sync adds
/// more after an underscore.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SyncToken(pub Position);

impl SyncToken {
    /// The position that a client goes on from. A token from after the backup that the store was restored from gives
    /// `None`, so that its client starts over. So does one of Synapse's, unless the store was imported.
    pub fn since(reader: &Reader, token: Option<&str>) -> Result<Option<Position>> {
        if let Some(token) = token.and_then(SynapseToken::parse) {
            return Ok(crate::imported::boundary(reader)?.map(|boundary| boundary.min(token.position())));
        }
        let Some(Self(since)) = token.filter(|token| !token.is_empty()).map(str::parse).transpose()? else {
            return Ok(None);
        };
        Ok((!crate::lost_future::is_lost(reader, since)?).then_some(since))
    }
}

impl fmt::Display for SyncToken {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "s{}", self.0.0)
    }
}

impl FromStr for SyncToken {
    type Err = Error;

    fn from_str(token: &str) -> Result<Self> {
        if let Some(token) = SynapseToken::parse(token) {
            return Ok(Self(token.position()));
        }
        let position = token.strip_prefix('s').and_then(|rest| rest.split('_').next()?.parse().ok());
        position.map(|position| Self(Position(position))).ok_or_else(|| Error::invalid_param("Unknown token."))
    }
}
