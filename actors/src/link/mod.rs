//! Links: one actor per remote server, which delivers what that server is owed.
//!
//! What is owed is appended to the server's outbox in the batch that gives rise to it, and is deleted only once the
//! server has acknowledged it. A link holds one transaction in memory, so a dead peer costs disk alone.

mod backoff;
mod contact;
mod inspect;
mod orphans;
mod outbox;
mod parked;
mod superseded;

use std::time::Duration;

use ruma::{OwnedServerName, ServerName};

pub use self::{
    contact::{next_attempt_ms, note_silence},
    inspect::Destination,
    outbox::owe_edu,
};
pub(crate) use self::{
    contact::{note_answer, note_failure, note_pause, require_due},
    orphans::{count_owed, detach_room},
    outbox::{owe_pdu, owe_status},
    parked::park,
};
use crate::{
    Hs, Result,
    db::{Notice, Reader, owners},
    shell::Pumps,
};

pub struct Links {
    contacts: contact::Contacts,
    senders: Pumps<outbox::Sender>,
    retriers: Pumps<parked::Retrier>,
}

impl Links {
    pub(crate) fn new(reader: &Reader, idle: Duration) -> Result<Self> {
        Ok(Self { contacts: contact::Contacts::load(reader)?, senders: Pumps::new(idle), retriers: Pumps::new(idle) })
    }

    /// Starts the links that had work when the server last stopped.
    pub(crate) fn resume(hs: &Hs) -> Result<()> {
        let reader = hs.reader();
        for server in owners::<ServerName>(&reader)?.into_iter().filter_map(|name| OwnedServerName::try_from(name).ok())
        {
            if outbox::OUTBOX.of(&server).first(&reader, ..)?.is_some()
                && !crate::plants::planted!("outbox_not_resumed")
            {
                hs.links.senders.wake(hs, &server);
            }
            if parked::PARKED.of(&server).first(&reader, ..)?.is_some() {
                hs.links.retriers.wake(hs, &server);
            }
        }
        Ok(())
    }

    /// For each running link, how long it has owed something and delivered nothing.
    pub(crate) fn lags(&self, uptime: Duration) -> Vec<(OwnedServerName, Duration)> {
        self.senders.lags(uptime)
    }

    pub(crate) fn hear(hs: &Hs, notice: &Notice) {
        match notice {
            Notice::Outbox(server) => hs.links.senders.wake(hs, server),
            Notice::Parked(server) => hs.links.retriers.wake(hs, server),
            _ => {}
        }
    }

    /// A request from `server` shows that it is up, which ends its back-off.
    pub(crate) fn heard_from(hs: &Hs, server: &ServerName) {
        contact::note_request(hs, server);
    }

    /// Has the link of `server` look again at how long it must wait.
    fn nudge(&self, server: &ServerName) {
        self.senders.nudge(&server.to_owned());
    }
}

crate::catalog!(contact::TABLES, outbox::TABLES, parked::TABLES, superseded::TABLES);
