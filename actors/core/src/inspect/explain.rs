//! Why a slot of a room's state holds what it does: which merges decided it, what lost, and by which rule.

use std::{collections::BTreeSet, fmt};

use ruma::{EventId, OwnedEventId};
use weft_event::{Pdu, Slot};
use weft_store::{Error, Result};

use super::Inspector;
use crate::log::{
    merge::{Rank, Step, replay},
    record::{event::EventNo, state::StateId},
};

/// How much of an event's content is quoted.
const QUOTED_CHARS: usize = 200;

pub struct Explanation {
    slot: Slot,
    pub holder: Option<Pdu>,
    /// The merges at which something else could have held the slot, newest first. Each loser is named once.
    pub merges: Vec<Merge>,
    pub origin: Origin,
}

/// How the holder first came into the slot.
pub enum Origin {
    /// It was sent, in the place of this event or of none.
    Sent(Option<OwnedEventId>),
    /// Another server gave it as part of the state before this event, whose history is not here.
    Claimed(OwnedEventId),
    /// The slot is empty, or a merge took its holder from the branches' auth chains.
    Nowhere,
}

pub enum Place {
    /// The room's current branches, which no event has joined yet.
    Tips,
    Before(OwnedEventId),
}

pub struct Merge {
    pub place: Place,
    /// The last event of each branch, and what that branch had in the slot.
    pub branches: Vec<(OwnedEventId, Option<OwnedEventId>)>,
    pub losers: Vec<(Pdu, Defeat)>,
}

pub enum Defeat {
    /// The rule that refused the loser, and the events that its check met without its having cited them.
    Refused(String, Vec<Pdu>),
    /// The loser was settled with the power events, and the winner was not.
    FirstPass,
    Cited,
    /// The power of the loser's sender and of the winner's.
    Power(i64, i64),
    Mainline,
    /// By how many milliseconds the winner is later.
    Timestamp(u64),
    EventId,
    /// The winner had to wait for events that it cites.
    HeldBack,
    /// In room version 1: the depth of the loser and of the winner.
    Depth(u64, u64),
    /// In room version 1, at equal depths.
    HashOfId,
    /// In room version 1: the rule that refused a shallower event, which ended the slot's turn.
    Untried(String),
    /// Resolving again does not end at the stored holder.
    Unexplained,
}

impl Inspector<'_> {
    fn held(&self, state: StateId, (kind, key): &Slot) -> Result<Option<EventNo>> {
        Ok(self.data().lookup(state, kind, key)?.map(|entry| entry.event))
    }

    fn pdu(&self, event: EventNo) -> Result<Pdu> {
        self.data().event(event)?.pdu(&self.rules)
    }

    /// Explains the slot in the current state, or in the state after the event `at`.
    pub fn explain(&self, kind: &str, key: &str, at: Option<&EventId>) -> Result<Explanation> {
        let slot = (kind.to_owned(), key.to_owned());
        let (state, tips) = match at.map(|id| self.require(id)).transpose()? {
            Some((event, stored)) => {
                let unknown = || Error::not_found(format!("the state at {} is not known here", stored.id));
                let after = stored.states.ok_or_else(unknown)?.after;
                (after, vec![(event, after)])
            }
            None => (self.head.mark.state, self.head.extremities.iter().map(|tip| (tip.event, tip.state)).collect()),
        };
        let holder = self.held(state, &slot)?;
        let pdu = holder.map(|holder| self.pdu(holder)).transpose()?;
        let explanation = Explanation { slot, holder: pdu, merges: Vec::new(), origin: Origin::Nowhere };
        let mut walk = Walk { room: self, holder, explanation, ahead: BTreeSet::new(), seen: BTreeSet::new() };
        walk.fork(Place::Tips, &tips)?;
        while let Some(event) = walk.ahead.pop_last() {
            walk.visit(event)?;
        }
        Ok(walk.explanation)
    }

    fn defeat(&self, loser: &Step, winner: Option<&Step>) -> Result<Defeat> {
        if let Some(rule) = &loser.refusal {
            if loser.rank == Rank::Untried {
                return Ok(Defeat::Untried(rule.clone()));
            }
            let met = loser.unforeseen.iter().map(|event| self.pdu(*event)).collect::<Result<_>>()?;
            return Ok(Defeat::Refused(rule.clone(), met));
        }
        let Some(winner) = winner else { return Ok(Defeat::Unexplained) };
        let (lost, won) = (self.data().event(loser.event)?, self.data().event(winner.event)?);
        Ok(match (loser.rank, winner.rank) {
            (Rank::Depth(lost), Rank::Depth(won)) if lost < won => Defeat::Depth(lost, won),
            (Rank::Depth(_), _) => Defeat::HashOfId,
            (Rank::Power(_), Rank::Mainline(_)) => Defeat::FirstPass,
            (Rank::Power(_), _) if self.data().auth_closure([winner.event])?.contains(&loser.event) => Defeat::Cited,
            (Rank::Power(lost), Rank::Power(won)) if lost > won => Defeat::Power(lost, won),
            (Rank::Mainline(lost), Rank::Mainline(won)) if lost < won => Defeat::Mainline,
            (a, b) if a == b && lost.ts < won.ts => Defeat::Timestamp(won.ts - lost.ts),
            (a, b) if a == b && lost.ts == won.ts && lost.id < won.id => Defeat::EventId,
            _ => Defeat::HeldBack,
        })
    }
}

/// A walk back along every path on which the slot has its holder.
struct Walk<'a> {
    room: &'a Inspector<'a>,
    holder: Option<EventNo>,
    explanation: Explanation,
    ahead: BTreeSet<EventNo>,
    seen: BTreeSet<EventNo>,
}

impl Walk<'_> {
    fn visit(&mut self, event: EventNo) -> Result<()> {
        let (data, stored) = (self.room.data(), self.room.data().event(event)?);
        if Some(event) == self.holder {
            self.explanation.origin =
                Origin::Sent(stored.replaces.map(|old| data.event(old).map(|old| old.id)).transpose()?);
            return Ok(());
        }
        let mut parents = Vec::new();
        for id in stored.pdu(&self.room.rules)?.prev_events {
            match data.find(&id)?.and_then(|(parent, stored)| Some((parent, stored.states?.after))) {
                Some(parent) => parents.push(parent),
                None => {
                    if self.holder.is_some() && matches!(self.explanation.origin, Origin::Nowhere) {
                        self.explanation.origin = Origin::Claimed(stored.id);
                    }
                    return Ok(());
                }
            }
        }
        self.fork(Place::Before(stored.id), &parents)
    }

    fn fork(&mut self, place: Place, tips: &[(EventNo, StateId)]) -> Result<()> {
        let (room, slot) = (self.room, &self.explanation.slot);
        let held = tips.iter().map(|(_, state)| room.held(*state, slot)).collect::<Result<Vec<_>>>()?;
        for ((event, _), _) in tips.iter().zip(&held).filter(|(_, held)| **held == self.holder) {
            self.ahead.extend(self.seen.insert(*event).then_some(*event));
        }
        if tips.len() < 2 || held.iter().all(|held| *held == self.holder) {
            return Ok(());
        }

        let states: BTreeSet<StateId> = tips.iter().map(|(_, state)| *state).collect();
        let steps = replay(room.data(), &room.rules, &Vec::from_iter(states), slot)?;
        let winner = steps.iter().rfind(|step| step.refusal.is_none());
        let faithful = winner.map(|step| step.event) == self.holder;
        let mut losers = Vec::new();
        for step in steps.iter().filter(|step| Some(step.event) != self.holder && held.contains(&Some(step.event))) {
            let loser = room.pdu(step.event)?;
            if self.explanation.merges.iter().flat_map(|merge| &merge.losers).all(|(named, _)| named.id != loser.id) {
                losers.push((loser, if faithful { room.defeat(step, winner)? } else { Defeat::Unexplained }));
            }
        }
        if !losers.is_empty() {
            let id = |event: EventNo| room.data().event(event).map(|stored| stored.id);
            let branches = tips.iter().zip(held).map(|((tip, _), held)| Ok((id(*tip)?, held.map(id).transpose()?)));
            self.explanation.merges.push(Merge { place, branches: branches.collect::<Result<_>>()?, losers });
        }
        Ok(())
    }
}

/// An event on one line. Its text is its sender's, so nothing in it may steer a terminal.
fn describe(pdu: &Pdu) -> String {
    let mut content = pdu.content.get().chars();
    let quoted: String = content.by_ref().take(QUOTED_CHARS).collect();
    let more = if content.next().is_some() { "..." } else { "" };
    format!("{} from {} at {}: {quoted}{more}", pdu.id, pdu.sender, pdu.ts.get()).replace(char::is_control, " ")
}

impl fmt::Display for Defeat {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = |power: &i64| if *power == i64::MAX { "a creator's".to_owned() } else { power.to_string() };
        match self {
            Self::Refused(rule, met) => {
                write!(out, "it fails its auth check when replayed: {}.", rule.replace(char::is_control, " "))?;
                met.iter().try_for_each(|pdu| write!(out, "\n      By then {} was {}", pdu.kind, describe(pdu)))
            }
            Self::FirstPass => {
                write!(out, "power events and those that they cite are replayed first, so the winner came after it.")
            }
            Self::Cited => write!(out, "the winner has it in its auth chain, and so is replayed after it."),
            Self::Power(lost, won) => write!(
                out,
                "its sender has more power ({} to {}), so it is replayed first. The winner was still allowed after it.",
                level(lost),
                level(won)
            ),
            Self::Mainline => {
                write!(out, "the winner cites newer power levels, so it is replayed last, whatever the clocks say.")
            }
            Self::Timestamp(lead) => write!(out, "the winner's timestamp is {lead} ms later, so it is replayed last."),
            Self::EventId => write!(out, "the timestamps are equal, and the winner's event ID sorts last."),
            Self::HeldBack => {
                write!(out, "the winner is replayed only after the power events that it cites, which came later.")
            }
            Self::Depth(lost, won) => write!(out, "the winner is deeper ({won} to {lost}), and is allowed."),
            Self::HashOfId => write!(out, "the depths are equal, and the winner's event ID has the lower SHA-1 hash."),
            Self::Untried(rule) => write!(
                out,
                "it was never tried, because an event before it in the slot failed its auth check: {}.",
                rule.replace(char::is_control, " ")
            ),
            Self::Unexplained => write!(
                out,
                "resolving these branches again gives another answer. An event was redacted since, or the state here \
                 was claimed by another server."
            ),
        }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, key) = &self.slot;
        match &self.holder {
            Some(holder) => writeln!(out, "{kind} {key:?} holds {}", describe(holder))?,
            None => writeln!(out, "{kind} {key:?} is empty.")?,
        }
        match &self.origin {
            Origin::Sent(Some(old)) => writeln!(out, "When it was sent, it replaced {old}.")?,
            Origin::Sent(None) => writeln!(out, "When it was sent, the slot was empty.")?,
            Origin::Claimed(at) => {
                writeln!(out, "Another server gave it as the state before {at}. Earlier history is not here.")?
            }
            Origin::Nowhere => {}
        }
        if self.merges.is_empty() {
            writeln!(out, "No merge set another event against {}.", if self.holder.is_some() { "it" } else { "that" })?;
        }
        for Merge { place, branches, losers } in &self.merges {
            match place {
                Place::Tips => writeln!(out, "\nDecided by the merge of the room's current branches:")?,
                Place::Before(event) => writeln!(out, "\nDecided by the merge before {event}:")?,
            }
            for (tip, held) in branches {
                writeln!(
                    out,
                    "  the branch ending in {tip} had {}",
                    held.as_ref().map_or("nothing", |id| id.as_str())
                )?;
            }
            for (loser, defeat) in losers {
                writeln!(out, "  Lost: {}\n    Rule: {defeat}", describe(loser))?;
            }
        }
        Ok(())
    }
}
