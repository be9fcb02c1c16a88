//! Each room's newest receipts, which are read and rendered once for all of its listeners.

use std::{collections::BTreeSet, sync::Arc};

use quick_cache::{Weighter, sync::Cache};
use ruma::{OwnedRoomId, RoomId, UserId};
use weft_room::Shown;
use weft_services::ephemeral::receipts::{self, Current, PRIVATE, PUBLIC, RECEIPT};
use weft_store::{
    Error, Result,
    db::{Position, Reader},
    effort,
};

/// The most receipts of one room that an answer holds, beside the viewer's own.
pub(crate) const MAX_RECEIPTS: usize = 1000;
/// What an ordinary receipt takes here.
const RECEIPT_BYTES: usize = 384;

struct Rendered {
    current: Current,
    /// The event's ID as a JSON string, and the user's member of the object under it.
    event: String,
    member: String,
}

impl Rendered {
    fn of(current: Current) -> Result<Arc<Self>> {
        let text = |text: &str| serde_json::to_string(text).map_err(Error::invariant);
        let receipt = serde_json::to_string(&current.receipt).map_err(Error::invariant)?;
        let member = [&text(current.user.as_str())?, ":", &receipt].concat();
        Ok(Arc::new(Self { event: text(current.stray_name().unwrap_or(current.event.as_str()))?, member, current }))
    }

    /// A receipt replaces the last one with the same key.
    fn key(&self) -> (&UserId, bool, Option<&str>) {
        (&self.current.user, self.current.is_public, self.current.receipt.thread.as_str())
    }
}

struct Ledger {
    /// It has every receipt that last moved after `from`, as things stood after the change at `last`.
    from: Position,
    last: Position,
    /// Oldest first.
    receipts: Vec<Arc<Rendered>>,
}

impl Ledger {
    fn read(reader: &Reader, room: &RoomId, since: Position, last: Position, limit: usize) -> Result<Self> {
        let receipts = receipts::changed(reader, room, since, limit)?;
        let from = receipts.first().filter(|_| receipts.len() == limit).map_or(since, |oldest| oldest.at);
        Ok(Self { from, last, receipts: receipts.into_iter().map(Rendered::of).collect::<Result<_>>()? })
    }

    fn followed_by(&self, newer: Self) -> Self {
        if newer.from > self.last {
            return newer;
        }
        let replaced = BTreeSet::from_iter(newer.receipts.iter().map(|receipt| receipt.key()));
        let kept = self.receipts.iter().filter(|receipt| !replaced.contains(&receipt.key()));
        let mut receipts = Vec::from_iter(kept.chain(&newer.receipts).cloned());
        let dropped = receipts.drain(..receipts.len().saturating_sub(MAX_RECEIPTS)).next_back();
        Self {
            from: dropped.map_or(self.from, |dropped| dropped.current.at.max(self.from)),
            last: newer.last,
            receipts,
        }
    }

    /// The newest `limit` after `since`, if it has them.
    fn newest(&self, since: Position, limit: usize) -> Option<&[Arc<Rendered>]> {
        let after = &self.receipts[self.receipts.partition_point(|receipt| receipt.current.at <= since)..];
        (self.from <= since || after.len() >= limit).then(|| &after[after.len().saturating_sub(limit)..])
    }
}

#[derive(Clone)]
struct Scale;

impl Weighter<OwnedRoomId, Arc<Ledger>> for Scale {
    fn weight(&self, _: &OwnedRoomId, ledger: &Arc<Ledger>) -> u64 {
        ((1 + ledger.receipts.len()) * RECEIPT_BYTES) as u64
    }
}

pub(crate) struct Ledgers(Cache<OwnedRoomId, Arc<Ledger>, Scale>);

impl Ledgers {
    pub fn new(bytes: usize) -> Self {
        // A shard must have room for several whole ledgers, and their number follows from this estimate.
        Self(Cache::with_weighter(1 + bytes / (MAX_RECEIPTS * RECEIPT_BYTES), bytes as u64, Scale))
    }

    pub fn resize(&self, bytes: usize) {
        self.0.set_capacity(bytes as u64);
    }

    pub fn forget(&self, room: &RoomId) {
        self.0.remove(room);
    }

    fn ledger(
        &self,
        reader: &Reader,
        room: &RoomId,
        (since, last): (Position, Position),
        limit: usize,
    ) -> Result<Arc<Ledger>> {
        let known = self.0.get(room);
        let is_behind = known.as_ref().is_some_and(|known| known.last > last);
        let ledger = match known {
            Some(known) if known.last == last && known.newest(since, limit).is_some() => return Ok(known),
            Some(known) if known.last < last && known.from <= since => {
                known.followed_by(Ledger::read(reader, room, known.last, last, MAX_RECEIPTS)?)
            }
            _ => Ledger::read(reader, room, since, last, limit)?,
        };
        let ledger = Arc::new(ledger);
        if !is_behind {
            self.0.insert(room.to_owned(), ledger.clone());
        }
        Ok(ledger)
    }

    /// The `m.receipt` events that bring `viewer` up to date from `since`. Past `limit` receipts, only the newest and the
    /// viewer's own are given.
    ///
    /// There are several only if one user has the same type of receipt on one event for several threads. The
    /// unthreaded one is then in the first. Receipts that name no event come apart and last, since a strict client
    /// drops the whole event that has one.
    pub fn changed(
        &self,
        reader: &Reader,
        (room, viewer): (&RoomId, &UserId),
        since: Option<Position>,
        limit: usize,
        shown: impl Fn(&UserId) -> bool,
    ) -> Result<Vec<Shown>> {
        let since = since.unwrap_or_default();
        let Some(last) = receipts::last_change(reader, room)?.filter(|last| *last > since) else {
            return Ok(Vec::new());
        };
        let ledger = self.ledger(reader, room, (since, last), limit)?;
        let newest = ledger.newest(since, limit).ok_or_else(|| Error::invariant("a ledger lacks what was read"))?;
        effort::spend(newest.len() / 2)?;
        let is_cut = newest.len() == limit;
        let own = if is_cut { receipts::of_user(reader, room, viewer)? } else { Vec::new() };
        let own = own.into_iter().map(Rendered::of).collect::<Result<Vec<_>>>()?;
        let others = newest.iter().filter(|it| if it.current.user == viewer { !is_cut } else { it.current.is_public });
        render(others.chain(&own).map(|receipt| &**receipt).filter(|receipt| shown(&receipt.current.user)).collect())
    }
}

fn render(mut receipts: Vec<&Rendered>) -> Result<Vec<Shown>> {
    let strays = Vec::from_iter(receipts.extract_if(.., |receipt| receipt.current.stray_name().is_some()));
    let mut events = render_together(receipts)?;
    events.extend(render_together(strays)?);
    Ok(events)
}

fn render_together(mut receipts: Vec<&Rendered>) -> Result<Vec<Shown>> {
    fn place(receipt: &Rendered) -> (&str, bool, &UserId) {
        (&receipt.event, !receipt.current.is_public, &receipt.current.user)
    }
    receipts.sort_unstable_by(|a, b| place(a).cmp(&place(b)).then_with(|| a.key().cmp(&b.key())));
    let mut events = Vec::<(String, Option<&Rendered>)>::new();
    for (index, receipt) in receipts.chunk_by(|a, b| place(a) == place(b)).flat_map(|same| same.iter().enumerate()) {
        if index == events.len() {
            events.push((format!(r#"{{"type":"{RECEIPT}","content":{{"#), None));
        }
        let ((json, last), kind) = (&mut events[index], if receipt.current.is_public { PUBLIC } else { PRIVATE });
        let opening: &[&str] = match last.replace(receipt) {
            None => &[&receipt.event, r#":{""#, kind, r#"":{"#],
            Some(last) if last.event != receipt.event => &["}},", &receipt.event, r#":{""#, kind, r#"":{"#],
            Some(last) if last.current.is_public != receipt.current.is_public => &[r#"},""#, kind, r#"":{"#],
            Some(_) => &[","],
        };
        json.extend(opening.iter().copied().chain([receipt.member.as_str()]));
    }
    events.into_iter().map(|(json, _)| Shown::from_json_string(json + "}}}}").map_err(Error::invariant)).collect()
}

#[cfg(test)]
mod tests {
    use ruma::{MilliSecondsSinceUnixEpoch, events::receipt::Receipt, owned_user_id};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_receipt_that_names_no_event_shares_an_event_with_no_sound_one() {
        let receipts = ["$ word", "$sound"].map(|event| {
            let (user, receipt) = (owned_user_id!("@a:b.test"), Receipt::new(MilliSecondsSinceUnixEpoch(5_u32.into())));
            Rendered::of(Current { at: Position(1), user, is_public: true, event: event.try_into().unwrap(), receipt })
                .unwrap()
        });
        let shown = |name: &str| json!({"type": "m.receipt", "content": {name: {"m.read": {"@a:b.test": {"ts": 5}}}}});
        let events = render(receipts.iter().map(|receipt| &**receipt).collect()).unwrap();
        assert_eq!(json!(events), json!([shown("$sound"), shown("word")]));
    }
}
