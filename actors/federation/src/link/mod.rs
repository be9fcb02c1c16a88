//! Links: one actor per remote server, which owns the traffic in both directions.
//!
//! A link does three things side by side, and none waits for another: it delivers what its server is owed, takes in that
//! server's transactions one at a time, and retries the PDUs that those left parked.
//!
//! What is for one server goes in its outbox, and what is for all of a room's servers in the room's feed, in the batch
//! that gives rise to it. A link moves past either only once its server has acknowledged it.

mod admin;
mod backlog;
mod feed;
mod orphans;
mod outbox;
mod outgoing;
mod pace;
mod refused;
mod sender;
mod superseded;
mod unread;

use std::{sync::Arc, time::Duration};

use ruma::{OwnedServerName, ServerName};
use weft_store::{
    Backlog, Result,
    db::{Notice, Position, Reader},
    shell::Workers,
};

use self::sender::Sender;
pub use self::{
    admin::{Destination, LinkAdmin},
    feed::{
        Weight, followers, has_followers, is_follower, post_event, post_introduction, post_status, post_user_edu,
        set_following,
    },
    orphans::{count_owed, detach_room},
    outbox::{owe_edu, owe_introduction, owe_pdu, owe_status},
    outgoing::DeviceNews,
};
use crate::{
    FederationLayer,
    contact::servers,
    intake::{
        parked::{self, Retrier},
        transaction::{Dispatch, PduOutcomes, Transaction},
    },
};

pub struct Links {
    unread: unread::Unread,
    pace: pace::Pace,
    actors: Workers<FederationLayer, OwnedServerName>,
}

impl Links {
    pub fn new(reader: &Reader, idle: Duration) -> Result<Self> {
        Ok(Self { unread: unread::Unread::load(reader)?, pace: pace::Pace::default(), actors: Workers::new(idle) })
    }

    /// Starts the links that may have had work when the server last stopped.
    pub fn resume(hs: &Arc<FederationLayer>) -> Result<()> {
        let reader = hs.reader();
        for server in servers(&reader)? {
            let has_work = hs.links.unread.has_any(&server)
                || outbox::OUTBOX.of(&server).first(&reader, ..)?.is_some()
                || refused::REFUSED.of(&server).first(&reader, ..)?.is_some();
            if has_work && !weft_store::plants::planted!("outbox_not_resumed") {
                hs.links.actors.wake::<Sender>(hs, &server);
            }
            if parked::PARKED.of(&server).first(&reader, ..)?.is_some() {
                hs.links.actors.wake::<Retrier>(hs, &server);
            }
        }
        Ok(())
    }

    /// Has the link of `origin` take in `transaction`, after those that came before it. Work that has begun outlives
    /// a sender that gives up waiting, so that its retry finds it done.
    pub async fn receive(
        hs: &Arc<FederationLayer>,
        origin: OwnedServerName,
        transaction: Transaction,
        edus: Arc<dyn Dispatch>,
    ) -> Result<PduOutcomes> {
        let (this, server) = (hs.clone(), origin.clone());
        hs.links.actors.call(hs, &origin, async move { transaction.take_in(&this, &server, &*edus).await }).await
    }

    /// For each running link, how long it has owed something and delivered nothing.
    pub fn lags(&self, uptime: Duration) -> Vec<(OwnedServerName, Duration)> {
        self.actors.lags::<Sender>(uptime)
    }

    pub fn backlogs(&self) -> Vec<Backlog> {
        [self.actors.backlogs::<Sender>(), self.actors.backlogs::<Retrier>()].concat()
    }

    /// Takes in the notices of the commit that ends at `position`.
    pub fn hear(hs: &Arc<FederationLayer>, position: Position, notices: &[(Position, Notice)]) {
        for server in hs.links.unread.hear(position, notices) {
            hs.links.actors.wake::<Sender>(hs, &server);
        }
        for (_, notice) in notices {
            match notice {
                Notice::Outbox(server) => hs.links.actors.wake::<Sender>(hs, server),
                Notice::Parked(server) => hs.links.actors.wake::<Retrier>(hs, server),
                Notice::Returned(server) => hs.links.actors.nudge::<Retrier>(server),
                _ => {}
            }
        }
    }

    /// Has the link of `server` look again at how long it must wait.
    pub fn nudge(&self, server: &ServerName) {
        self.actors.nudge::<Sender>(&server.to_owned());
    }
}

weft_store::catalog!(feed::TABLES, outbox::TABLES, refused::TABLES, superseded::TABLES);
