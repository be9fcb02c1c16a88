//! What the server says of its own condition.

use ruma::UserId;
use weft_accounts::user::account;
use weft_store::{
    Result,
    claim::write_name,
    db::{has_owners, owners},
};

use crate::Homeserver;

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

    /// Fails while the store can't be written.
    pub async fn check_health(&self) -> Result<()> {
        // A load balancer that has stopped sending us work would otherwise never see the store recover.
        if self.db.last_write_failed() { write_name(&self.db, &self.config.server_name).await } else { Ok(()) }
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
