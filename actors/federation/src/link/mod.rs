//! Links: one actor per remote server, which delivers what that server is owed.
//!
//! What is for one server goes in its outbox, and what is for all of a room's servers in the room's feed, in the batch
//! that gives rise to it. A link moves past either only once its server has acknowledged it.

mod admin;
mod backlog;
mod feed;
mod orphans;
mod outbox;
mod pace;
mod parcel;
mod sender;
mod shelf;
mod superseded;
mod unread;

use std::{sync::Arc, time::Duration};

use ruma::{OwnedServerName, ServerName};
use weft_store::{
    Backlog, Result,
    db::{Notice, Position, Reader},
    shell::Pumps,
};

pub use self::{
    admin::{Destination, LinkAdmin},
    feed::{
        Weight, followers, has_followers, is_follower, post_event, post_introduction, post_status, post_word,
        set_following,
    },
    orphans::{count_owed, detach_room},
    outbox::{owe_edu, owe_introduction, owe_pdu, owe_status},
    parcel::DeviceNews,
};
use crate::{FederationLayer, contact::servers, intake::parked};

pub struct Links {
    unread: unread::Unread,
    pace: pace::Pace,
    senders: Pumps<sender::Sender>,
    retriers: Pumps<parked::Retrier>,
}

impl Links {
    pub fn new(reader: &Reader, idle: Duration) -> Result<Self> {
        Ok(Self {
            unread: unread::Unread::load(reader)?,
            pace: pace::Pace::default(),
            senders: Pumps::new(idle),
            retriers: Pumps::new(idle),
        })
    }

    /// Starts the links that may have had work when the server last stopped.
    pub fn resume(hs: &Arc<FederationLayer>) -> Result<()> {
        let reader = hs.reader();
        for server in servers(&reader)? {
            let has_work = hs.links.unread.has_any(&server)
                || outbox::OUTBOX.of(&server).first(&reader, ..)?.is_some()
                || shelf::SHELF.of(&server).first(&reader, ..)?.is_some();
            if has_work && !weft_store::plants::planted!("outbox_not_resumed") {
                hs.links.senders.wake(hs, &server);
            }
            if parked::PARKED.of(&server).first(&reader, ..)?.is_some() {
                hs.links.retriers.wake(hs, &server);
            }
        }
        Ok(())
    }

    /// For each running link, how long it has owed something and delivered nothing.
    pub fn lags(&self, uptime: Duration) -> Vec<(OwnedServerName, Duration)> {
        self.senders.lags(uptime)
    }

    pub fn backlogs(&self) -> Vec<Backlog> {
        [self.senders.backlogs(), self.retriers.backlogs()].concat()
    }

    /// Takes in the notices of the commit that ends at `position`.
    pub fn hear(hs: &Arc<FederationLayer>, position: Position, notices: &[(Position, Notice)]) {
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

    /// Has the link of `server` look again at how long it must wait.
    pub fn nudge(&self, server: &ServerName) {
        self.senders.nudge(&server.to_owned());
    }
}

weft_store::catalog!(feed::TABLES, outbox::TABLES, shelf::TABLES, superseded::TABLES);
