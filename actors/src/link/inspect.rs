//! Links as admins see them.

use std::collections::BTreeSet;

use ruma::{OwnedServerName, ServerName};

use super::{backlog, backoff::Outage, contact, servers};
use crate::{Error, PeerFault, Result, admin::Admin, room::AdminView};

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
        let mut servers = BTreeSet::from_iter(servers(&self.hs.reader())?);
        for view in AdminView::all(self)? {
            servers.extend(view.servers()?);
        }
        servers.remove(self.hs.name());
        Ok(servers)
    }

    fn describe(&self, server: OwnedServerName) -> Result<Destination> {
        let queued = backlog::count(&self.hs.reader(), &server, MAX_COUNTED)?;
        let mut contact = contact::of(&self.hs, &server);
        if let Some(down) = &mut contact.down {
            down.cause = PeerFault::Unreachable(down.cause.clone()).of(&server).to_string();
        }
        let mut outage = contact.outage().cloned();
        if let Some((outage, asked)) = outage.as_mut().zip(contact.asked.get(&super::Traffic::Transactions)) {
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
