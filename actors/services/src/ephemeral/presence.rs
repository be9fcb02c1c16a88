//! Presence.
//!
//! Each device of a local user makes a claim that lapses, and the user's status is the best live claim. Claims are in
//! memory, so a sync that changes nothing writes nothing. The user's actor stores each change of status, for remote
//! users too.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use ruma::{
    OwnedDeviceId, OwnedUserId, ServerName, UInt, UserId,
    events::presence::{PresenceEvent, PresenceEventContent},
    presence::PresenceState,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use weft_accounts::service_queue::OweServices;
use weft_federation::{
    edu,
    link::{Weight, owe_status, post_status, post_user_edu},
};
use weft_room::{Room, Roster, Shown, Viewer, show};
use weft_store::{
    Error, Result, StoreLayer,
    cluster::{Errand, Leader, Syncing},
    db::{Global, Notice, Position, Snapshot, Stamped, Table, Txn},
    unordered::Unordered,
};

use crate::ServiceLayer;
use crate::alarms::Alarm;

/// The type of both the event and the EDU.
pub const PRESENCE: &str = edu::PRESENCE;
/// How long a device counts as there after its sync is due to end.
const BETWEEN_SYNCS: Duration = Duration::from_secs(30);
/// How long a status that was set by hand lasts without a sync.
const SET_BY_HAND: Duration = Duration::from_secs(5 * 60);
/// Other servers forget a status after half an hour, and so does this one.
const REPEAT_MS: u64 = 25 * 60 * 1000;
const REMOTE: Duration = Duration::from_secs(35 * 60);
const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_PER_EDU: usize = 100;

const STORED: Table<UserId, (), Stamped<Presence>> = Table::new("presence");
/// Everyone who is not offline.
const PRESENT: Table<Global, OwnedUserId, ()> = Table::new("about");

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Offline,
    Unavailable,
    #[default]
    Online,
}

impl From<Status> for PresenceState {
    fn from(status: Status) -> Self {
        match status {
            Status::Offline => Self::Offline,
            Status::Unavailable => Self::Unavailable,
            Status::Online => Self::Online,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Presence {
    status: Status,
    message: Option<String>,
    /// Whether the user is active right now, whatever `active_ms` says.
    active: bool,
    active_ms: Option<u64>,
    written_ms: u64,
}

impl Presence {
    const UNKNOWN: Self =
        Self { status: Status::Offline, message: None, active: false, active_ms: None, written_ms: 0 };

    fn of(read: &dyn Snapshot, user: &UserId) -> Result<Self> {
        Ok(STORED.of(user).get(read, ())?.map_or(Self::UNKNOWN, |stored| stored.value))
    }

    fn content(&self, now_ms: u64) -> PresenceEventContent {
        let ago = |active_ms| if self.active { 0 } else { now_ms.saturating_sub(active_ms) };
        let mut content = PresenceEventContent::new(self.status.into());
        content.status_msg.clone_from(&self.message);
        content.last_active_ago = self.active_ms.map(ago).map(UInt::new_saturating);
        content.currently_active = (self.status == Status::Online).then_some(self.active);
        content
    }

    fn event(&self, user: &UserId, now_ms: u64) -> PresenceEvent {
        PresenceEvent { sender: user.to_owned(), content: self.content(now_ms) }
    }

    /// The content of an EDU. ruma's type would say `currently_active` also of a user who is not online.
    fn update(&self, user: &UserId, now_ms: u64) -> impl Serialize + use<> {
        #[derive(Serialize)]
        struct Edu {
            push: [Update; 1],
        }
        #[derive(Serialize)]
        struct Update {
            user_id: OwnedUserId,
            #[serde(flatten)]
            content: PresenceEventContent,
        }
        let mut content = self.content(now_ms);
        content.last_active_ago.get_or_insert_default();
        Edu { push: [Update { user_id: user.to_owned(), content }] }
    }

    /// Stores this in place of `old`, and wakes those who share a room with the user if they would see a difference.
    fn store(&self, hs: &StoreLayer, txn: &mut Txn, user: &UserId, old: &Self) -> Result<()> {
        STORED.of(user).stamp(txn, (), self);
        match self.status {
            Status::Offline => PRESENT.of(&Global).delete(txn, user),
            _ => PRESENT.of(&Global).put(txn, user, &()),
        }
        if (self.status, &self.message, self.active) != (old.status, &old.message, old.active) {
            txn.notify(Notice::Presence(user.to_owned()));
            hs.config.services.presence_changed(txn, user, || self.event(user, hs.now_ms()))?;
        } else if !self.active {
            txn.notify(Notice::Activity(user.to_owned()));
        }
        Ok(())
    }

    fn is_stale(&self, status: Status, now_ms: u64) -> bool {
        self.status != status || (status != Status::Offline && now_ms.abs_diff(self.written_ms) > REPEAT_MS)
    }
}

/// What each device says of its user, and the uptime until which that holds.
type ByDevice = BTreeMap<OwnedDeviceId, (Status, Duration)>;

#[derive(Default)]
pub(crate) struct Claims(Mutex<Unordered<OwnedUserId, ByDevice>>);

impl Claims {
    fn make(hs: &ServiceLayer, viewer: &Viewer, status: Status, lasts: Duration) {
        let until = hs.rt.clock.uptime() + lasts;
        let mut users = hs.claims.0.lock();
        let claim = users.entry(viewer.user.clone()).or_default().entry(viewer.device.clone()).or_default();
        *claim = (status, if claim.0 == status { until.max(claim.1) } else { until });
    }

    /// Extends the device's claim if that is live and the same, and then gives the best live claim. The alarm stays where
    /// it is, and is set again when it rings.
    fn renew(hs: &ServiceLayer, viewer: &Viewer, status: Status, lasts: Duration) -> Option<Status> {
        let (now, mut users) = (hs.rt.clock.uptime(), hs.claims.0.lock());
        let claims = users.get_mut(&viewer.user)?;
        let (_, until) = claims.get_mut(&viewer.device).filter(|claim| claim.0 == status && claim.1 > now)?;
        *until = (now + lasts).max(*until);
        claims.values().filter(|(_, until)| *until > now).map(|(status, _)| *status).max()
    }

    /// The best live claim. Sets the user's alarm for when the next one lapses.
    fn best(hs: &ServiceLayer, user: &UserId) -> Status {
        let (now, mut users) = (hs.rt.clock.uptime(), hs.claims.0.lock());
        let Some(claims) = users.get_mut(user) else { return Status::Offline };
        claims.retain(|_, (_, until)| *until > now);
        let best = claims.values().map(|(status, _)| *status).max();
        match claims.values().map(|(_, until)| *until).min() {
            Some(next) => hs.alarms.set(Alarm::Presence(user.to_owned()), next),
            None => drop(users.remove(user)),
        }
        best.unwrap_or(Status::Offline)
    }
}

/// Brings a local user's stored presence in line with their claims, and replaces its message if given one.
async fn settle(hs: &Arc<ServiceLayer>, user: &UserId, message: Option<Option<String>>) -> Result<()> {
    let this = hs.clone();
    let turn = hs.user(user, move |txn, user| {
        let (old, status, now_ms) = (Presence::of(txn, user)?, Claims::best(&this, user), this.now_ms());
        let message = message.unwrap_or_else(|| old.message.clone());
        if old.is_stale(status, now_ms) || message != old.message {
            let active = status == Status::Online;
            let active_ms = if active || old.active { Some(now_ms) } else { old.active_ms };
            let new = Presence { status, message, active, active_ms, written_ms: now_ms };
            new.store(&this, txn, user, &old)?;
            let rooms: Vec<_> = Roster(txn).rooms_of(user)?.into_iter().map(|room| (room, Weight::Passing)).collect();
            post_user_edu(txn, &rooms, user, PRESENCE, "", new.update(user, now_ms))?;
        }
        Ok(())
    });
    turn.await
}

/// Notes a sync that may last for `timeout`. A failure to store presence does not fail the sync.
pub async fn syncing(hs: &Arc<ServiceLayer>, viewer: &Viewer, status: Status, timeout: Duration) -> Result<()> {
    if status == Status::Offline || !hs.config.presence.enabled {
        return Ok(());
    }
    if let Some(leader) = hs.leader.get() {
        return Box::pin(relay(hs, &**leader, viewer, status, timeout)).await;
    }
    let best = Claims::renew(hs, viewer, status, timeout + BETWEEN_SYNCS).unwrap_or_else(|| {
        Claims::make(hs, viewer, status, timeout + BETWEEN_SYNCS);
        Claims::best(hs, &viewer.user)
    });
    let stale = Presence::of(&hs.reader(), &viewer.user)?.is_stale(best, hs.now_ms());
    if stale && let Err(error) = Box::pin(settle(hs, &viewer.user, None)).await {
        hs.metrics.note(&error);
    }
    Ok(())
}

/// A follower's sync waits for the leader only if it may change the user's presence.
async fn relay(hs: &StoreLayer, leader: &dyn Leader, viewer: &Viewer, status: Status, timeout: Duration) -> Result<()> {
    let (user, device) = (viewer.user.clone(), viewer.device.clone());
    let sync = Syncing { user, device, is_online: status == Status::Online, timeout };
    if Presence::of(&hs.reader(), &viewer.user)?.is_stale(status, hs.now_ms()) {
        return leader.run(Errand::Syncing(sync)).await;
    }
    leader.still_syncing(sync);
    Ok(())
}

/// For a sync that the leader hears of late. It counts for nothing if the user's status has changed since.
pub async fn was_syncing(hs: &Arc<ServiceLayer>, viewer: &Viewer, status: Status, timeout: Duration) -> Result<()> {
    if Claims::renew(hs, viewer, status, timeout + BETWEEN_SYNCS).is_some() {
        return Ok(());
    }
    let is_same = Presence::of(&hs.reader(), &viewer.user)?.status == status;
    if is_same { syncing(hs, viewer, status, timeout).await } else { Ok(()) }
}

/// A status set by hand overrides what every device has claimed so far.
pub async fn set(hs: &Arc<ServiceLayer>, viewer: &Viewer, status: Status, message: Option<String>) -> Result<()> {
    if message.as_ref().is_some_and(|message| message.len() > MAX_MESSAGE_BYTES) {
        return Err(Error::invalid_param(format!("A status message may have {MAX_MESSAGE_BYTES} bytes.")));
    }
    if !hs.config.presence.enabled {
        return Ok(());
    }
    hs.claims.0.lock().remove(&viewer.user);
    Claims::make(hs, viewer, status, SET_BY_HAND);
    settle(hs, &viewer.user, Some(message.filter(|message| !message.is_empty()))).await
}

pub fn get(hs: &StoreLayer, viewer: &Viewer, user: &UserId) -> Result<PresenceEventContent> {
    let reader = hs.reader();
    if viewer.user != user && !Roster(&reader).share_a_room(&viewer.user, user)? {
        return Err(Error::forbidden("You share no room with that user."));
    }
    Ok(Presence::of(&reader, user)?.content(hs.now_ms()))
}

pub(crate) async fn expire(hs: &Arc<ServiceLayer>, user: &UserId) -> Result<()> {
    if hs.is_local(user) {
        // While a claim lives, so does the alarm, which would also put right what a turn under way has yet to store.
        let best = Claims::best(hs, user);
        let is_settled = best != Status::Offline && !Presence::of(&hs.reader(), user)?.is_stale(best, hs.now_ms());
        return if is_settled { Ok(()) } else { settle(hs, user, None).await };
    }
    let this = hs.clone();
    let turn = hs.user(user, move |txn, user| {
        let (old, renewed) = (Presence::of(txn, user)?, this.alarms.is_set(&Alarm::Presence(user.to_owned())));
        if renewed {
            Ok(())
        } else {
            Presence { status: Status::Offline, active: false, ..old.clone() }.store(&this, txn, user, &old)
        }
    });
    turn.await
}

/// Sets an alarm for each user who was not offline before the restart, so that they go offline unless they show life in
/// time.
pub(crate) fn resume(hs: &ServiceLayer) -> Result<()> {
    for (user, ()) in PRESENT.of(&Global).all(&hs.reader())? {
        let grace = if hs.is_local(&user) { BETWEEN_SYNCS } else { REMOTE };
        hs.alarms.set(Alarm::Presence(user), hs.rt.clock.uptime() + grace);
    }
    Ok(())
}

/// Called by a room, in the batch in which `user` starts or stops being joined.
pub fn member_moved(room: &mut Room<'_>, user: &UserId, joined: bool) -> Result<()> {
    if !joined || room.is_local(user) || STORED.of(user).get(room.txn, ())?.is_some() {
        room.txn.notify(Notice::Company { user: user.to_owned(), room: room.id.to_owned() });
    }
    Ok(())
}

/// Tells `server`, or all of the room's, of a local member who has just come to share the room with them.
pub fn introduce(room: &mut Room<'_>, user: &UserId, server: Option<&ServerName>) -> Result<()> {
    let presence = Presence::of(room.txn, user)?;
    if presence.status != Status::Offline {
        let update = presence.update(user, room.now_ms);
        match server {
            Some(server) => owe_status(room.txn, server, PRESENCE, user.as_str(), update),
            None => post_status(room.txn, room.id, PRESENCE, user.as_str(), update)?,
        }
    }
    Ok(())
}

pub async fn receive(hs: &Arc<ServiceLayer>, origin: &ServerName, content: &RawValue) -> Result<()> {
    #[derive(Deserialize)]
    struct Edu {
        push: Vec<Value>,
    }
    #[derive(Deserialize)]
    struct Update {
        user_id: OwnedUserId,
        presence: Status,
        status_msg: Option<String>,
        last_active_ago: Option<u64>,
        currently_active: Option<bool>,
    }
    let Edu { push } = serde_json::from_str(content.get()).map_err(Error::bad_json)?;
    let updates = push.into_iter().take(MAX_PER_EDU).filter_map(|update| serde_json::from_value::<Update>(update).ok());
    // A resident server introduces its users as soon as it has our join, which may be before we know of them.
    let joining = hs.joins.is_any_held() || !Roster(&hs.reader()).partial_rooms_of(origin)?.is_empty();
    let mut turns = Vec::new();
    for update in updates.filter(|_| hs.config.presence.enabled) {
        let user = update.user_id;
        let stranger = !joining && Roster(&hs.reader()).rooms_of(&user)?.is_empty();
        if user.server_name() != origin || hs.is_local(&user) || stranger {
            continue;
        }
        let (this, now_ms) = (hs.clone(), hs.now_ms());
        let new = Presence {
            status: update.presence,
            message: update.status_msg.filter(|message| message.len() <= MAX_MESSAGE_BYTES),
            active: update.presence == Status::Online && update.currently_active == Some(true),
            active_ms: update.last_active_ago.map(|ago| now_ms.saturating_sub(ago)),
            written_ms: now_ms,
        };
        turns.push(async move {
            let turn = hs.user(&user, move |txn, user| {
                if new.status != Status::Offline {
                    this.alarms.set(Alarm::Presence(user.to_owned()), this.rt.clock.uptime() + REMOTE);
                }
                let old = Presence::of(txn, user)?;
                new.store(&this, txn, user, &old)
            });
            turn.await
        });
    }
    futures_util::future::join_all(turns).await.into_iter().collect()
}

/// A user's stored presence, which all who are told of it share.
pub struct Latest {
    pub user: OwnedUserId,
    pub at: Position,
    presence: Presence,
    /// The event, and when it was made.
    shown: Mutex<Option<(u64, Shown)>>,
}

impl Latest {
    pub fn of(read: &dyn Snapshot, user: &UserId) -> Result<Option<Arc<Self>>> {
        let stored = STORED.of(user).get(read, ())?;
        let latest = |Stamped { at, value }| Self { user: user.to_owned(), at, presence: value, shown: None.into() };
        Ok(stored.map(latest).map(Arc::new))
    }

    /// Whether it differs from what a client assumes of someone it has not heard of.
    pub fn says_anything(&self) -> bool {
        self.presence.status != Status::Offline || self.presence.message.is_some()
    }

    /// The `m.presence` event. Its `last_active_ago` may be a second old.
    pub fn show(&self, now_ms: u64) -> Result<Shown> {
        let mut shown = self.shown.lock();
        match &*shown {
            Some((made_ms, event)) if self.presence.active || now_ms.abs_diff(*made_ms) < 1000 => Ok(event.clone()),
            _ => Ok(shown.insert((now_ms, show(&self.presence.event(&self.user, now_ms))?)).1.clone()),
        }
    }
}

weft_store::catalog!(STORED, PRESENT);
