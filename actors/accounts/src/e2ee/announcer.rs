//! Spreads the news that a local user's keys changed, to their rooms and to the servers in them.
//!
//! This works from a durable queue, after the change itself. So whoever joins at the same moment is either in the
//! roster by then, or joins late enough to find the new keys.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use ruma::{
    DeviceId, OwnedDeviceId, OwnedRoomId, OwnedServerName, OwnedUserId, RoomId, ServerName, UserId,
    api::federation::transactions::edu::SigningKeyUpdateContent,
};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use weft_event::Membership;
use weft_federation::{
    edu::{DeviceUpdate, KeyUpdate},
    link::{self, Weight},
};
use weft_room::{Roster, is_partial, standings};
use weft_store::{
    Result, StoreLayer,
    db::{Direction, Global, Notice, Seq, Snapshot, Table, Txn},
    shell::{Progress, Pumps, Work},
};

use super::{
    cross_signing::{MASTER, SELF_SIGNING, signing_key},
    device_keys::DEVICE_KEYS,
    device_lists::{News, ROOM_NEWS, tell, tell_rooms},
};
use crate::{AccountLayer, records};

const QUEUE: Table<Global, Seq, Job> = Table::new("key_announcements");
/// The `stream_id` of a user's latest update.
pub(super) const STREAM: Table<UserId, (), u64> = Table::new("device_stream");
/// The latest `stream_id` that each server has taken. Its link writes this.
const TOLD: Table<UserId, OwnedServerName, u64> = Table::new("device_stream_told");

/// Our users whose keys changed while the room's members were being fetched, and so its servers were not all known.
const CHANGED_EARLY: Table<RoomId, OwnedUserId, ()> = Table::new("devices_changed_early");

const JOBS_PER_STEP: usize = 32;
/// How long an upload of keys waits for its announcement.
const PATIENCE: Duration = Duration::from_millis(500);
/// How far back in a room's news to look for changes that a server missed while its join was on the way.
const CATCH_UP: usize = 200;
/// How many of a user's updates are kept for a server that is behind. A server that finds a gap in them fetches the
/// whole list.
const KEPT_UPDATES: u64 = 2 * JOBS_PER_STEP as u64;
/// An introduction makes its receiver fetch the whole list, so it need not name every device.
const MAX_INTRODUCED: usize = 50;

#[derive(Serialize, Deserialize)]
enum Job {
    Device(OwnedUserId, OwnedDeviceId),
    SigningKeys(OwnedUserId),
    /// Only a store of format 1 has these.
    UserJoined(OwnedRoomId, OwnedUserId),
    ServerArrived(OwnedRoomId, OwnedServerName),
}

fn queue(txn: &mut Txn, job: &Job) {
    QUEUE.of(&Global).append(txn, job);
    txn.notify(Notice::KeyAnnouncement);
}

/// Queues the announcement that a device was added, renamed, given keys or removed.
pub(crate) fn device_changed(txn: &mut Txn, user: &UserId, device: &DeviceId) {
    tell(txn, user, user);
    queue(txn, &Job::Device(user.to_owned(), device.to_owned()));
}

pub(super) fn signing_keys_changed(txn: &mut Txn, user: &UserId) {
    tell(txn, user, user);
    queue(txn, &Job::SigningKeys(user.to_owned()));
}

/// Whether the room's servers should be sent the devices of `user`. While the room has partial state, we have only the
/// host's list of its servers, so they are sent something only if the user has keys.
pub fn needs_introducing(read: &dyn Snapshot, room: &RoomId, user: &UserId) -> Result<bool> {
    Ok(!is_partial(read, room)?
        || DEVICE_KEYS.of(user).first(read, ..)?.is_some()
        || signing_key(read, user, MASTER)?.is_some())
}

/// Called by a room when another server's first member joins.
pub fn server_arrived(txn: &mut Txn, room: &RoomId, server: &ServerName) {
    queue(txn, &Job::ServerArrived(room.to_owned(), server.to_owned()));
}

pub(super) fn stream_id(read: &dyn Snapshot, user: &UserId) -> Result<u64> {
    Ok(STREAM.of(user).get(read, ())?.unwrap_or(0))
}

pub(super) fn jump_counters(txn: &mut Txn, user: &UserId, jump: weft_store::lost_future::CounterJump) -> Result<()> {
    let stream = jump.fast(stream_id(txn, user)?);
    STREAM.of(user).put(txn, (), &stream);
    Ok(())
}

/// The device as it is now. With no `previous`, the receiver fetches the whole list.
fn device_update(
    hs: &StoreLayer,
    read: &dyn Snapshot,
    user: &UserId,
    id: &DeviceId,
    stream_id: u64,
    previous: Option<u64>,
) -> Result<DeviceUpdate> {
    let device = records::device(read, user, id)?;
    Ok(DeviceUpdate {
        user_id: user.to_owned(),
        device_id: id.to_owned(),
        stream_id,
        prev_id: Vec::from_iter(previous),
        deleted: device.is_none(),
        device_display_name: device.and_then(|device| device.name).filter(|_| hs.config.federation.device_names),
        keys: DEVICE_KEYS.of(user).get(read, id)?.map(|keys| keys.raw()).transpose()?,
    })
}

pub fn signing_key_update(read: &dyn Snapshot, user: &UserId) -> Result<Option<KeyUpdate>> {
    let Some(master) = signing_key(read, user, MASTER)? else { return Ok(None) };
    let mut update = SigningKeyUpdateContent::new(user.to_owned());
    (update.master_key, update.self_signing_key) = (Some(master), signing_key(read, user, SELF_SIGNING)?);
    Ok(Some(KeyUpdate::Signing(update)))
}

fn spread(hs: &StoreLayer, txn: &mut Txn, user: &UserId, device: Option<&DeviceId>) -> Result<()> {
    tell_rooms(hs, txn, user)?;
    let previous = stream_id(txn, user)?;
    let (stream, edu) = match device {
        Some(id) => {
            (previous + 1, Some(KeyUpdate::Device(device_update(hs, txn, user, id, previous + 1, Some(previous))?)))
        }
        None => (previous, signing_key_update(txn, user)?),
    };
    STREAM.of(user).put(txn, (), &stream);
    if weft_store::plants::planted!("logout_not_announced")
        && matches!(&edu, Some(KeyUpdate::Device(update)) if update.deleted)
    {
        return Ok(());
    }
    let (subject, weight) = match device {
        Some(_) => ((stream % KEPT_UPDATES).to_string(), Weight::Devices(stream)),
        None => {
            // A signing key update has no `stream_id`, so we can't tell which servers missed it. Every server therefore
            // counts as out of date at the user's next introduction.
            TOLD.of(user).clear(txn)?;
            (String::new(), Weight::Lasting)
        }
    };
    let Some(update) = edu else { return Ok(()) };
    let mut rooms: Vec<_> = Roster(txn).rooms_of(user)?.into_iter().map(|room| (room, weight)).collect();
    for (room, _) in &rooms {
        if is_partial(txn, room)? {
            CHANGED_EARLY.of(room).put(txn, user, &());
        }
    }
    let mut inviters = BTreeSet::new();
    for (room, standing) in standings(txn, user)? {
        // A server may drop an update about a user who is only invited, so this update does not mark it as up to date.
        if standing.value.membership == Membership::Invite {
            inviters.insert(standing.value.sender.server_name().to_owned());
            rooms.push((room, Weight::Lasting));
        }
    }
    for server in inviters.iter().filter(|server| *server != user.server_name()) {
        if !follows_any(txn, server, &rooms)? {
            link::owe_edu(txn, server, update.edu_type(), &update);
        }
    }
    link::post_user_edu(txn, &rooms, user, update.edu_type(), &subject, update)
}

fn follows_any(read: &dyn Snapshot, server: &ServerName, rooms: &[(OwnedRoomId, Weight)]) -> Result<bool> {
    for (room, _) in rooms {
        if link::is_follower(read, room, server)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The `stream_id` of `user` and all that there is about them, unless `server` is up to date.
pub fn introduction(
    hs: &StoreLayer,
    read: &dyn Snapshot,
    user: &UserId,
    server: &ServerName,
) -> Result<Option<(u64, Vec<KeyUpdate>)>> {
    let (stream, mut edus) = (stream_id(read, user)?, Vec::new());
    if TOLD.of(user).get(read, server)? == Some(stream) {
        return Ok(None);
    }
    for (id, _) in records::devices(read, user)? {
        edus.push(device_update(hs, read, user, &id, stream, None)?);
    }
    edus.sort_by_key(|update| update.keys.is_none());
    let devices = edus.into_iter().take(MAX_INTRODUCED).map(KeyUpdate::Device);
    Ok(Some((stream, devices.chain(signing_key_update(read, user)?).collect())))
}

pub fn note_told(txn: &mut Txn, user: &UserId, server: &ServerName, stream: u64) {
    TOLD.of(user).put(txn, server, &stream);
}

fn carry_out(hs: &StoreLayer, txn: &mut Txn, job: Job) -> Result<()> {
    match job {
        Job::Device(user, device) => spread(hs, txn, &user, Some(&device)),
        Job::SigningKeys(user) => spread(hs, txn, &user, None),
        Job::UserJoined(room, user) => link::post_introduction(txn, &room, &user),
        Job::ServerArrived(room, server) => {
            let news = ROOM_NEWS.of(&room).range(txn, .., Direction::Backward, CATCH_UP)?.into_iter();
            let changed = news.filter(|(_, (news, user))| *news == News::Changed && hs.is_local(user));
            let mut users = BTreeSet::from_iter(changed.map(|(_, (_, user))| user));
            // The server may have been in one of our partial rooms all along without our knowing. It would then have
            // missed the changes from that time, and not know it.
            for other in Roster(txn).partial_rooms_of(hs.name())?.iter().chain([&room]) {
                users.extend(CHANGED_EARLY.of(other).all(txn)?.into_iter().map(|(user, ())| user));
            }
            for user in users {
                if Roster(txn).is_joined(&room, &user)? {
                    link::owe_introduction(txn, &server, &user);
                }
            }
            Ok(())
        }
    }
}

/// Waits until what is queued now has been spread, so that others' next sync has it. A long queue is not waited out.
pub(super) async fn announced(hs: &AccountLayer) -> Result<()> {
    let (mut done, now) = (hs.announcers.done.subscribe(), hs.reader().position);
    let drained = async {
        loop {
            let from = *done.borrow_and_update();
            let next = QUEUE.of(&Global).first(&hs.reader(), from..)?;
            if next.is_none_or(|(seq, _)| seq.position > now) || done.changed().await.is_err() {
                return Ok(());
            }
        }
    };
    hs.rt.clock.timeout(PATIENCE, drained).await.unwrap_or(Ok(()))
}

struct Announcer;

#[async_trait]
impl Work for Announcer {
    type Layer = AccountLayer;
    type Key = &'static str;

    fn new(_: &'static str) -> Self {
        Self
    }

    async fn step(&mut self, hs: &Arc<AccountLayer>) -> Result<Progress> {
        let done = *hs.announcers.done.borrow();
        let jobs = QUEUE.of(&Global).range(&hs.reader(), done.., Direction::Forward, JOBS_PER_STEP)?;
        let Some(last) = jobs.last().map(|(seq, _)| *seq) else { return Ok(Progress::Idle) };
        let written = hs.db.write(|txn| {
            jobs.into_iter().try_for_each(|(seq, job)| {
                QUEUE.of(&Global).delete(txn, seq);
                carry_out(hs, txn, job)
            })
        });
        written.await?;
        hs.announcers.done.send_replace(last);
        Ok(Progress::More)
    }
}

/// Runs the server's one announcer.
pub struct Announcers {
    pumps: Pumps<Announcer>,
    /// The last job that is done. Reading from here skips the tombstones of the deleted jobs.
    done: watch::Sender<Seq>,
}

impl Announcers {
    pub fn new(idle: Duration) -> Self {
        Self { pumps: Pumps::new(idle), done: watch::Sender::default() }
    }

    pub fn resume(hs: &Arc<AccountLayer>) {
        hs.announcers.pumps.wake(hs, &"device lists");
    }

    pub fn hear(hs: &Arc<AccountLayer>, notice: &Notice) {
        if *notice == Notice::KeyAnnouncement {
            Self::resume(hs);
        }
    }
}

weft_store::catalog!(QUEUE, STREAM, TOLD, CHANGED_EARLY);
