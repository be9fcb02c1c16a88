//! Sync tokens.

use std::{fmt, str::FromStr};

use crate::{Error, Homeserver, Result, db::Position};

/// Everything up to a position has been sent. The leading letter is the token's version. Sliding sync adds
/// more after an underscore.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SyncToken(pub Position);

impl SyncToken {
    /// Where a client goes on from. A token from the future predates a restore from backup, so its holder starts over.
    pub(super) fn since(hs: &Homeserver, token: Option<&str>) -> Result<Option<Position>> {
        let token = token.filter(|token| !token.is_empty()).map(str::parse::<Self>).transpose()?;
        Ok(token.map(|token| token.0).filter(|since| *since <= hs.reader().position))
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
        let position = token.strip_prefix('s').and_then(|rest| rest.split('_').next()?.parse().ok());
        position.map(|position| Self(Position(position))).ok_or_else(|| Error::invalid_param("Unknown token."))
    }
}
