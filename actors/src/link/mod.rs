//! Links: one actor per remote server, which delivers what that server is owed.
//!
//! What is for one server goes in its outbox, and what is for all of a room's servers in the room's feed, in the batch
//! that gives rise to it. A link moves past either only once its server has acknowledged it.

mod backlog;
mod backoff;
mod contact;
mod feed;
mod inspect;
mod orphans;
mod outbox;
mod pace;
mod parcel;
mod parked;
mod sender;
mod shelf;
mod superseded;
mod unread;

use std::time::Duration;

use ruma::{OwnedServerName, ServerName};

pub(crate) use self::{
    contact::{Traffic, note_answer, note_failure, note_pause, require_due, require_welcome},
    feed::{
        Weight, followers, has_followers, is_follower, post_event, post_introduction, post_status, post_word,
        set_following,
    },
    orphans::{count_owed, detach_room},
    outbox::{owe_introduction, owe_pdu, owe_status},
    parked::park,
};
pub use self::{
    contact::{next_attempt_ms, note_silence},
    inspect::Destination,
    outbox::owe_edu,
};
use crate::{
    Hs, Result,
    db::{Notice, Position, Reader, Snapshot, owners},
    shell::{Backlog, Pumps},
};

pub struct Links {
    contacts: contact::Contacts,
    unread: unread::Unread,
    pace: pace::Pace,
    senders: Pumps<sender::Sender>,
    retriers: Pumps<parked::Retrier>,
}

/// Every server that has a row.
fn servers(read: &dyn Snapshot) -> Result<Vec<OwnedServerName>> {
    Ok(owners::<ServerName>(read)?.into_iter().filter_map(|name| name.try_into().ok()).collect())
}

impl Links {
    pub(crate) fn new(reader: &Reader, idle: Duration) -> Result<Self> {
        Ok(Self {
            contacts: contact::Contacts::load(reader)?,
            unread: unread::Unread::load(reader)?,
            pace: pace::Pace::default(),
            senders: Pumps::new(idle),
            retriers: Pumps::new(idle),
        })
    }

    /// Starts the links that may have had work when the server last stopped.
    pub(crate) fn resume(hs: &Hs) -> Result<()> {
        let reader = hs.reader();
        for server in servers(&reader)? {
            let has_work = hs.links.unread.has_any(&server)
                || outbox::OUTBOX.of(&server).first(&reader, ..)?.is_some()
                || shelf::SHELF.of(&server).first(&reader, ..)?.is_some();
            if has_work && !crate::plants::planted!("outbox_not_resumed") {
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

    pub(crate) fn backlogs(&self) -> Vec<Backlog> {
        [self.senders.backlogs(), self.retriers.backlogs()].concat()
    }

    /// Takes in the notices of the commit that ends at `position`.
    pub(crate) fn hear(hs: &Hs, position: Position, notices: &[(Position, Notice)]) {
        for server in hs.links.unread.hear(position, notices) {
            hs.links.senders.wake(hs, &server);
        }
        for (_, notice) in notices {
            match notice {
                Notice::Outbox(server) => hs.links.senders.wake(hs, server),
                Notice::Parked(server) => hs.links.retriers.wake(hs, server),
                Notice::Returned(server) => hs.links.retriers.nudge(server),
                _ => {}
            }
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

crate::catalog!(contact::TABLES, feed::TABLES, outbox::TABLES, parked::TABLES, shelf::TABLES, superseded::TABLES);
