//! Talking to other servers. All waiting on the network happens here, outside any room's turn.
//!
//! `request` sends and `contact` records who answers. `keys` verifies, `history` fetches, `intake` takes in what is
//! pushed, and `mend` completes rooms. `link` has the actor for each server, which sends to it and runs its intake.

pub mod audit;
pub mod bans;
pub mod contact;
pub mod edu;
mod history;
mod intake;
mod keys;
pub mod link;
mod mend;
pub mod operator;
pub mod request;
mod send;

use std::sync::Arc;

use ruma::OwnedRoomId;
use weft_room::{PolicyLists, RoomLayer};
use weft_store::{Result, shell::KeyedLock};

use self::{
    contact::Contacts,
    history::backfill::Backfills,
    keys::search::Keyring,
    link::{DeviceNews, Links},
    request::discovery::Routes,
};
pub use self::{
    history::{
        backfill::{event_at, fill_page},
        bundle::{Bundle, is_unverifiable},
        fetch::{bridge_to_join, fetch_parent},
        policy::{admit_endorsed, endorse},
    },
    intake::{
        MAX_EDUS, MAX_PDUS,
        outside::{await_join, is_joining, is_resident},
        take_in,
        transaction::{Dispatch, PduOutcomes, Transaction},
    },
    keys::{
        authenticate::{authenticate, claimed_key},
        keyring::stored_keys,
        notary::{KeyQuery, vouch},
        search::key_of,
        verify::{verify_all, verify_pdu},
    },
    mend::Menders,
    request::{Fields, by_first_route, download, needs_first_route, post, request_fields, request_now, request_raw},
    send::{send_decided, send_event},
};

/// The rooms, and all that this server knows of others.
pub struct FederationLayer {
    below: Arc<RoomLayer>,
    pub links: Links,
    contacts: Contacts,
    keyring: Keyring,
    routes: Routes,
    backfills: Backfills,
    pub menders: Menders,
    /// Held while a room does a chore, for its mender or for a repair.
    chores: KeyedLock<OwnedRoomId>,
    /// Held while a room is being joined over federation.
    pub joins: KeyedLock<OwnedRoomId>,
    devices: Box<dyn DeviceNews>,
    policy_lists: PolicyLists,
}

weft_store::layer!(FederationLayer, RoomLayer);

impl FederationLayer {
    pub fn open(below: Arc<RoomLayer>, devices: Box<dyn DeviceNews>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            links: Links::new(&below.reader(), below.idle())?,
            contacts: Contacts::load(&below.reader())?,
            keyring: Keyring::default(),
            routes: Routes::default(),
            backfills: Backfills::default(),
            menders: Menders::new(below.idle()),
            chores: KeyedLock::default(),
            joins: KeyedLock::default(),
            devices,
            policy_lists: PolicyLists::default(),
            below,
        }))
    }
}

/// What an import writes to a store that no homeserver runs on.
pub mod import {
    pub use crate::{
        intake::parked::park_pdu,
        keys::keyring::{import_document, import_key},
    };
}

weft_store::catalog!(bans::TABLES, contact::TABLES, intake::TABLES, keys::TABLES, link::TABLES);
