//! What follows from a room's events in the layers above it, in the event's own batch.

pub(crate) mod audience;
mod restrictions;

use std::{collections::BTreeSet, sync::Arc};

use ruma::{OwnedDeviceId, OwnedUserId, RoomId, ServerName, UserId};
use serde_json::{Map, Value};
use weft_accounts::{account_data, e2ee, profile, user};
use weft_event::Pdu;
use weft_federation::{
    contact,
    edu::KeyUpdate,
    link::{self, DeviceNews},
};
use weft_room::{Cause, Draft, Features, FollowUp, MemberChange, Room, Sending, Sent, ServerChanges};
use weft_services::{
    appservice::rooms, delayed, directory::public, ephemeral::typing, guests::GUEST_ACCESS, hub, succession,
};
use weft_store::{
    Result,
    config::Config,
    db::{Position, Snapshot, Txn},
};

use crate::admin::closure;

pub(crate) struct AllFeatures;

impl Features for AllFeatures {
    fn appending<'a>(&self, room: &mut Room<'_>, pdu: &'a Pdu) -> Result<FollowUp<'a>> {
        let owed = rooms::services_for(room, pdu)?;
        Ok(Box::new(move |room, event| {
            rooms::tell_services(room, &owed, pdu, event)?;
            delayed::cancel_overridden(room, pdu)?;
            if room.is_chartered() { hub::appended(room, pdu) } else { Ok(()) }
        }))
    }

    fn sending(&self, room: &mut Room<'_>, pdu: &Pdu) -> Result<FollowUp<'static>> {
        let owed = audience::audience(room, pdu)?;
        Ok(Box::new(move |room, event| {
            audience::federate(room, event, owed);
            Ok(())
        }))
    }

    fn state_changed(&self, room: &mut Room<'_>, kind: &str, key: &str, replaced: bool) -> Result<()> {
        if kind == hub::HUB && key.is_empty() {
            room.set_chartered();
            hub::charter_changed(room);
        }
        if kind == GUEST_ACCESS && replaced {
            user::departures::queue(room.txn, room.id.as_str());
        }
        if kind == succession::TOMBSTONE && key.is_empty() { succession::tombstone_changed(room) } else { Ok(()) }
    }

    fn content_refilled(&self, room: &mut Room<'_>, kind: &str) {
        if kind == hub::HUB && room.is_chartered() {
            hub::charter_changed(room);
        }
    }

    fn invite_changed(&self, room: &mut Room<'_>, user: &UserId, invited: bool) -> Result<()> {
        e2ee::invite_moved(room.txn, room.id, user, invited);
        rooms::invite_moved_for_services(room, user, invited)
    }

    fn member_changed(&self, room: &mut Room<'_>, change: MemberChange<'_>) -> Result<()> {
        let MemberChange { user, joined, first_of_server, was_resident, is_new_room, cause } = change;
        rooms::member_moved_for_services(room, user, joined)?;
        audience::tell_of_member(room, user, joined, first_of_server, cause)?;
        let local = room.is_local(user);
        if local && joined {
            account_data::owe_inheritance(room, user)?;
            if !was_resident {
                succession::entered(room)?;
            }
            let account = user::account(room.txn, user)?.unwrap_or_default();
            // A join through another server can end after the account has been closed, and has left its rooms.
            if account.deactivated {
                user::departures::queue(room.txn, user.as_str());
            }
            // Nor has that server asked whether the room admits guests.
            if account.guest && !weft_services::guests::admits_guests(room)? {
                user::departures::queue(room.txn, room.id.as_str());
            }
        }
        if !was_resident && !local && !is_new_room {
            e2ee::membership_moved_unwatched(room.txn, room.id, user, joined);
        }
        let was_resident = was_resident && !(joined && weft_store::plants::planted!("remote_join_no_device_change"));
        if was_resident || local { e2ee::membership_moved(room.txn, room.id, user, joined, local) } else { Ok(()) }
    }

    fn standing_changed(&self, room: &mut Room<'_>, user: &UserId, pdu: &Pdu, cause: &Cause) -> Result<()> {
        rooms::tell_services_of(room, user, pdu, cause)
    }

    fn servers_changed(&self, room: &mut Room<'_>, changes: ServerChanges) -> Result<()> {
        audience::settle_followers(room, changes)
    }

    fn deleting(&self, room: &mut Room<'_>) -> Result<()> {
        rooms::detach_owed_events(room)?;
        delayed::forget_room(room)?;
        public::forget_room(room.txn, room.id)?;
        typing::forget_room(room.txn, room.id)?;
        let json_of = room.event_reader();
        link::detach_room(room.txn, room.id, json_of)
    }

    fn check_draft(&self, room: &mut Room<'_>, draft: &Draft) -> Result<()> {
        restrictions::check_account(room, draft)
    }

    fn require_open(&self, read: &dyn Snapshot, room: &RoomId) -> Result<()> {
        closure::require_open(read, room)
    }

    fn admits(&self, room: &Room<'_>, server: &ServerName) -> bool {
        !room.extension::<Arc<Config>>().shuns(server)
    }

    fn is_findable(&self, read: &dyn Snapshot, user: &UserId) -> Result<bool> {
        let account = user::account(read, user)?;
        Ok(account.is_some_and(|it| {
            !(it.deactivated || it.guest || it.bridged || it.locked) && it.user_type.as_deref() != Some("support")
        }))
    }

    fn is_shadow_banned(&self, read: &dyn Snapshot, user: &UserId) -> Result<bool> {
        user::is_shadow_banned(read, user)
    }

    fn erased_at(&self, read: &dyn Snapshot, user: &UserId) -> Result<Option<Position>> {
        user::erased_at(read, user)
    }

    fn erased_users(&self, read: &dyn Snapshot, limit: usize) -> Result<Vec<OwnedUserId>> {
        user::erased_users(read, limit)
    }

    fn owner_at(&self, room: &Room<'_>, user: &UserId, ts: u64) -> Result<weft_room::Owner> {
        weft_services::name_owner::owner_at(room, user, ts)
    }

    fn orphan_found(&self, room: &mut Room<'_>) {
        user::departures::queue(room.txn, room.id.as_str());
    }

    fn must_queue(&self, room: &mut Room<'_>) -> Result<bool> {
        hub::must_queue(room)
    }

    fn enqueue(&self, room: &mut Room<'_>, draft: Draft, sending: Option<Sending>) -> Result<Sent> {
        hub::enqueue(room, draft, sending)
    }

    fn sent_with(&self, room: &Room<'_>, pdu: &Pdu) -> Result<Option<(OwnedDeviceId, String)>> {
        hub::sent_with(room, pdu)
    }

    fn ignored_users(&self, read: &dyn Snapshot, user: &UserId) -> Result<BTreeSet<OwnedUserId>> {
        account_data::ignored_users(read, user)
    }

    fn ignores(&self, read: &dyn Snapshot, user: &UserId, other: &UserId) -> Result<bool> {
        account_data::ignores(read, user, other)
    }

    fn profile(&self, read: &dyn Snapshot, user: &UserId) -> Result<Map<String, Value>> {
        profile::carried(read, user)
    }

    fn is_listed(&self, read: &dyn Snapshot, room: &RoomId) -> Result<bool> {
        public::is_listed(read, room)
    }

    fn is_failing(&self, read: &dyn Snapshot, server: &ServerName) -> bool {
        contact::next_attempt_ms(read, server).is_some()
    }
}

impl DeviceNews for AllFeatures {
    fn introduction(
        &self,
        hs: &weft_store::StoreLayer,
        read: &dyn Snapshot,
        user: &UserId,
        server: &ServerName,
    ) -> Result<Option<(u64, Vec<KeyUpdate>)>> {
        e2ee::introduction(hs, read, user, server)
    }

    fn signing_keys(&self, read: &dyn Snapshot, user: &UserId) -> Result<Option<KeyUpdate>> {
        e2ee::signing_key_update(read, user)
    }

    fn note_told(&self, txn: &mut Txn, user: &UserId, server: &ServerName, stream: u64) {
        e2ee::note_told(txn, user, server, stream);
    }
}
