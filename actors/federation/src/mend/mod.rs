//! One worker per incomplete room, which gets what the room lacks. All that it must do is in the room's rows.
//!
//! `due_events` takes in the events whose wait is over, and `rounds` asks other servers for the rest.

mod blanks;
mod due_events;
mod rounds;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use futures_util::{FutureExt, future::join};
use parking_lot::Mutex;
use ruma::{OwnedRoomId, OwnedServerName, RoomId, ServerName};
use tokio::sync::Notify;
use weft_room::{Chore, OwnView, Queue, Review, incomplete_rooms};
use weft_store::{
    Backlog, Error, Result,
    db::Notice,
    shell::{Progress, Pumps, Work},
};

use self::rounds::Schedule;
pub(crate) use self::rounds::try_all_now;
use crate::{FederationLayer, history::fetch::Fetcher};

const TURNS_AT_ONCE: usize = 2000;
const CHORES_EVERY: Duration = Duration::from_secs(1);

/// The servers that a room waits for.
#[derive(Default)]
struct Interest {
    servers: BTreeSet<OwnedServerName>,
    /// Those of them that have come back since the room's last step.
    returned: BTreeSet<OwnedServerName>,
}

pub struct Menders {
    workers: Pumps<Mender>,
    interests: Mutex<BTreeMap<OwnedRoomId, Interest>>,
}

impl Menders {
    pub fn new(idle: Duration) -> Self {
        Self { workers: Pumps::new(idle), interests: Mutex::default() }
    }

    pub fn backlogs(&self) -> Vec<Backlog> {
        self.workers.backlogs()
    }

    pub async fn resume(hs: &Arc<FederationLayer>) -> Result<()> {
        let rooms = incomplete_rooms(&hs.reader())?;
        for room in rooms {
            // The events that were being tried wait for another try, and those behind them must not go first.
            // In a room that we have left, no other try would come.
            let is_urgent = |view: OwnView<'_>| Ok(view.chore()?.is_some() || view.has_left()?);
            if matches!(OwnView::open(hs, &room).and_then(|view| view.map(is_urgent).transpose()), Ok(Some(true))) {
                rounds::retry_kept(hs, &room).await.unwrap_or_else(|error| hs.metrics.note(&error));
            }
            Self::wake(hs, &room);
        }
        Ok(())
    }

    pub fn hear(hs: &Arc<FederationLayer>, notice: &Notice) {
        match notice {
            Notice::Lacks(room) => Self::wake(hs, room),
            Notice::Keys(server) | Notice::Returned(server) => {
                let mut rooms = Vec::new();
                for (room, interest) in hs.menders.interests.lock().iter_mut() {
                    if interest.servers.contains(server) {
                        interest.returned.extend(matches!(notice, Notice::Returned(_)).then(|| server.clone()));
                        rooms.push(room.clone());
                    }
                }
                rooms.iter().for_each(|room| Self::wake(hs, room));
            }
            _ => {}
        }
    }

    fn wake(hs: &Arc<FederationLayer>, room: &OwnedRoomId) {
        hs.menders.workers.wake(hs, room);
        hs.menders.workers.nudge(room);
    }

    /// Has `room` woken by news of `servers`, and gives those that have come back since the last call.
    fn watch(&self, room: &RoomId, servers: BTreeSet<OwnedServerName>) -> BTreeSet<OwnedServerName> {
        let mut interests = self.interests.lock();
        let old = interests.remove(room).unwrap_or_default();
        if !servers.is_empty() {
            interests.insert(room.to_owned(), Interest { servers, returned: BTreeSet::new() });
        }
        old.returned
    }
}

struct Mender {
    room: OwnedRoomId,
    schedule: Schedule,
}

#[async_trait]
impl Work for Mender {
    type Layer = FederationLayer;
    type Key = OwnedRoomId;

    fn new(room: OwnedRoomId) -> Self {
        Self { room, schedule: Schedule::default() }
    }

    async fn step(&mut self, hs: &Arc<FederationLayer>) -> Result<Progress> {
        let room = &*self.room;
        let busy = hs.chores.lock(room.to_owned()).await;
        let Some(chore) = OwnView::open(hs, room)?.map(|view| view.chore()).transpose()? else {
            hs.menders.watch(room, BTreeSet::new());
            return Ok(Progress::Idle);
        };
        let Some(chore) = chore else {
            drop(busy);
            return beside(hs, self.schedule.run(hs, room), || settle(hs, room)).await;
        };
        carry_out(hs, room, chore).await.map(|()| Progress::More)
    }
}

/// Awaits `work`, which a slow server can draw out for minutes, and meanwhile does the `chores` that come up.
async fn beside<T, F>(hs: &Arc<FederationLayer>, work: impl Future<Output = T>, chores: impl Fn() -> F) -> T
where
    F: Future<Output = Result<()>>,
{
    let ended = Notify::new();
    let work = work.inspect(|_| ended.notify_one());
    let chores = async {
        while hs.rt.clock.timeout(CHORES_EVERY, ended.notified()).await.is_err() {
            chores().await.unwrap_or_else(|error| hs.metrics.note(&error));
        }
    };
    join(work, chores).await.0
}

async fn carry_out(hs: &Arc<FederationLayer>, room: &RoomId, chore: Chore) -> Result<()> {
    match chore {
        Chore::DueEvents(Queue::Place) => beside(hs, due_events::place(hs, room), || catch_up(hs, room)).await,
        Chore::DueEvents(_) => due_events::store(hs, room).await,
        Chore::Review(review) => give_turns(hs, room, review).await,
        Chore::Rework if OwnView::required(hs, room)?.has_due_state()? => {
            beside(hs, place_due_state(hs, room), || catch_up(hs, room)).await?;
            catch_up(hs, room).await
        }
        Chore::Rework => hs.room(room, |room| room.rework()).await,
        Chore::DeclareWhole => hs.room(room, |room| room.declare_whole()).await,
        Chore::Tidy => hs.room(room, |room| room.tidy()).await,
    }
}

/// Takes in state events that waited for one another, so that a single rework covers them and nobody is shown the states
/// in between. A member can make such a chain as long as they like, so this holds the rework up only for a moment.
async fn place_due_state(hs: &Arc<FederationLayer>, room: &RoomId) -> Result<()> {
    let deadline = hs.rt.clock.uptime() + CHORES_EVERY;
    while hs.rt.clock.uptime() < deadline {
        let chore = OwnView::required(hs, room)?.chore()?;
        match chore {
            Some(Chore::DueEvents(Queue::Store)) => due_events::store(hs, room).await?,
            Some(Chore::Rework) if OwnView::required(hs, room)?.has_due_state()? => due_events::place(hs, room).await?,
            _ => break,
        }
    }
    Ok(())
}

/// Brings the current state in line with what has come in. Placing an event may mean fetching its history, and users must
/// not be let in on a stale state for that long.
async fn catch_up(hs: &Arc<FederationLayer>, room: &RoomId) -> Result<()> {
    loop {
        let chore = OwnView::required(hs, room)?.chore()?;
        match chore {
            Some(Chore::DueEvents(Queue::Store)) => due_events::store(hs, room).await?,
            Some(Chore::Rework) => hs.room(room, |room| room.rework()).await?,
            _ => return Ok(()),
        }
    }
}

async fn give_turns(hs: &Arc<FederationLayer>, room: &RoomId, review: Review) -> Result<()> {
    let (this, id) = (hs.clone(), room.to_owned());
    let order = hs.rt.tasks.blocking(move || OwnView::required(&this, &id)?.order_of(review)).await;
    let order = order.ok_or_else(|| Error::invariant("ordering a room's events panicked"))??;
    for (batch, events) in order.chunks(TURNS_AT_ONCE).map(<[_]>::to_vec).enumerate() {
        hs.room(room, move |room| room.give_turns(review, batch * TURNS_AT_ONCE, &events)).await?;
    }
    Ok(())
}

/// Returns once the room has done all that it can with what it has.
pub(crate) async fn settle(hs: &Arc<FederationLayer>, room: &RoomId) -> Result<()> {
    loop {
        let _busy = hs.chores.lock(room.to_owned()).await;
        let Some(chore) = OwnView::required(hs, room)?.chore()? else { return Ok(()) };
        carry_out(hs, room, chore).await?;
    }
}

/// `first`, and then up to `others` of the room's other servers.
fn sources(
    hs: &Arc<FederationLayer>,
    room: &RoomId,
    first: Option<&ServerName>,
    others: usize,
) -> Result<Vec<OwnedServerName>> {
    let first = first.filter(|first| *first != hs.name());
    let peers = OwnView::required(hs, room)?.peers(others)?.into_iter().filter(|peer| Some(&**peer) != first);
    Ok(first.map(ToOwned::to_owned).into_iter().chain(peers).collect())
}

/// Runs `attempt` with each of `servers` until it succeeds. The failure is transient if any was.
async fn through_any<'a, F>(
    hs: &'a Arc<FederationLayer>,
    room: &'a RoomId,
    servers: &'a [OwnedServerName],
    attempt: impl Fn(Fetcher<'a>) -> F,
) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    let mut failure = None;
    for server in servers {
        let Err(error) = attempt(Fetcher::new(hs, server, room)?).await else { return Ok(()) };
        hs.metrics.note(&error);
        tracing::info!(%room, %server, %error, "could not get what the room lacks");
        failure = failure.filter(Error::is_transient).or(Some(error));
    }
    Err(failure.unwrap_or_else(|| Error::not_found("No other server is in the room.")))
}
