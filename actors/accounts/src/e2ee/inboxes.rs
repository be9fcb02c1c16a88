//! Each device's inbox of to-device messages, and how much of it one sender may fill.
//!
//! The limit is per sender, so a flood never keeps out another person's room keys. Any turn may append to an inbox, so
//! there is no stored count. What is durable is counted in memory instead, and again once the device has taken some.

use std::{
    collections::BTreeMap,
    ops::{Bound, ControlFlow},
};

use parking_lot::Mutex;
use ruma::{DeviceId, OwnedDeviceId, OwnedUserId, UserId};
use serde::Deserialize;
use weft_store::{
    Error, Result,
    db::{Direction, Seq, Snapshot, Table},
};

pub(super) const INBOX: Table<UserId, (OwnedDeviceId, Seq), String> = Table::new("inbox");

pub(super) const MAX_MESSAGES: usize = 10_000;
pub(super) const MAX_MIB: usize = 16;
/// Another server can make up users, so together they get this many senders' shares.
const SHARES_OF_A_SERVER: usize = 4;
const MAX_TALLIES: usize = 4096;

#[derive(Default)]
pub(crate) struct Inboxes(Mutex<BTreeMap<(OwnedUserId, OwnedDeviceId), Tally>>);

struct Tally {
    first: Seq,
    /// The last message that has been counted.
    last: Option<Seq>,
    /// Messages and bytes, by the sender's ID and by their server's name.
    by_sender: BTreeMap<String, (usize, usize)>,
}

#[derive(Deserialize)]
struct Envelope {
    sender: OwnedUserId,
}

impl Inboxes {
    /// Whether `sender` may add to the inbox of a device of `user`. `durable` must hold no pending writes.
    pub(super) fn has_room(
        &self,
        durable: &dyn Snapshot,
        user: &UserId,
        device: &DeviceId,
        sender: &UserId,
    ) -> Result<bool> {
        let (rows, key) = (INBOX.of(user).within(device), (user.to_owned(), device.to_owned()));
        let known = self.0.lock().remove(&key);
        let Some((first, _)) = rows.first(durable, ..)? else { return Ok(true) };
        let mut tally = known.filter(|tally| tally.first == first).unwrap_or(Tally {
            first,
            last: None,
            by_sender: BTreeMap::new(),
        });
        let uncounted = (tally.last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        rows.scan(durable, uncounted, Direction::Forward, |seq, event| {
            let Envelope { sender } = serde_json::from_str(&event).map_err(Error::invariant)?;
            for name in [sender.as_str(), sender.server_name().as_str()] {
                let (messages, bytes) = tally.by_sender.entry(name.to_owned()).or_default();
                (*messages, *bytes) = (*messages + 1, *bytes + event.len());
            }
            tally.last = Some(seq);
            Ok(ControlFlow::Continue(()))
        })?;
        let is_within = |name: &str, shares: usize| {
            let (messages, bytes) = tally.by_sender.get(name).copied().unwrap_or_default();
            messages < shares * MAX_MESSAGES && bytes < shares * (MAX_MIB << 20)
        };
        let server = sender.server_name();
        let has_room = is_within(sender.as_str(), 1)
            && (server == user.server_name() || is_within(server.as_str(), SHARES_OF_A_SERVER));
        let mut tallies = self.0.lock();
        if tallies.len() >= MAX_TALLIES {
            tallies.pop_first();
        }
        tallies.insert(key, tally);
        Ok(has_room)
    }
}

weft_store::catalog!(INBOX);

#[cfg(test)]
mod tests {
    use weft_store::db::{Position, Txn};

    use super::*;
    use crate::testing::alice;

    #[test]
    fn a_sender_or_a_server_fills_only_its_own_share_until_the_device_takes_some() {
        let (txn, inboxes, device) = (&mut Txn::in_memory(), Inboxes::default(), <&DeviceId>::from("D"));
        let rows = || INBOX.of(alice()).within(device);
        let has_room =
            |txn: &Txn, sender: &str| inboxes.has_room(txn, alice(), device, sender.try_into().unwrap()).unwrap();
        for number in 0..SHARES_OF_A_SERVER {
            let sender = format!("@{number}:b.test");
            assert!(has_room(txn, &sender));
            (0..MAX_MESSAGES).for_each(|_| rows().append(txn, &format!(r#"{{"sender":"{sender}"}}"#)));
            txn.keep(Position(1 + number as u64));
            assert!(!has_room(txn, &sender));
        }
        assert_eq!(["@new:b.test", "@new:c.test"].map(|sender| has_room(txn, sender)), [false, true]);
        let (oldest, _) = rows().first(txn, ..).unwrap().unwrap();
        rows().delete(txn, oldest);
        assert_eq!(["@0:b.test", "@1:b.test"].map(|sender| has_room(txn, sender)), [true, false]);
    }
}
