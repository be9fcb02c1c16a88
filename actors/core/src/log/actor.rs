//! The room layer, and the way to a room's actor.

use std::{collections::BTreeMap, ops::Deref, sync::Arc, time::Duration};

use http::Extensions;
use parking_lot::Mutex;
use ruma::{OwnedRoomId, OwnedServerName, RoomId, RoomVersionId};
use tokio::sync::watch;
use weft_event::Signer;
use weft_store::{Error, Result, StoreLayer, db::Notice, shell::Registry};

use super::{
    features::Features,
    incomplete::{Moment, SteadyClock},
    merge::{Attempt, Patience},
    turn::{Env, Room, RoomCache, Turn},
};

/// For this long after nobody could fill a hole, paging steps over it.
const HOLE_REST: Duration = Duration::from_secs(20);

struct Unfilled {
    at: Duration,
    asked: Vec<OwnedServerName>,
}

/// The store, and the rooms in it.
pub struct RoomLayer {
    below: Arc<StoreLayer>,
    pub signer: Arc<Signer>,
    pub env: Arc<Env>,
    pub rooms: Registry<OwnedRoomId, RoomCache>,
    /// The backfills that failed lately, by room and segment.
    unfilled: Mutex<BTreeMap<(OwnedRoomId, u32), Unfilled>>,
    /// Fires when some room's members may have come in.
    pub completed: watch::Sender<()>,
}

impl Deref for RoomLayer {
    type Target = Arc<StoreLayer>;

    fn deref(&self) -> &Arc<StoreLayer> {
        &self.below
    }
}

impl AsRef<StoreLayer> for RoomLayer {
    fn as_ref(&self) -> &StoreLayer {
        &self.below
    }
}

impl AsRef<Self> for RoomLayer {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl RoomLayer {
    /// `extensions` are what `features` find with [`Room::extension`].
    pub fn open(
        below: Arc<StoreLayer>,
        signer: Signer,
        features: Box<dyn Features>,
        extensions: Extensions,
    ) -> Arc<Self> {
        let (signer, config) = (Arc::new(signer), &below.config);
        let env = Env::new(signer.clone(), below.metrics.clone(), &config.rooms, config.cache.state_nodes);
        let env = Arc::new(env.with(features, extensions, SteadyClock::new(below.rt.clock.clone())));
        let rooms = Registry::new(&below.rt, &below.db, below.idle());
        Arc::new(Self { below, signer, env, rooms, unfilled: Mutex::default(), completed: watch::Sender::new(()) })
    }

    pub fn moment(&self) -> Moment {
        self.env.moment(self.now_ms())
    }

    pub fn hear(&self, notice: &Notice) {
        match notice {
            Notice::HistoryChanged(_) => self.completed.send_replace(()),
            Notice::Returned(server) => self.unfilled.lock().retain(|_, hole| !hole.asked.contains(server)),
            _ => {}
        }
    }

    /// Refuses a join, a knock or an invite to a room that is closed.
    pub fn require_open(&self, room: &RoomId) -> Result<()> {
        self.env.features.require_open(&self.reader(), room)
    }

    /// Records that none of the servers that were `asked` would fill the hole before `segment`.
    pub fn note_unfillable(&self, room: &RoomId, segment: u32, asked: Vec<OwnedServerName>) {
        self.unfilled.lock().insert((room.to_owned(), segment), Unfilled { at: self.rt.clock.uptime(), asked });
    }

    pub fn is_unfillable(&self, room: &RoomId, segment: u32) -> bool {
        let mut unfilled = self.unfilled.lock();
        unfilled.retain(|_, hole| self.rt.clock.uptime() < hole.at + HOLE_REST);
        unfilled.contains_key(&(room.to_owned(), segment))
    }

    /// Runs `decide` as the room's next turn, and answers once its writes are durable.
    pub async fn room<T: Send + 'static>(
        &self,
        id: &RoomId,
        decide: impl FnOnce(&mut Room<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.room_or_new(id, None, decide).await
    }

    /// As [`Self::room`], for a turn that takes in events which were made elsewhere or earlier, and so may fork.
    ///
    /// If one of them needs a merge that overflows the window, the turn ends there and keeps its writes. The merge runs
    /// on another thread, and then `decide` runs again from the start, so it must be safe to repeat.
    pub async fn room_patiently<T: Send + 'static>(
        &self,
        id: &RoomId,
        decide: impl Fn(&mut Room<'_>) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let (decide, mut patience) = (Arc::new(decide), Patience::default());
        loop {
            let decide = decide.clone();
            let merge = match self.room(id, move |room| room.attempt(patience, |room| decide(room))).await? {
                Attempt::Done(value) => return Ok(value),
                Attempt::Deferred(merge) => merge,
            };
            let (read, env, id) = (self.reader(), self.env.clone(), id.to_owned());
            let answer = self.rt.tasks.blocking(move || merge.resolve(&read, &env, &id)).await;
            patience = answer.ok_or_else(|| Error::invariant("a merge panicked"))??;
        }
    }

    /// As [`Self::room`], but with a `version`, an unknown room starts empty.
    pub async fn room_or_new<T: Send + 'static>(
        &self,
        id: &RoomId,
        version: Option<RoomVersionId>,
        decide: impl FnOnce(&mut Room<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (env, clock, id) = (self.env.clone(), self.rt.clock.clone(), id.to_owned());
        let turn = self.rooms.turn(id.clone(), move |txn, cache| {
            Turn { txn, env: &env, cache, now_ms: clock.now_ms() }.run(&id, version, decide)
        });
        turn.await?.ok_or_else(|| Error::forbidden("This server is not in that room."))
    }
}
