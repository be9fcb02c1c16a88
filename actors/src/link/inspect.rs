//! Links as admins see them.

use std::collections::BTreeSet;

use ruma::{OwnedServerName, ServerName};

use super::{backoff::Outage, contact, outbox::OUTBOX};
use crate::{
    Error, Result,
    admin::Admin,
    db::{Direction, owners},
    room::AdminView,
};

/// Counting further would make a listing as slow as the longest queue.
const MAX_COUNTED: usize = 10_000;

pub struct Destination {
    pub server: OwnedServerName,
    /// How many events and EDUs wait for it.
    pub queued: usize,
    pub outage: Option<Outage>,
}

impl Admin {
    /// The servers that share a room with this one, are owed something, or have been in touch or been tried.
    fn known_servers(&self) -> Result<BTreeSet<OwnedServerName>> {
        let names = owners::<ServerName>(&self.hs.reader())?;
        let mut servers: BTreeSet<OwnedServerName> =
            names.into_iter().filter_map(|name| name.try_into().ok()).collect();
        for view in AdminView::all(self)? {
            servers.extend(view.servers()?);
        }
        servers.remove(self.hs.name());
        Ok(servers)
    }

    fn describe(&self, server: OwnedServerName) -> Result<Destination> {
        let queued = OUTBOX.of(&server).range(&self.hs.reader(), .., Direction::Forward, MAX_COUNTED)?.len();
        let contact = self.hs.links.contacts.of(&server);
        let mut outage = contact.outage().cloned();
        if let Some((outage, asked)) = outage.as_mut().zip(contact.asked) {
            outage.pause.length_ms = outage.pause.length_ms.max(asked.end_ms().saturating_sub(outage.pause.from_ms));
        }
        Ok(Destination { server, queued, outage })
    }

    pub fn destinations(&self) -> Result<Vec<Destination>> {
        self.known_servers()?.into_iter().map(|server| self.describe(server)).collect()
    }

    pub fn destination(&self, server: &ServerName) -> Result<Destination> {
        self.describe(
            self.known_servers()?.take(server).ok_or_else(|| Error::not_found("That server is not known here."))?,
        )
    }

    /// Ends the wait before the next attempt.
    pub fn retry_now(&self, server: &ServerName) -> Result<()> {
        contact::reset(&self.hs, &self.destination(server)?.server);
        Ok(())
    }
}
