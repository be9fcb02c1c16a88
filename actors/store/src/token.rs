//! Sync tokens.

use std::{fmt, str::FromStr};

use crate::{
    db::{Position, Reader, Seq},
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

/// A row of a log, for a list that can end inside a batch.
#[derive(Clone, Copy)]
pub struct RowToken(pub Seq);

impl fmt::Display for RowToken {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "r{}.{}", self.0.position.0, self.0.index)
    }
}

impl FromStr for RowToken {
    type Err = Error;

    fn from_str(token: &str) -> Result<Self> {
        let parts = token.strip_prefix('r').and_then(|rest| rest.split_once('.'));
        let row = parts.and_then(|(position, index)| position.parse().ok().map(Position).zip(index.parse().ok()));
        row.map(|(position, index)| Self(Seq { position, index })).ok_or_else(|| Error::invalid_param("Unknown token."))
    }
}
