//! A server's outbox, and the transactions that empty it.

use std::{ops::ControlFlow, time::Duration};

use async_trait::async_trait;
use ruma::{
    MilliSecondsSinceUnixEpoch, OwnedRoomId, OwnedServerName, RoomId, ServerName, UInt,
    api::federation::transactions::send_transaction_message::v1::Request, serde::Raw,
};
use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};

use super::{contact, superseded};
use crate::{
    Error, Hs, Result,
    db::{Direction, Notice, Seq, Table, Txn},
    federation::{MAX_EDUS, MAX_PDUS, deliver},
    room::{EventNo, ServerView},
    shell::{Progress, Work},
};

pub(super) const OUTBOX: Table<ServerName, Seq, Owed> = Table::new("outbox");
/// How long a peer may fail on a transaction with a 500 before the item at fault is looked for. A PDU is then dropped,
/// since the peer can fetch it later.
const PDU_PATIENCE: Duration = Duration::from_secs(300);
/// An EDU that is dropped is lost, and the peer's trouble may be its own disk, so this bounds the rate of loss.
const EDU_PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
pub(super) enum Owed {
    Pdu(OwnedRoomId, EventNo),
    Edu(String),
    /// An EDU that says all there is to say on its topic, so that a later one makes it needless.
    Status {
        topic: String,
        json: String,
    },
    /// A PDU of a room that has been deleted since.
    Orphan(String),
}

pub(crate) fn owe_pdu(txn: &mut Txn, server: &ServerName, room: &RoomId, event: EventNo) {
    owe(txn, server, &Owed::Pdu(room.to_owned(), event));
}

pub fn owe_edu(txn: &mut Txn, server: &ServerName, kind: &str, content: impl Serialize) {
    owe(txn, server, &Owed::Edu(edu(kind, content)));
}

/// Owes an EDU that replaces the earlier ones of its `kind` about `subject`.
pub(crate) fn owe_status(txn: &mut Txn, server: &ServerName, kind: &str, subject: &str, content: impl Serialize) {
    owe(txn, server, &Owed::Status { topic: format!("{kind} {subject}"), json: edu(kind, content) });
}

fn edu(kind: &str, content: impl Serialize) -> String {
    json!({"edu_type": kind, "content": content}).to_string()
}

fn owe(txn: &mut Txn, server: &ServerName, owed: &Owed) {
    OUTBOX.of(server).append(txn, owed);
    txn.notify(Notice::Outbox(server.to_owned()));
}

pub(super) struct Sender {
    server: OwnedServerName,
    /// The transaction being tried, and the rows that it carries. A retry sends it unchanged.
    in_flight: Option<(Request, Vec<Seq>)>,
    /// The most rows for a transaction. It shrinks to find a row that the peer refuses.
    rows: usize,
    /// Everything up to here is delivered. Starting after it skips the store's tombstones.
    delivered: Seq,
    /// Up to here, superseded rows have been removed.
    swept: Seq,
    /// Since when the peer has answered 500, and the last row that may be the cause.
    choking: Option<(Duration, Seq)>,
}

fn empty_transaction(hs: &Hs) -> Request {
    // Random, so that no ID is used again even after a restore from backup.
    let id = hs.rt.entropy.token(20).into();
    Request::new(id, hs.name().to_owned(), MilliSecondsSinceUnixEpoch(UInt::new_saturating(hs.now_ms())))
}

impl Sender {
    fn next_transaction(&self, hs: &Hs) -> Result<Option<(Request, Vec<Seq>)>> {
        let (reader, mut transaction, mut rows) = (hs.reader(), empty_transaction(hs), Vec::new());
        OUTBOX.of(&self.server).scan(&reader, self.delivered.., Direction::Forward, |row, owed| {
            match owed {
                Owed::Pdu(room, event) => transaction.pdus.push(ServerView::owed(hs, &reader, &room, event)?),
                Owed::Orphan(json) => transaction.pdus.push(RawValue::from_string(json).map_err(Error::invariant)?),
                Owed::Edu(json) | Owed::Status { json, .. } => {
                    transaction.edus.push(Raw::from_json(RawValue::from_string(json).map_err(Error::invariant)?))
                }
            }
            rows.push(row);
            let full =
                transaction.pdus.len() == MAX_PDUS || transaction.edus.len() == MAX_EDUS || rows.len() == self.rows;
            Ok(if full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok((!rows.is_empty()).then_some((transaction, rows)))
    }

    /// Whether the fault lies with what a transaction holds, so that sending it again would not help.
    async fn is_poisoned(&mut self, hs: &Hs, error: &Error, rows: &[Seq], has_pdus: bool) -> bool {
        let status = error.peer_refusal().map(|refusal| refusal.status.as_u16());
        self.choking = self.choking.filter(|_| status == Some(500));
        let suspect = match status {
            Some(400 | 413) => true,
            Some(500) => {
                let (now, last) = (hs.rt.clock.uptime(), rows.last().copied().unwrap_or_default());
                let (since, _) = *self.choking.get_or_insert((now, last));
                now - since >= if has_pdus || rows.len() > 1 { PDU_PATIENCE } else { EDU_PATIENCE }
            }
            _ => return matches!(error, Error::Refused(_)),
        };
        // A proxy that is set up wrongly answers the same to everything, and that must not empty the outbox.
        suspect && deliver(hs, &self.server, empty_transaction(hs)).await.is_ok()
    }
}

#[async_trait]
impl Work for Sender {
    type Key = OwnedServerName;

    fn new(server: OwnedServerName) -> Self {
        let (delivered, swept) = Default::default();
        Self { server, in_flight: None, rows: usize::MAX, delivered, swept, choking: None }
    }

    async fn step(&mut self, hs: &Hs) -> Result<Progress> {
        if self.in_flight.is_none() {
            self.in_flight = self.next_transaction(hs)?;
        }
        let Some((transaction, rows)) = self.in_flight.clone() else { return Ok(Progress::Idle) };
        let wait = hs.links.contacts.of(&self.server).delivery_wait(hs.now_ms());
        if !wait.is_zero() {
            return Ok(Progress::Blocked(wait));
        }
        if crate::plants::planted!("cursor_before_delivery") {
            self.delivered = rows.last().map_or(self.delivered, |row| Seq::after(row.position));
            self.in_flight = None;
        }
        let has_pdus = !transaction.pdus.is_empty();
        match deliver(hs, &self.server, transaction).await {
            Ok(()) => {
                contact::note_delivery(hs, &self.server, None);
                self.rows = self.rows.saturating_mul(2);
            }
            Err(error) if !self.is_poisoned(hs, &error, &rows, has_pdus).await => {
                self.swept = superseded::sweep(hs, &self.server, self.swept.max(self.delivered)).await?;
                if hs.links.contacts.of(&self.server).down.is_none() {
                    contact::note_delivery(hs, &self.server, Some(&error.to_string()));
                }
                let delay = hs.links.contacts.of(&self.server).delivery_wait(hs.now_ms());
                tracing::info!(to = %self.server, %error, ?delay, "will try again");
                return Ok(Progress::Blocked(delay));
            }
            Err(_) if rows.len() > 1 => {
                (self.in_flight, self.rows) = (None, rows.len() / 2);
                return Ok(Progress::More);
            }
            Err(error) => {
                self.choking = None;
                tracing::warn!(to = %self.server, %error, "dropped an item that the server refuses");
            }
        }
        let outbox = OUTBOX.of(&self.server);
        let deleted = hs.db.write(|txn| {
            rows.iter().for_each(|row| outbox.delete(txn, row));
            Ok(())
        });
        deleted.await?;
        self.delivered = rows.last().copied().unwrap_or(self.delivered);
        self.in_flight = None;
        self.choking = self.choking.filter(|(_, last)| *last > self.delivered);
        Ok(Progress::More)
    }
}

crate::catalog!(OUTBOX);
