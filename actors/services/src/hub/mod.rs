//! Hub mode: one server orders a room's events, and signs that order. `docs/reference/hub-mode.md` is the protocol.
//!
//! `ledger` and `queue` decide within the room's turn, and are the only writers of their rows. `order` is the hub's side
//! of a submission, `submit` the participant's, and `gossip` all that goes by EDU. A room that has never had a charter
//! reaches none of this.

mod attestation;
mod floor;
mod gossip;
mod lead;
mod ledger;
mod order;
mod queue;
mod submit;
mod wire;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use ruma::{OwnedRoomId, OwnedServerName, RoomId};
use serde::Serialize;
use weft_accounts::user;
use weft_room::{RoomLayer, Roster, Viewer};
use weft_store::{
    Error, Result,
    db::{Job, Notice},
    shell::{Progress, Pumps, Work},
};

pub(crate) use self::submit::clears_invite;
pub use self::{
    attestation::{Attestation, Epoch, Proof},
    gossip::receive,
    ledger::{appended, charter_changed},
    order::answer,
    queue::{enqueue, forget_queue, must_queue, sent_with},
    wire::{SUBMIT_PATH, Submission},
};
use crate::ServiceLayer;

/// The type of the state event that names the hub, and of the EDU.
pub const HUB: &str = "org.weft.hub";

/// What a server remembers of its hub rooms. All of it may be lost.
#[derive(Default)]
pub struct Memory {
    pub enabled: bool,
    /// A random name that is drawn at each start, so that no epoch outlives the process that opened it.
    run: String,
    /// How many epochs this process has opened.
    opened: AtomicU64,
    floors: floor::Floors,
    waiters: queue::Waiters,
    suspensions: Mutex<BTreeMap<OwnedRoomId, lead::Suspension>>,
}

impl Memory {
    pub fn new(enabled: bool, run: String) -> Self {
        Self { enabled, run, ..Self::default() }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Task(OwnedRoomId, Job);

impl fmt::Display for Task {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the hub of {} ({:?})", self.0, self.1)
    }
}

struct Worker {
    task: Task,
    submitter: submit::Submitter,
}

#[async_trait]
impl Work for Worker {
    type Layer = ServiceLayer;
    type Key = Task;

    fn new(task: Task) -> Self {
        Self { task, submitter: submit::Submitter::default() }
    }

    async fn step(&mut self, hs: &Arc<ServiceLayer>) -> Result<Progress> {
        let Task(room, job) = &self.task;
        let outcome = match job {
            Job::Submit => self.submitter.step(hs, room).await,
            Job::Share => gossip::share(hs, room).await,
            Job::Recheck => gossip::recheck(hs, room).await,
            Job::Probe => submit::probe(hs, room).await,
        };
        match outcome {
            // The room has been deleted.
            Err(error @ Error::Refused(_)) if !error.is_transient() => Ok(Progress::Idle),
            outcome => outcome,
        }
    }
}

pub struct Hubs(Pumps<Worker>);

impl Hubs {
    pub fn new(idle: Duration) -> Self {
        Self(Pumps::new(idle))
    }

    /// Takes up what the hub rooms were doing when the server last stopped.
    pub fn resume(hs: &Arc<ServiceLayer>) -> Result<()> {
        for room in ledger::rooms(&hs.reader())? {
            for job in [Job::Submit, Job::Share, Job::Recheck] {
                hs.hubs.0.wake(hs, &Task(room.clone(), job));
            }
        }
        Ok(())
    }

    pub fn hear(hs: &Arc<ServiceLayer>, notice: &Notice) {
        if let Notice::Hub(room, job) = notice {
            let task = Task(room.clone(), *job);
            hs.hubs.0.wake(hs, &task);
            // This job backs off only when a write fails. This notice comes from a write that succeeded, so the
            // back-off can end.
            if *job == Job::Submit {
                hs.hubs.0.nudge(&task);
            }
        }
    }
}

#[derive(Serialize)]
pub struct Status {
    hub: Option<OwnedServerName>,
    suspended: bool,
    attestation: Option<Attestation>,
    proofs: Vec<Proof>,
}

/// Whom this server follows in a room, for its members and for admins.
pub async fn status(hs: &RoomLayer, viewer: &Viewer, room: &RoomId) -> Result<Status> {
    let admin = user::active_account(&hs.reader(), &viewer.user)?.is_some_and(|account| account.admin);
    if !admin && !Roster(&hs.reader()).is_joined(room, &viewer.user)? {
        return Err(Error::forbidden("You are not in this room."));
    }
    let turn = hs.room(room, |room| {
        let lead = lead::lead(room)?;
        Ok(Status {
            hub: lead.as_ref().map(|lead| lead.hub.clone()),
            suspended: lead.as_ref().is_some_and(|lead| lead.is_suspended(room)),
            attestation: lead.and_then(|lead| lead.latest),
            proofs: ledger::proofs(room)?,
        })
    });
    turn.await
}

/// Hub mode's view of a room's turn.
trait HubRoom<'a> {
    fn hub_memory(&self) -> &'a Memory;

    /// Whether the room has ever had a charter, and this server takes part in hub mode.
    fn has_hub_mode(&self) -> bool;
}

impl<'a> HubRoom<'a> for weft_room::Room<'a> {
    fn hub_memory(&self) -> &'a Memory {
        self.extension::<std::sync::Arc<Memory>>()
    }

    fn has_hub_mode(&self) -> bool {
        self.is_chartered() && self.hub_memory().enabled
    }
}

weft_store::catalog!(gossip::TABLES, ledger::TABLES, queue::TABLES);
