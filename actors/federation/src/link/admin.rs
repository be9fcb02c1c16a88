//! Links as admins see them.

use std::collections::BTreeSet;

use ruma::{OwnedServerName, ServerName};
use weft_room::AdminView;
use weft_store::{AdminOn, Error, PeerFault, Result};

use super::backlog;
use crate::{
    FederationLayer,
    contact::{self, backoff::Outage, servers},
};

/// A queue is counted only up to here, since otherwise a listing would be as slow as the longest queue.
const MAX_COUNTED: usize = 10_000;

pub struct Destination {
    pub server: OwnedServerName,
    /// How many events and EDUs wait for it.
    pub queued: usize,
    pub outage: Option<Outage>,
}

/// What an admin may do with links.
pub struct LinkAdmin(pub AdminOn<FederationLayer>);

impl LinkAdmin {
    /// The servers that share a room with this one, are owed something, or have been in touch or been tried.
    fn known_servers(&self) -> Result<BTreeSet<OwnedServerName>> {
        let mut servers = BTreeSet::from_iter(servers(&self.0.hs.reader())?);
        for view in AdminView::all(&self.0)? {
            servers.extend(view.servers()?);
        }
        servers.remove(self.0.hs.name());
        Ok(servers)
    }

    fn describe(&self, server: OwnedServerName) -> Result<Destination> {
        let queued = backlog::count(&self.0.hs.reader(), &server, MAX_COUNTED)?;
        let mut contact = contact::of(&self.0.hs, &server);
        if let Some(down) = &mut contact.down {
            down.cause = PeerFault::Unreachable(down.cause.clone()).of(&server).to_string();
        }
        let mut outage = contact.outage().cloned();
        if let Some((outage, asked)) = outage.as_mut().zip(contact.asked.get(&crate::contact::Traffic::Transactions)) {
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
        contact::reset(&self.0.hs, &self.destination(server)?.server);
        Ok(())
    }
}
