//! The settings of a node that is one of several.

use std::{net::SocketAddr, num::NonZeroU32, path::PathBuf};

use serde::{Deserialize, Deserializer, de::Error};

const SHORTEST_SECRET: usize = 16;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    pub postgres: String,
    /// Where this node listens for the others, which is also its name.
    #[serde(deserialize_with = "reachable")]
    pub address: SocketAddr,
    #[serde(deserialize_with = "long")]
    pub secret: String,
    /// Roots to trust for PostgreSQL, beside the system's.
    pub ca_file: Option<PathBuf>,
    /// How long an entry stays in the log.
    #[serde(default = "an_hour")]
    pub log_seconds: NonZeroU32,
}

fn an_hour() -> NonZeroU32 {
    const { NonZeroU32::new(3600).unwrap() }
}

fn reachable<'de, D: Deserializer<'de>>(from: D) -> Result<SocketAddr, D::Error> {
    let address = SocketAddr::deserialize(from)?;
    if address.ip().is_unspecified() || address.port() == 0 {
        return Err(Error::custom("the other nodes dial this address, so it must be one such as 10.0.0.1:8450"));
    }
    Ok(address)
}

fn long<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let secret = String::deserialize(from)?;
    if secret.len() < SHORTEST_SECRET {
        return Err(Error::custom(format!(
            "the secret must have {SHORTEST_SECRET} characters or more; `openssl rand -hex 32` makes one"
        )));
    }
    Ok(secret)
}
