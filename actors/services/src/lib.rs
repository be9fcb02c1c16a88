//! What is done in rooms: membership, creating and upgrading, the directory, typing and receipts, delayed events,
//! application services and hub mode.

mod alarms;
mod alias_index;
pub mod appservice;
pub mod create;
pub mod delayed;
pub mod departures;
pub mod directory;
pub mod drafts;
pub mod ephemeral;
pub mod guests;
pub mod hub;
pub mod identity;
mod invitee;
pub mod membership;
pub mod name_owner;
mod orphans;
pub mod policy_lists;
pub mod rates;
mod screening;
pub mod server_notices;
pub mod succession;
pub mod timeouts;
pub mod upgrade;

use std::sync::Arc;

use ruma::OwnedUserId;
use weft_media::MediaLayer;
use weft_store::shell::KeyedLock;

use self::{
    alarms::Alarms,
    appservice::Bridges,
    departures::Departures,
    directory::hierarchy::Walks,
    ephemeral::Claims,
    hub::{Hubs, Memory},
    membership::Retractions,
};

/// Everything below, and the workers of the services.
pub struct ServiceLayer {
    below: Arc<MediaLayer>,
    bridges: Bridges,
    hubs: Hubs,
    hub_memory: Arc<Memory>,
    alarms: Alarms,
    claims: Claims,
    walks: Walks,
    rates: rates::Rates,
    pub retractions: Retractions,
    departures: Departures,
    followers: policy_lists::Followers,
    screening: screening::Screening,
    /// Held while a user's room for server notices is being made.
    notice_rooms: KeyedLock<OwnedUserId>,
}

weft_store::layer!(ServiceLayer, MediaLayer);

impl ServiceLayer {
    pub fn open(below: Arc<MediaLayer>, hub_memory: Arc<Memory>) -> Arc<Self> {
        Arc::new(Self {
            bridges: Bridges::new(&below.rt, below.idle()),
            hubs: Hubs::new(below.idle()),
            hub_memory,
            alarms: Alarms::default(),
            claims: Claims::default(),
            walks: Walks::default(),
            rates: rates::Rates::new(&below),
            retractions: Retractions::new(below.idle()),
            departures: Departures::new(below.idle()),
            followers: policy_lists::Followers::new(below.idle()),
            screening: screening::Screening::new(&below.rt),
            notice_rooms: KeyedLock::default(),
            below,
        })
    }
}

weft_store::catalog!(
    alias_index::TABLES,
    appservice::TABLES,
    delayed::TABLES,
    directory::TABLES,
    ephemeral::TABLES,
    hub::TABLES,
    membership::TABLES,
    server_notices::TABLES
);
