//! Taking back a join that a resident server may have accepted, and that we could not finish.
//!
//! The attempt is on disk before it is sent, so a crash leaves no ghost member either.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use ruma::{OwnedEventId, OwnedRoomId, OwnedServerName, OwnedUserId, RoomId, RoomVersionId, ServerName, UserId};
use serde::{Deserialize, Serialize};
use weft_event::{Membership, Pdu};
use weft_room::standing;
use weft_store::{
    Backlog, Error, PeerFault, Result,
    db::{Global, Table, Txn},
    shell::{Progress, Pumps, Work},
};

use super::{
    bare_draft,
    remote::{make_leave, send_leave},
};
use crate::ServiceLayer;

const ATTEMPTS: Table<Global, (OwnedRoomId, (OwnedUserId, OwnedEventId)), Attempt> = Table::new("join_attempts");
/// A server that does not have the join may still be working on it for this long.
const IN_FLIGHT_MS: u64 = 180_000;
const RECHECK: Duration = Duration::from_secs(30);
const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(60);
const EXPIRY_MS: u64 = 30 * 24 * 3600 * 1000;

#[derive(Serialize, Deserialize)]
struct Attempt {
    version: RoomVersionId,
    /// The one that it was sent to, and then the others that may be in the room.
    servers: Vec<OwnedServerName>,
    since_ms: u64,
}

pub(super) async fn note_attempt(
    hs: &Arc<ServiceLayer>,
    join: &Pdu,
    version: &RoomVersionId,
    server: &ServerName,
    all: &[OwnedServerName],
) -> Result<()> {
    let servers = [server.to_owned()].into_iter().chain(all.iter().filter(|other| *other != server).cloned());
    let attempt = Attempt { version: version.clone(), servers: servers.collect(), since_ms: hs.now_ms() };
    let write = hs.db.write(|txn| {
        ATTEMPTS.of(&Global).put(txn, (&join.room, (&join.sender, &join.id)), &attempt);
        Ok(())
    });
    write.await
}

/// For a join that was refused.
pub(super) async fn forget_attempt(hs: &Arc<ServiceLayer>, join: &Pdu) -> Result<()> {
    forget(hs, &join.room, &join.sender, &join.id).await
}

async fn forget(hs: &Arc<ServiceLayer>, room: &RoomId, user: &UserId, id: &OwnedEventId) -> Result<()> {
    let write = hs.db.write(|txn| {
        ATTEMPTS.of(&Global).delete(txn, (room, (user, id)));
        Ok(())
    });
    write.await
}

/// Called in the turn that stores `join`. Whatever became of the user's earlier attempts, they are in the room.
pub(super) fn joined(txn: &mut Txn, join: &Pdu) -> Result<()> {
    for ((user, id), _) in ATTEMPTS.of(&Global).within(&join.room).all(txn)? {
        if user == join.sender {
            ATTEMPTS.of(&Global).delete(txn, (&join.room, (&user, &id)));
        }
    }
    Ok(())
}

pub struct Retractions(Pumps<Retractor>);

impl Retractions {
    pub fn new(idle: Duration) -> Self {
        Self(Pumps::new(idle))
    }

    pub fn backlogs(&self) -> Vec<Backlog> {
        self.0.backlogs()
    }

    pub fn resume(hs: &Arc<ServiceLayer>) -> Result<()> {
        ATTEMPTS.of(&Global).all(&hs.reader())?.iter().for_each(|((room, _), _)| Self::wake(hs, room));
        Ok(())
    }

    /// A merge can bring back a join that the room had lost. The sign of that is that we get the room's events.
    pub fn look_again(hs: &Arc<ServiceLayer>, room: &RoomId) -> Result<()> {
        if ATTEMPTS.of(&Global).within(room).first(&hs.reader(), ..)?.is_some() {
            hs.retractions.0.wake(hs, &room.to_owned());
        }
        Ok(())
    }

    pub(super) fn wake(hs: &Arc<ServiceLayer>, room: &RoomId) {
        hs.retractions.0.wake(hs, &room.to_owned());
        hs.retractions.0.nudge(&room.to_owned());
    }
}

struct Retractor {
    room: OwnedRoomId,
    /// The uptime before which old attempts are left alone, and the pause that led to it.
    rest: (Duration, Duration),
}

#[async_trait]
impl Work for Retractor {
    type Layer = ServiceLayer;
    type Key = OwnedRoomId;

    fn new(room: OwnedRoomId) -> Self {
        Self { room, rest: Default::default() }
    }

    async fn step(&mut self, hs: &Arc<ServiceLayer>) -> Result<Progress> {
        let (room, mut progress) = (&*self.room, Ok(Progress::Idle));
        // With the lock, no attempt that is listed is still under way.
        let attempts = {
            let _joining = hs.joins.lock(room.to_owned()).await;
            ATTEMPTS.of(&Global).within(room).all(&hs.reader())?
        };
        let (now, (until, pause)) = (hs.rt.clock.uptime(), self.rest);
        let mut down = BTreeMap::new();
        for ((user, id), attempt) in attempts {
            let age_ms = hs.now_ms().saturating_sub(attempt.since_ms);
            if age_ms >= IN_FLIGHT_MS {
                if now < until {
                    progress = progress.and(Ok(Progress::Blocked(until - now)));
                    continue;
                }
                let pause = (pause * 2).clamp(SHORTEST_REST, LONGEST_REST);
                self.rest = (now + pause, pause);
            }
            match retract(hs, room, (&user, &id), &attempt, &mut down).await {
                Ok(false) if age_ms < IN_FLIGHT_MS => progress = progress.and(Ok(Progress::IdleFor(RECHECK))),
                Ok(false) if age_ms < EXPIRY_MS => {}
                Err(error) if error.is_transient() && age_ms < EXPIRY_MS => progress = Err(error),
                _ => forget(hs, room, &user, &id).await?,
            }
        }
        progress
    }
}

/// Says whether the matter is settled. If not, no server that answered has the join. A silent server takes long, so
/// those that were `down` for another attempt are not asked.
async fn retract(
    hs: &Arc<ServiceLayer>,
    room: &RoomId,
    (user, id): (&UserId, &OwnedEventId),
    attempt: &Attempt,
    down: &mut BTreeMap<OwnedServerName, Error>,
) -> Result<bool> {
    let membership = || -> Result<_> { Ok(standing(&hs.reader(), user, room)?.map(|it| it.value.membership)) };
    let is_moot = || -> Result<bool> {
        let listed = ATTEMPTS.of(&Global).get(&hs.reader(), (room, (user, id)))?.is_some();
        Ok(!listed || membership()? == Some(Membership::Join))
    };
    let draft = bare_draft(user, Membership::Leave)?;
    let mut failure: Option<Error> = None;
    let mut host_lacks_it = false;
    for (index, server) in attempt.servers.iter().enumerate() {
        if is_moot()? {
            return Ok(true);
        }
        let made = match down.get(server) {
            Some(error) => Err(error.clone()),
            None => make_leave(hs, server, room, &attempt.version, draft.clone()).await,
        };
        let leave = match made {
            Ok(leave) if leave.auth_events.contains(id) => leave,
            Err(error) if error.is_transient() => {
                if matches!(&error, Error::Peer(peer) if matches!(peer.fault, PeerFault::Unreachable(_))) {
                    down.insert(server.clone(), error.clone());
                }
                failure = failure.or((!host_lacks_it).then_some(error));
                continue;
            }
            // The others can only have it from the server that it was sent to, so those that are down are not waited for.
            outcome => {
                host_lacks_it |= index == 0 && outcome.is_ok();
                continue;
            }
        };
        let _joining = hs.joins.lock(room.to_owned()).await;
        if is_moot()? {
            return Ok(true);
        }
        if let Err(error) = send_leave(hs, server, &leave).await {
            failure = failure.or(error.is_transient().then_some(error));
            continue;
        }
        tracing::info!(%room, %user, %server, "took back a join that could not be finished");
        // The join has used the invite up.
        if membership()? == Some(Membership::Invite) {
            hs.room_or_new(room, Some(attempt.version.clone()), move |room| room.stand_outside(&leave, &[])).await?;
        }
        return Ok(true);
    }
    failure.map_or(Ok(false), Err)
}

weft_store::catalog!(ATTEMPTS);
