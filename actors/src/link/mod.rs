//! Links: one actor per remote server, which delivers what that server is owed.
//!
//! What is owed is appended to the server's outbox in the batch that gives rise to it, and is deleted only once the
//! server has acknowledged it. A link holds one transaction in memory, so a dead peer costs disk alone.

mod inspect;
mod orphans;
mod outbox;
mod parked;
mod superseded;

use std::time::Duration;

use ruma::{OwnedServerName, ServerName};

pub use self::{inspect::Destination, outbox::owe_edu};
pub(crate) use self::{
    orphans::{count_owed, detach_room},
    outbox::{owe_pdu, owe_status},
    parked::park,
};
use crate::{
    Hs, Result,
    db::{Notice, owners},
    shell::Pumps,
};

pub struct Links {
    senders: Pumps<outbox::Sender>,
    retriers: Pumps<parked::Retrier>,
}

impl Links {
    pub(crate) fn new(idle: Duration) -> Self {
        Self { senders: Pumps::new(idle), retriers: Pumps::new(idle) }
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

    /// A request from `server` shows that it is up, so its link stops backing off.
    pub(crate) fn heard_from(hs: &Hs, server: &OwnedServerName) {
        hs.links.senders.nudge(server);
    }
}

crate::catalog!(outbox::TABLES, parked::TABLES, superseded::TABLES);
