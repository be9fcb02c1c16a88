//! What `weft check` holds a room's record of its lacks against.

use std::collections::BTreeMap;

use weft_store::{Result, db::Global};

use super::{
    AWAITED, INCOMPLETE, Lacks, NAMED_SERVERS, PARTIAL_JOINS, Role, WAITING,
    claims::CLAIMS,
    rework::{PLACED, VACANT},
    waiting::{SHARES, Share},
};
use crate::log::record::data::RoomData;

impl RoomData<'_> {
    /// Each thing that must hold of the rows beside the room, with the fault that it would be otherwise.
    pub fn tally_lacks(&self) -> Result<[(bool, &'static str); 8]> {
        let (lacks, read, id) = (self.lacks()?, self.read, self.id);
        let (waiting, mut shares, mut all) = (WAITING.of(id).all(read)?, BTreeMap::new(), Share::default());
        let count = |share: &mut Share, json: &Option<String>, role| {
            share.bytes += json.as_ref().map_or(0, |json| json.len() as u64);
            share.pushed += u32::from(role == Role::Pushed);
            share.absent += u32::from(json.is_none());
        };
        for (_, row) in &waiting {
            count(&mut all, &row.json, row.role);
            if let Some(source) = &row.source {
                count(shares.entry(source.clone()).or_default(), &row.json, row.role);
            }
        }
        let mut awaited = AWAITED.of(id).all(read)?.into_iter().map(|((_, (_, id)), _)| id);
        let (is_listed, is_provisional) = (INCOMPLETE.of(&Global).get(read, id)?.is_some(), lacks.is_provisional());
        let is_named =
            NAMED_SERVERS.of(id).first(read, ..)?.is_some() || PARTIAL_JOINS.of(id).first(read, ..)?.is_some();
        let is_placed = PLACED.of(id).first(read, lacks.placed..)?.is_some();
        let is_vacant = VACANT.of(id).first(read, ..)?.is_some();
        let waiting = BTreeMap::from_iter(waiting);
        Ok([
            (is_listed == (lacks != Lacks::default()), "the list of incomplete rooms is wrong about it"),
            ((all.bytes, all.pushed) == (lacks.bytes, lacks.pushed), "its count of waiting events is wrong"),
            (
                shares == BTreeMap::from_iter(SHARES.of(id).all(read)?),
                "a server's share of its waiting events is wrong",
            ),
            (awaited.all(|id| waiting.contains_key(&id)), "a slot of its state awaits an event that does not wait"),
            (CLAIMS.of(id).all(read)?.len() == lacks.claims as usize, "its count of claimed states is wrong"),
            (lacks.partial || !is_named, "it has its members, and still the rows for fetching them"),
            (!is_placed && (is_listed || !is_vacant), "it has rows left from a rework"),
            (
                is_provisional || lacks.retry_since_ms == 0 && lacks.outgrown.is_empty(),
                "it lacks nothing, and still waits",
            ),
        ])
    }
}
