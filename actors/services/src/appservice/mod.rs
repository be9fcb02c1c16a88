//! Application services: bridges and bots that the operator has registered.
//!
//! What a service is owed is decided in the batch that gives rise to it, and appended to the service's queue. One sender
//! for each service empties that queue in order. With no service registered, none of this costs anything.

mod access;
mod client;
mod lookup;
pub mod rooms;
mod sender;

use std::{sync::Arc, time::Duration};

use tokio::sync::Semaphore;
use weft_accounts::user::{self, Kind, NewAccount};
use weft_runtime::Runtime;
use weft_store::{Result, config::services::Service, db::Notice, outbound::Outbound, shell::Pumps};

pub(crate) use self::{
    access::check_alias,
    lookup::{find_alias, find_user, instance_id},
};
pub use self::{
    access::{act_as, register, stand_in, user_to_log_in},
    client::ping,
    lookup::{Entity, protocols, search},
};
use crate::ServiceLayer;

/// Past this many questions to services at once, the clients that cause more are told to retry.
const MAX_QUESTIONS: usize = 64;

pub struct Bridges {
    senders: Pumps<sender::Sender>,
    /// The operator chose these addresses, so private ones are allowed.
    outbound: Outbound,
    questions: Semaphore,
}

impl Bridges {
    pub fn new(rt: &Runtime, idle: Duration) -> Self {
        Self { senders: Pumps::new(idle), outbound: Outbound::trusting(rt), questions: Semaphore::new(MAX_QUESTIONS) }
    }

    /// Gives each service its own account, and starts the senders.
    pub async fn resume(hs: &Arc<ServiceLayer>) -> Result<()> {
        for service in hs.config.services.iter() {
            if !user::exists(&hs.reader(), &service.sender)? {
                let kind = Kind::Service;
                user::create_account(
                    hs,
                    NewAccount { user: service.sender.clone(), password: None, admin: false, kind },
                )
                .await?;
            }
            hs.bridges.senders.wake(hs, &service.id);
        }
        Ok(())
    }

    pub fn hear(hs: &Arc<ServiceLayer>, notice: &Notice) {
        if let Notice::Service(id) = notice {
            hs.bridges.senders.wake(hs, id);
        }
    }

    /// A request from a service shows that it is up, so its sender stops backing off.
    fn heard_from(hs: &ServiceLayer, service: &Service) {
        hs.bridges.senders.nudge(&service.id);
    }
}

weft_store::catalog!(sender::TABLES);
