//! What each local user owns: their account, devices and sessions, profile, account data and encryption keys.
//!
//! Each user has an actor, which is the only writer of their rows.

pub mod account_data;
pub mod digest_records;
pub mod e2ee;
pub mod letters;
pub mod mail;
pub mod openid;
pub mod profile;
pub mod pusher_records;
mod quota;
mod records;
pub mod service_queue;
#[cfg(test)]
mod testing;
pub mod turn;
pub mod user;

use std::sync::Arc;

use ruma::OwnedUserId;
use weft_federation::FederationLayer;
use weft_store::shell::Registry;

use self::{
    e2ee::{Announcers, Inboxes, Resyncs},
    mail::Mail,
    user::{Guesses, Secrets, proof},
};

/// Federation, and the users of this server.
pub struct AccountLayer {
    below: Arc<FederationLayer>,
    pub users: Registry<OwnedUserId, ()>,
    secrets: Secrets,
    guesses: Guesses,
    mail: Mail,
    mail_rates: proof::Rates,
    inboxes: Inboxes,
    announcers: Announcers,
    pub resyncs: Resyncs,
}

weft_store::layer!(AccountLayer, FederationLayer);

impl AccountLayer {
    pub fn open(below: Arc<FederationLayer>) -> Arc<Self> {
        Arc::new(Self {
            users: Registry::new(&below.rt, &below.db, below.idle()),
            secrets: Secrets::default(),
            guesses: Guesses::new(&below),
            mail: Mail::new(&below),
            mail_rates: proof::Rates::new(&below),
            inboxes: Inboxes::default(),
            announcers: Announcers::new(below.idle()),
            resyncs: Resyncs::new(below.idle()),
            below,
        })
    }
}

weft_store::catalog!(
    records::TABLES,
    account_data::TABLES,
    digest_records::TABLES,
    e2ee::TABLES,
    letters::TABLES,
    openid::TABLES,
    profile::TABLES,
    pusher_records::TABLES,
    quota::TABLES,
    service_queue::TABLES,
    user::TABLES
);
