//! The sending side of a link: one transaction after another, until its server is owed nothing.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use ruma::OwnedServerName;
use weft_store::{
    Error, Result,
    db::{Reader, Seq},
    plants::planted,
    shell::{Progress, Work},
};

use super::{
    backlog::{self, Item},
    outgoing::{Outgoing, empty_transaction},
    pace::Lane,
    refused::{self, Next, REFUSED, RefusedItem, RetryRound},
    superseded,
};
use crate::{FederationLayer, contact, request::deliver};

/// How long a peer may answer a transaction with 500 before the link looks for the item at fault, and sets a PDU aside.
const PDU_PATIENCE: Duration = Duration::from_secs(300);
/// An EDU is set aside only after this long, because EDUs should arrive in order and the peer's trouble may be its own
/// disk.
const EDU_PATIENCE: Duration = Duration::from_secs(3600);
/// A link that must wait this long lets go of its transaction, so that a dead server holds no memory.
const LONG_WAIT: Duration = Duration::from_secs(15);

pub(super) struct Sender {
    server: OwnedServerName,
    /// The transaction being tried. A retry sends it unchanged.
    in_flight: Option<Outgoing>,
    /// The most items for a transaction. It shrinks to find one that the peer refuses.
    max_items: usize,
    /// The outbox is delivered up to here. Starting after it skips the store's tombstones.
    delivered: Seq,
    /// Up to here, superseded rows have been removed from the outbox.
    swept: Seq,
    /// Since when the peer has answered 500, and the last row that may be the cause.
    failing_with_500: Option<(Duration, Seq)>,
    /// The uptime that has been booked for the next attempt.
    booked_at: Option<Duration>,
    round: RetryRound,
    /// The last step offered a refused item again, so the next one is for new items.
    offered_last: bool,
}

fn status(error: &Error) -> Option<u16> {
    error.peer_refusal().map(|refusal| refusal.status.as_u16())
}

impl Sender {
    /// How long until an attempt may be made. If that is now, the caller must make it.
    fn wait(&mut self, hs: &FederationLayer) -> Option<Progress> {
        let (contact, now) = (contact::of(hs, &self.server), hs.rt.clock.uptime());
        let mut wait = contact.delivery_wait(hs.now_ms());
        let booked = self.booked_at.take();
        if let Some(lane) = Lane::of(&contact).filter(|_| wait.is_zero()) {
            let booked_at = booked.unwrap_or_else(|| hs.links.pace.book(lane, now));
            (wait, self.booked_at) = (booked_at.saturating_sub(now), (booked_at > now).then_some(booked_at));
        }
        (!wait.is_zero()).then_some(Progress::Blocked(wait))
    }

    /// Whether the fault lies with what a transaction holds, so that sending it again now would not help.
    async fn is_poisoned(&mut self, hs: &FederationLayer, error: &Error, outgoing: &Outgoing) -> bool {
        self.failing_with_500 = self.failing_with_500.filter(|_| status(error) == Some(500));
        let suspect = match status(error) {
            Some(400 | 413) => true,
            Some(500) => {
                let (now, last) =
                    (hs.rt.clock.uptime(), outgoing.items.last().map(|item| item.row).unwrap_or_default());
                let (since, _) = *self.failing_with_500.get_or_insert((now, last));
                let is_one_edu = outgoing.transaction.pdus.is_empty() && outgoing.items.len() == 1;
                now - since >= if is_one_edu { EDU_PATIENCE } else { PDU_PATIENCE }
            }
            _ => return matches!(error, Error::Refused(_)),
        };
        suspect && self.takes_anything(hs).await
    }

    /// Whether the server takes an empty transaction. A proxy that is set up wrongly refuses everything, which is no
    /// fault of any item.
    async fn takes_anything(&self, hs: &FederationLayer) -> bool {
        let taken = deliver(hs, &self.server, empty_transaction(hs)).await.is_ok();
        if taken {
            contact::note_delivery(hs, &self.server, None);
        }
        taken
    }

    /// Records a failed attempt, and gives the wait that follows it.
    fn back_off(&self, hs: &FederationLayer, error: &Error) -> Duration {
        // A server that is down has had its failure recorded, as for any request.
        if contact::of(hs, &self.server).down.is_none() {
            contact::note_delivery(hs, &self.server, Some(&error.to_string()));
        }
        let delay = contact::of(hs, &self.server).delivery_wait(hs.now_ms());
        tracing::info!(to = %self.server, %error, ?delay, "will try again");
        delay
    }

    async fn send(&mut self, hs: &FederationLayer, outgoing: Outgoing) -> Result<Progress> {
        if planted!("cursor_before_delivery") {
            hs.db.write(|txn| backlog::remove(txn, &self.server, &outgoing.items)).await?;
            drop(deliver(hs, &self.server, outgoing.transaction).await);
            return Ok(Progress::More);
        }
        let outcome =
            if outgoing.is_empty() { Ok(()) } else { deliver(hs, &self.server, outgoing.transaction.clone()).await };
        match &outcome {
            Ok(()) if outgoing.is_empty() => {}
            Ok(()) => {
                contact::note_delivery(hs, &self.server, None);
                self.max_items = self.max_items.saturating_mul(2);
            }
            Err(error) if !self.is_poisoned(hs, error, &outgoing).await => {
                let delay = self.back_off(hs, error);
                self.in_flight = (delay < LONG_WAIT).then_some(outgoing);
                self.swept = superseded::sweep(hs, &self.server, self.swept.max(self.delivered)).await?;
                return Ok(Progress::Blocked(delay));
            }
            Err(_) if outgoing.items.len() > 1 => {
                self.max_items = outgoing.items.len() / 2;
                return Ok(Progress::More);
            }
            Err(error) => {
                self.failing_with_500 = None;
                self.round.hasten(&*hs.rt.clock);
                tracing::warn!(to = %self.server, %error, "set aside an item that the server refuses");
            }
        }
        let written = hs.db.write(|txn| {
            match outcome {
                Ok(()) => outgoing.note_taken(hs, txn, &self.server),
                Err(_) => {
                    outgoing.items.iter().for_each(|item| refused::put(txn, &self.server, &item.owed, hs.now_ms()))
                }
            }
            backlog::remove(txn, &self.server, &outgoing.items)
        });
        if let Err(error) = written.await {
            self.in_flight = Some(outgoing);
            return Err(error);
        }
        self.delivered = outgoing.items.last().map_or(self.delivered, |item| item.row);
        self.failing_with_500 = self.failing_with_500.filter(|(_, last)| *last > self.delivered);
        Ok(Progress::More)
    }

    async fn offer_again(
        &mut self,
        hs: &FederationLayer,
        reader: Reader,
        row: Seq,
        refused: RefusedItem,
    ) -> Result<Progress> {
        let expired = refused.is_expired(hs.now_ms());
        let item = Item { row, owed: refused.owed, in_outbox: false, tells: None };
        let outgoing = Outgoing::pack(hs, &reader, &self.server, [item])?;
        drop(reader);
        let outcome = deliver(hs, &self.server, outgoing.transaction.clone()).await;
        match &outcome {
            Ok(()) => contact::note_delivery(hs, &self.server, None),
            Err(error) if matches!(status(error), Some(400 | 413 | 500)) || matches!(error, Error::Refused(_)) => {
                if !expired || !self.takes_anything(hs).await {
                    self.round.offered = row;
                    return Ok(Progress::More);
                }
                tracing::warn!(to = %self.server, %error, "dropped an item that the server has refused for a month");
            }
            Err(error) => return Ok(Progress::Blocked(self.back_off(hs, error))),
        }
        let written = hs.db.write(|txn| {
            if outcome.is_ok() {
                outgoing.note_taken(hs, txn, &self.server);
            }
            REFUSED.of(&self.server).delete(txn, row);
            Ok(())
        });
        written.await.map(|()| Progress::More)
    }
}

#[async_trait]
impl Work for Sender {
    type Layer = FederationLayer;
    type Key = OwnedServerName;

    fn new(server: OwnedServerName) -> Self {
        let (delivered, swept, round) = Default::default();
        Self {
            server,
            in_flight: None,
            max_items: usize::MAX,
            delivered,
            swept,
            failing_with_500: None,
            booked_at: None,
            round,
            offered_last: false,
        }
    }

    async fn step(&mut self, hs: &Arc<FederationLayer>) -> Result<Progress> {
        // What the server is owed stays in the store, and a new config wakes the link.
        if !hs.config.admits(&self.server) {
            self.in_flight = None;
            return Ok(Progress::Idle);
        }
        if let Some(outgoing) = self.in_flight.take() {
            let Some(blocked) = self.wait(hs) else { return self.send(hs, outgoing).await };
            self.in_flight = Some(outgoing);
            return Ok(blocked);
        }
        let reader = hs.reader();
        let idle = match self.round.next(&*hs.rt.clock, &reader, &self.server)? {
            Next::Nothing => Progress::Idle,
            Next::In(time) => Progress::IdleFor(time),
            Next::Now(..) if std::mem::take(&mut self.offered_last) => Progress::More,
            Next::Now(row, refused) => match self.wait(hs) {
                Some(blocked) => return Ok(blocked),
                None => {
                    self.offered_last = true;
                    return self.offer_again(hs, reader, row, refused).await;
                }
            },
        };
        drop(reader);
        let (reader, items) = backlog::gather(hs, &self.server, self.delivered).await?;
        if items.is_empty() {
            return Ok(if hs.links.unread.has_any(&self.server) { Progress::More } else { idle });
        }
        if let Some(blocked) = self.wait(hs) {
            return Ok(blocked);
        }
        let outgoing = Outgoing::pack(hs, &reader, &self.server, items.into_iter().take(self.max_items))?;
        drop(reader);
        self.send(hs, outgoing).await
    }
}
