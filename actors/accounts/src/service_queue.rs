//! Each application service's queue, and what goes into it. What a room owes a service is decided in
//! `appservice/rooms.rs` of the services layer.

use ruma::{DeviceId, OwnedDeviceId, OwnedUserId, RoomId, UserId, events::presence::PresenceEvent};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weft_room::{EventGrant, Roster};
use weft_store::{
    Result,
    config::services::{Service, Services},
    db::{Global, Notice, Seq, Snapshot, Table, Txn},
    json::sorted,
};

use crate::records;

pub const QUEUE: Table<Global, (String, Seq), Owed> = Table::new("service_queue");

#[derive(Serialize, Deserialize)]
pub enum Owed {
    Event(EventGrant),
    Ephemeral(String),
    ToDevice(String),
    /// The service is to be sent the device's counts of one-time keys, which may have changed.
    KeyCounts(OwnedUserId, OwnedDeviceId),
    KeysChanged(OwnedUserId),
    /// The user stopped sharing a room with the service, and may share no other.
    Parted(OwnedUserId),
}

pub fn owe(txn: &mut Txn, service: &Service, owed: &Owed) {
    QUEUE.of(&Global).within(&service.id).append(txn, owed);
    txn.notify(Notice::Service(service.id.clone()));
}

/// Which rooms and users an application service is interested in.
pub trait Interest {
    /// Whether one of its users is joined.
    fn is_in(&self, read: &dyn Snapshot, room: &RoomId) -> Result<bool>;

    /// Whether `user` is one of its own, or shares a room with one.
    fn is_near(&self, read: &dyn Snapshot, user: &UserId) -> Result<bool>;

    /// Whether the service encrypts for `user`, who is its own, shares a room with it, or is invited to one of its
    /// rooms.
    fn follows_keys(&self, read: &dyn Snapshot, user: &UserId) -> Result<bool>;
}

impl Interest for Service {
    fn is_in(&self, read: &dyn Snapshot, room: &RoomId) -> Result<bool> {
        Ok(Roster(read).members_on(room, self.sender.server_name())?.iter().any(|user| self.has_user(user)))
    }

    fn is_near(&self, read: &dyn Snapshot, user: &UserId) -> Result<bool> {
        if self.has_user(user) {
            return Ok(true);
        }
        for room in Roster(read).rooms_of(user)? {
            if self.is_in(read, &room)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn follows_keys(&self, read: &dyn Snapshot, user: &UserId) -> Result<bool> {
        for room in Roster(read).invitations_of(user)? {
            if self.is_in(read, &room)? {
                return Ok(true);
            }
        }
        self.is_near(read, user)
    }
}

/// Owes news to the application services that it concerns.
pub trait OweServices {
    fn presence_changed(&self, txn: &mut Txn, user: &UserId, event: impl Fn() -> PresenceEvent) -> Result<()>;

    fn keys_changed(&self, txn: &mut Txn, user: &UserId) -> Result<()>;

    fn count_keys(&self, txn: &mut Txn, user: &UserId, device: &DeviceId);

    /// Passes on a to-device `event`, which is a JSON object. Says whether the device's inbox must get it too.
    ///
    /// Many bridges take ephemeral events here and still sync for encryption, so only a device that has no token, and
    /// whose service encrypts through transactions, goes without.
    fn to_device(&self, txn: &mut Txn, user: &UserId, device: &DeviceId, event: &str) -> Result<bool>;
}

impl OweServices for Services {
    fn presence_changed(&self, txn: &mut Txn, user: &UserId, event: impl Fn() -> PresenceEvent) -> Result<()> {
        for service in self.listening().filter(|service| service.ephemeral) {
            if service.is_near(txn, user)? {
                owe(txn, &service, &Owed::Ephemeral(sorted(&event())?));
            }
        }
        Ok(())
    }

    fn keys_changed(&self, txn: &mut Txn, user: &UserId) -> Result<()> {
        for service in self.listening().filter(|service| service.encrypts) {
            if service.follows_keys(txn, user)? {
                owe(txn, &service, &Owed::KeysChanged(user.to_owned()));
            }
        }
        Ok(())
    }

    fn count_keys(&self, txn: &mut Txn, user: &UserId, device: &DeviceId) {
        for service in self.listening().filter(|service| service.encrypts && service.has_user(user)) {
            owe(txn, &service, &Owed::KeyCounts(user.to_owned(), device.to_owned()));
        }
    }

    fn to_device(&self, txn: &mut Txn, user: &UserId, device: &DeviceId, event: &str) -> Result<bool> {
        let mut taken = false;
        for service in self.listening().filter(|one| (one.ephemeral || one.encrypts) && one.has_user(user)) {
            let mut event: Value = serde_json::from_str(event).map_err(weft_store::Error::bad_json)?;
            (event["to_user_id"], event["to_device_id"]) = (user.as_str().into(), device.as_str().into());
            owe(txn, &service, &Owed::ToDevice(event.to_string()));
            taken |= service.encrypts && service.reserves_user(user);
        }
        self.count_keys(txn, user, device);
        Ok(!taken || records::has_token(txn, user, device)?)
    }
}

weft_store::catalog!(QUEUE);
