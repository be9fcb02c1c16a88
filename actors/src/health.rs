//! What the server says of its own condition.

use std::{iter, time::Duration};

use http::StatusCode;
use ruma::{UserId, api::error::ErrorCode};
use tokio::sync::mpsc;
use weft_accounts::user::account;
use weft_store::{
    Error, Result,
    claim::write_name,
    db::{has_owners, owners},
};

use crate::Homeserver;

/// Anyone may ask for the server's health, so a good answer is reused for this long.
const TRUSTED_FOR: Duration = Duration::from_secs(1);
const LONGEST_PROBE: Duration = Duration::from_secs(5);
/// Jobs are dealt to the actors' threads in turn, and there is one thread to a core.
const PINGS: usize = 256;

impl Homeserver {
    /// Whether no person has an account, and the config gives no way to make one.
    pub fn needs_first_account(&self) -> Result<bool> {
        let registration = &self.config.registration;
        if registration.open || registration.shared_secret.is_some() {
            return Ok(false);
        }
        let reader = self.reader();
        if self.config.services.is_empty() {
            return Ok(!has_owners::<UserId>(&reader)?);
        }
        for user in owners::<UserId>(&reader)?.iter().filter_map(|name| UserId::parse(name).ok()) {
            if account(&reader, &user)?.is_some_and(|account| !account.bridged) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Fails while a write fails or hangs, or a thread of actors is stuck.
    pub async fn check_health(&self) -> Result<()> {
        let clock = &self.rt.clock;
        let probe = async {
            let mut last_good = self.last_healthy.lock().await;
            if self.db.last_write_failed() || last_good.is_none_or(|at| clock.uptime() > at + TRUSTED_FOR) {
                self.probe().await?;
                *last_good = Some(clock.uptime());
            }
            Ok(())
        };
        let stuck =
            |_| Error::refuse(StatusCode::SERVICE_UNAVAILABLE, ErrorCode::Unknown, "Writes are not getting through.");
        clock.timeout(LONGEST_PROBE, probe).await.map_err(stuck)?
    }

    /// Goes the way of a user's write: through the actors' threads, and to the disk.
    async fn probe(&self) -> Result<()> {
        let (running, mut ran) = mpsc::channel::<()>(1);
        iter::repeat_n(running, PINGS).for_each(|running| self.rt.tasks.place(Box::new(move || drop(running))));
        ran.recv().await;
        write_name(&self.db, &self.config.server_name).await
    }

    /// What is left to do with other servers, each by the name of a server or the ID of a room.
    #[cfg(feature = "simulation")]
    pub fn remote_work(&self) -> Vec<weft_store::Backlog> {
        [self.links.backlogs(), self.resyncs.backlogs(), self.menders.backlogs(), self.retractions.backlogs()].concat()
    }

    /// The Prometheus text form, with the gauges as they are now.
    pub fn render_metrics(&self) -> String {
        for (kind, (actors, turns)) in [("room", self.rooms.load()), ("user", self.users.load())] {
            self.metrics.set_load(kind, actors, turns);
        }
        self.metrics.set_link_lags(self.links.lags(self.rt.clock.uptime()));
        self.metrics.render()
    }
}
