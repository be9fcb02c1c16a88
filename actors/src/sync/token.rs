//! Sync tokens.

use std::{fmt, str::FromStr};

use crate::{Error, Result, db::Position};

/// Everything up to a position has been sent. The leading letter is the token's version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SyncToken(pub Position);

impl fmt::Display for SyncToken {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "s{}", self.0.0)
    }
}

impl FromStr for SyncToken {
    type Err = Error;

    fn from_str(token: &str) -> Result<Self> {
        let position = token.strip_prefix('s').and_then(|digits| digits.parse().ok());
        position.map(|position| Self(Position(position))).ok_or_else(|| Error::invalid_param("Unknown token."))
    }
}
