//! Putting a room right. Whatever a server gives is verified and authorized as if it had been pushed or backfilled, and
//! the state that it claims only fills slots that an earlier claim left empty.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use ruma::{EventId, OwnedEventId};
use weft_event::Pdu;
use weft_room::{Blocker, LogPos, Role, Survey};
use weft_store::{Error, Result};

use super::{Auditor, report::Repair};
use crate::{history::fetch::Fetcher, intake::take_in, mend};

/// The latest claimed states are asked for again. The current state follows from those.
const MAX_CLAIMS: usize = 100;
const AMENDED_PER_TURN: usize = 20;

/// A server that fails costs the repair only what that server could have added.
fn tolerate<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error @ (Error::Store(_) | Error::Invariant(_))) => Err(error),
        Err(error) => {
            tracing::info!(%error, "a repair goes on without an answer");
            Ok(None)
        }
    }
}

impl Auditor {
    pub(super) async fn repair(&self) -> Result<Repair> {
        let before = self.read(|view| Ok((view.survey()?, view.current_state()?, view.stored_events())));
        let (Survey { rejected, claims, lost, kept }, state, stored) = before.await?;
        // What is fetched may cite an event that we rejected, so those come first.
        if !rejected.is_empty() {
            let turn = self.hs.room(&self.room, |room| {
                room.begin_review();
                Ok(())
            });
            turn.await?;
        }
        self.settle().await?;

        let ask = async |server| {
            let peer = self.fetcher(server)?;
            peer.latest(&self.member).await.map(|latest| (peer, latest))
        };
        let mut peers = Vec::new();
        for outcome in join_all(Vec::from_iter(self.servers.iter().map(|server| ask(server)))).await {
            peers.extend(tolerate(outcome)?);
        }
        let (peers, latest): (Vec<_>, Vec<_>) = peers.into_iter().unzip();
        self.amend(&peers, claims.into_iter().rev().take(MAX_CLAIMS).map(|(_, id)| id).collect()).await?;
        self.settle().await?;
        self.recover(&peers, lost, kept).await?;
        for (peer, latest) in peers.iter().zip(latest) {
            for id in latest {
                tolerate(self.catch_up(peer, &id).await)?;
            }
        }
        mend::try_all_now(&self.hs, &self.room).await?;

        self.read(move |view| {
            let now = view.current_state()?;
            let only = |these: &BTreeMap<_, _>, those: &BTreeMap<_, _>| {
                Vec::from_iter(
                    these.iter().filter(|(id, _)| !those.contains_key(*id)).map(|(_, slot)| Clone::clone(slot)),
                )
            };
            let changed: BTreeSet<(String, String)> =
                only(&now, &state).into_iter().chain(only(&state, &now)).collect();
            let still = rejected.iter().map(|event| view.is_rejected(*event)).collect::<Result<Vec<_>>>()?;
            Ok(Repair {
                fetched: view.stored_events().saturating_sub(stored),
                accepted: still.into_iter().filter(|rejected| !rejected).count(),
                changed: changed.len(),
            })
        })
        .await
    }

    async fn settle(&self) -> Result<()> {
        mend::settle(&self.hs, &self.room).await
    }

    async fn amend(&self, peers: &[Fetcher<'_>], claims: Vec<OwnedEventId>) -> Result<()> {
        let mut amendments = Vec::new();
        for id in claims {
            let mut omitted = self.omitted_before(peers, &id).await?;
            if !omitted.is_empty() {
                omitted.push(self.view()?.create_event()?);
                amendments.push((id, omitted));
            }
        }
        for batch in amendments.chunks(AMENDED_PER_TURN).map(<[_]>::to_vec) {
            let turn = self.hs.room(&self.room, move |room| {
                room.begin_review();
                batch.iter().try_for_each(|(id, omitted)| room.amend_claim(id, omitted))
            });
            tolerate(turn.await)?;
        }
        Ok(())
    }

    /// Fetches the events that our state before `id` lacks, according to more than half of those who know that state.
    async fn omitted_before(&self, peers: &[Fetcher<'_>], id: &OwnedEventId) -> Result<Vec<OwnedEventId>> {
        let mut answers = Vec::new();
        for (peer, outcome) in peers.iter().zip(join_all(peers.iter().map(|peer| peer.ids_before(id))).await) {
            answers.extend(tolerate(outcome)?.map(|ids| (peer, ids)));
        }
        let event = id.clone();
        let held = self.read(move |view| view.state_before(&event)).await?;
        let mut votes: BTreeMap<&OwnedEventId, usize> = BTreeMap::new();
        for named in answers.iter().flat_map(|(_, ids)| ids).filter(|named| !held.contains_key(*named)) {
            *votes.entry(named).or_default() += 1;
        }
        votes.retain(|_, votes| *votes * 2 > answers.len());
        for (peer, ids) in &answers {
            let mut wanted = false;
            for named in votes.keys().filter(|named| ids.contains(**named)) {
                wanted = wanted || !self.view()?.has_met(named)?;
            }
            if wanted {
                tolerate(peer.state_before(id).await)?;
            }
        }
        Ok(votes.into_keys().cloned().collect())
    }

    /// Hands the mender the events that a backfill passed over, each for a place that it left empty.
    async fn recover(
        &self,
        peers: &[Fetcher<'_>],
        mut lost: Vec<(OwnedEventId, LogPos)>,
        mut kept: BTreeSet<LogPos>,
    ) -> Result<()> {
        lost.sort_by_key(|(_, child)| *child);
        while let Some((id, child)) = lost.pop() {
            let place = if self.view()?.is_lost(&id)? { self.view()?.place_below(child, &kept)? } else { None };
            let Some(pos) = place else { continue };
            let Some((pdu, peer)) = first_copy(peers, &id).await? else { continue };
            kept.insert(pos);
            lost.extend(pdu.prev_events.iter().map(|parent| (parent.clone(), pos)));
            let source = peer.origin.to_owned();
            self.hs.room(&self.room, move |room| room.keep(&pdu, &source, Role::Past(pos), &Blocker::History)).await?;
        }
        Ok(())
    }

    async fn catch_up(&self, peer: &Fetcher<'_>, id: &EventId) -> Result<()> {
        if !self.view()?.has_placed(id)?
            && let Some(pdu) = peer.copy_of(id).await?
        {
            for (_, outcome) in take_in(&self.hs, peer.origin, &self.room, vec![pdu.json]).await? {
                outcome?;
            }
        }
        Ok(())
    }
}

async fn first_copy<'a, 'b>(peers: &'a [Fetcher<'b>], id: &EventId) -> Result<Option<(Pdu, &'a Fetcher<'b>)>> {
    for peer in peers {
        if let Some(pdu) = tolerate(peer.copy_of(id).await)?.flatten() {
            return Ok(Some((pdu, peer)));
        }
    }
    Ok(None)
}
