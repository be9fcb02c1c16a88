//! The participant's side: getting its queue ordered, giving up on a hub, and taking over from one.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use http::StatusCode;
use ruma::{RoomId, ServerName, UserId};
use serde_json::value::RawValue;
use weft_federation::{FederationLayer, post, take_in};
use weft_room::Room;
use weft_store::{Error, PeerFault, Result, shell::Progress};

use super::{
    floor::Floor,
    gossip,
    lead::lead,
    ledger,
    queue::{self, Flight, Next, Outcomes},
    wire::{Answer, News, Outcome, SUBMIT_PATH, Submission},
};
use crate::ServiceLayer;

/// How long one request may go unanswered.
const SILENCE: Duration = Duration::from_secs(8);
/// How long a hub may fail before we give up on it. This is enough for a quick restart.
const FAILING: Duration = Duration::from_secs(3);
/// How long a hub that answers may keep our events out.
const CROWDED_OUT: Duration = Duration::from_secs(30);
const BETWEEN_FAILURES: Duration = Duration::from_millis(250);
/// How many times in a row we sign anew with no pause.
const EAGER_ROUNDS: u32 = 8;
const MAX_CATCH_UP: usize = 100;

async fn ask(hs: &FederationLayer, server: &ServerName, room: &RoomId, submission: &Submission) -> Result<Answer> {
    let room: String = url::form_urlencoded::byte_serialize(room.as_bytes()).collect();
    post(hs, server, &format!("{SUBMIT_PATH}{}", room.replace('+', "%20")), submission, SILENCE).await
}

/// Whether an invite can be ordered like any event: the invitee's server takes part, and has nothing against it.
pub(crate) async fn clears_invite(hs: &FederationLayer, room: &RoomId, invitee: &UserId) -> Result<bool> {
    if !ledger::takes_part(hs, room, invitee.server_name()).await? {
        return Ok(false);
    }
    // If the question fails, the usual invite handshake follows, which either meets the same refusal or succeeds.
    let question = Submission { invitee: Some(invitee.to_owned()), ..Submission::default() };
    match ask(hs, invitee.server_name(), room, &question).await {
        Err(error) if !error.is_transient() => Ok(false),
        answer => answer.map(|_| true),
    }
}

/// Runs a turn that may end some drafts, and tells their senders.
async fn turn<T: Send + 'static>(
    hs: &ServiceLayer,
    room: &RoomId,
    decide: impl FnOnce(&mut Room<'_>, &mut Outcomes) -> Result<T> + Send + 'static,
) -> Result<T> {
    let turn = hs.room(room, |room| {
        let mut outcomes = Outcomes::new();
        Ok((decide(room, &mut outcomes)?, outcomes))
    });
    let (value, outcomes) = turn.await?;
    hs.hub_memory.waiters.tell(room, outcomes);
    Ok(value)
}

/// How the attempts to get the first of the queue ordered have gone.
#[derive(Default)]
pub(super) struct Submitter {
    since: Option<Duration>,
    failing_since: Option<Duration>,
    rounds: u32,
    after: Option<String>,
}

impl Submitter {
    pub async fn step(&mut self, hs: &ServiceLayer, room: &RoomId) -> Result<Progress> {
        let after = self.after.take();
        match turn(hs, room, |room, outcomes| queue::next(room, outcomes, after)).await? {
            Next::Submit(flight) => return self.submit(hs, room, *flight, false).await,
            Next::Resubmit(flight) => return self.submit(hs, room, *flight, true).await,
            Next::Idle => {
                *self = Self::default();
                return Ok(Progress::Idle);
            }
            Next::NeedFloor => {
                let _floor = Floor::take(hs, room, hs.name()).await;
                turn(hs, room, queue::send_here).await?;
            }
            Next::Again => {}
        }
        *self = Self::default();
        Ok(Progress::More)
    }

    async fn submit(&mut self, hs: &ServiceLayer, room: &RoomId, flight: Flight, repeated: bool) -> Result<Progress> {
        let (Flight { hub, attestation, after, events }, started) = (flight, hs.rt.clock.uptime());
        let since = *self.since.get_or_insert(started);
        let epoch = attestation.as_ref().map(|attestation| attestation.epoch.clone());
        let pdus = events.into_iter().map(|(_, _, json)| RawValue::from_string(json).map_err(Error::invariant));
        let submission = Submission { pdus: pdus.collect::<Result<_>>()?, attestation, after, invitee: None };
        self.rounds += 1;
        let failure =
            match ask(hs, &hub, room, &submission).await {
                Ok(answer) => {
                    let outcome = answer.outcome;
                    // A hub that was restored from a backup has forgotten what it accepted, and is in a new epoch.
                    let same_epoch = answer.attestation.as_ref().map(|one| &one.epoch) == epoch.as_ref();
                    let lands = outcome == Outcome::Accepted || (repeated && epoch.is_some() && !same_epoch);
                    if lands {
                        turn(hs, room, queue::land).await?;
                        *self = Self::default();
                    }
                    let caught_up = self.catch_up(hs, &hub, room, answer).await;
                    if lands {
                        return Ok(Progress::More);
                    }
                    turn(hs, room, queue::withdraw).await?;
                    caught_up.err().or((outcome == Outcome::NotHub)
                        .then(|| PeerFault::Unreachable("it is not the hub".into()).of(&hub)))
                }
                Err(error)
                    if error.peer_refusal().is_some_and(|refusal| refusal.status == StatusCode::TOO_MANY_REQUESTS) =>
                {
                    hs.rt.clock.sleep(BETWEEN_FAILURES).await;
                    None
                }
                Err(error) => Some(error),
            };
        let now = hs.rt.clock.uptime();
        self.failing_since = failure.as_ref().map(|_| self.failing_since.unwrap_or(started));
        if let Some(error) = &failure {
            hs.metrics.note(error);
            tracing::debug!(%room, %error, "a submission failed");
        }
        if self.failing_since.is_some_and(|at| now >= at + FAILING) || now >= since + CROWDED_OUT {
            *self = Self::default();
            // The queued events are sent in the turn that suspends the hub, before a new epoch can end the suspension.
            let gives_up = turn(hs, room, move |room, outcomes| {
                let Some(lead) = lead(room)?.filter(|lead| lead.hub == hub) else { return Ok(()) };
                lead.suspend(room);
                queue::land(room, outcomes)?;
                queue::send_here(room, outcomes)
            });
            gives_up.await?;
        } else if failure.is_some() || self.rounds > EAGER_ROUNDS {
            hs.rt.clock.sleep(BETWEEN_FAILURES).await;
        }
        Ok(Progress::More)
    }

    /// Takes in the events that came with an answer. Filling a gap asks the hub for more, so this has a deadline like
    /// any request to the hub.
    async fn catch_up(
        &mut self,
        hs: &Arc<FederationLayer>,
        hub: &ServerName,
        room: &RoomId,
        answer: Answer,
    ) -> Result<()> {
        let Answer { attestation, after, mut pdus, .. } = answer;
        pdus.truncate(MAX_CATCH_UP);
        let work = async {
            if !pdus.is_empty() {
                take_in(hs, hub, room, pdus).await?.into_iter().try_for_each(|(_, outcome)| outcome)?;
            }
            gossip::hear(hs, hub, News::of(room, attestation)).await
        };
        let done = hs.rt.clock.timeout(SILENCE, work).await;
        done.map_err(|late| PeerFault::Unreachable(late.to_string()).of(hub))??;
        self.after = after;
        Ok(())
    }
}

/// Takes over, unless the hub or a server with a better claim answers.
pub(super) async fn probe(hs: &Arc<FederationLayer>, room: &RoomId) -> Result<Progress> {
    let Some(old) = hs.room(room, lead).await?.filter(|lead| lead.hub != hs.name()) else { return Ok(Progress::Idle) };
    let Some(rank) = old.eligible.iter().position(|server| server == hs.name()) else { return Ok(Progress::Idle) };
    let mut ahead = old.eligible[..rank].to_vec();
    ahead.extend((!ahead.contains(&old.hub)).then(|| old.hub.clone()));
    let question = Submission { attestation: old.latest.clone(), ..Submission::default() };
    let answers = join_all(ahead.iter().map(|server| ask(hs, server, room, &question))).await;
    if let Some((server, answer)) = ahead.iter().zip(answers).find_map(|(server, answer)| Some((server, answer.ok()?)))
    {
        if let Err(error) = gossip::hear(hs, server, News::of(room, answer.attestation)).await {
            hs.metrics.note(&error);
        }
        return Ok(Progress::Idle);
    }
    let turn = hs.room(room, move |room| {
        let unchanged =
            lead(room)?.filter(|now| (&now.charter, &now.hub, now.epoch()) == (&old.charter, &old.hub, old.epoch()));
        unchanged.map(|lead| ledger::take_over(room, &lead)).transpose().map(|_| Progress::Idle)
    });
    turn.await
}
