//! Every table's keys and records, and the tokens that name a place in the store.

use anyhow::{Result, ensure};
use weft_actors::catalog;
use weft_room::LogPos;
use weft_store::{
    db::{Position, catalog::Listing},
    token::SyncToken,
};

use super::{Conformance, rule};

impl Conformance for &'static Listing {
    fn name(&self) -> String {
        format!("store.{}", self.title())
    }

    fn cases(&self) -> u64 {
        64
    }

    fn commit(&self, seed: u64) -> Result<Vec<u8>> {
        let (key, value) = self.sample(seed)?;
        catalog::table_of(&key, &value)?;
        Ok([&(key.len() as u64).to_be_bytes()[..], &key, &value].concat())
    }
}

pub(super) fn all() -> Vec<Box<dyn Conformance>> {
    let sync = rule("token.sync", 64, |seed| {
        let token = SyncToken(Position(u64::MAX >> seed));
        ensure!(token.to_string().parse::<SyncToken>()? == token, "{token} does not read back");
        Ok(token.to_string().into())
    });
    let page = rule("token.page", 64, |seed| {
        let offset = if seed.is_multiple_of(2) { i64::MIN } else { i64::MAX } >> seed;
        let token = LogPos { segment: u32::MAX >> (seed / 2), offset };
        ensure!(token.to_string().parse::<LogPos>()? == token, "{token} does not read back");
        Ok(token.to_string().into())
    });
    let tables = catalog::tables().iter().map(|table| Box::new(*table) as Box<dyn Conformance>);
    tables.chain([sync, page]).collect()
}
