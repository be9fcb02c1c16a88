//! The checks on receipt of a PDU that follow its signatures and hashes.

use ruma::{OwnedDeviceId, OwnedEventId};
use weft_event::{Membership, Pdu, rules::Ruling};
use weft_store::{Error, Result};

use super::{
    expiry::Horizon,
    incomplete::is_vital,
    merge::Tip,
    record::{
        event::{EventNo, Fate, States, StoredEvent},
        state::{Entry, StateId},
        tables::{CREATE_EVENT, Extremity},
    },
    turn::Room,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Receipt {
    Known,
    Accepted,
    /// Allowed where it stands in the DAG, but not by the current state.
    SoftFailed(String),
    Rejected(String),
    /// Nothing was stored: the state after these parents is not known.
    MissingParents(Vec<OwnedEventId>),
    /// Nothing was stored: these auth events are not known.
    MissingAuth(Vec<OwnedEventId>),
    /// Nothing was stored: all that it lacks is the signature of the room's policy server.
    Unendorsed,
}

impl Receipt {
    pub fn is_final(&self) -> bool {
        !matches!(self, Self::MissingParents(_) | Self::MissingAuth(_) | Self::Unendorsed)
    }
}

/// An event's place in the DAG.
pub struct Placement {
    pub auth: Vec<EventNo>,
    pub before: StateId,
    /// Whether `before` is a claimed state.
    pub claimed: bool,
}

impl Room<'_> {
    /// Takes in an event from federation. Whatever the checks say of it is stored with it.
    pub fn receive(&mut self, pdu: &Pdu) -> Result<Receipt> {
        let judged = self.judge(pdu)?;
        self.settle(pdu, judged)
    }

    /// As [`Self::receive`], except that an event which the room's policy server has not signed is handed back.
    pub fn offer(&mut self, pdu: &Pdu) -> Result<Receipt> {
        self.receive_policed(pdu, Receipt::Unendorsed)
    }

    /// As [`Self::offer`], once the policy server has been asked.
    pub fn offer_finally(&mut self, pdu: &Pdu) -> Result<Receipt> {
        self.receive_policed(pdu, Receipt::SoftFailed("the room's policy server has not signed it".to_owned()))
    }

    fn receive_policed(&mut self, pdu: &Pdu, if_unsigned: Receipt) -> Result<Receipt> {
        let (mut receipt, placement) = self.judge(pdu)?;
        // A soft failure is for good, so it must not come from a current state that is about to change.
        // A rejection is not, but what follows the event would meanwhile be shown without it.
        let is_premature = match receipt {
            Receipt::SoftFailed(_) => true,
            Receipt::Rejected(_) => {
                // What its own auth events forbid stays rejected, and a stranger must not fill the queue with it.
                let matters = self.is_waiting(&pdu.id)?
                    || is_vital(&pdu.kind, pdu.state_key.as_deref())
                        && matches!(self.cited_auth(pdu)?, Ok((_, Ok(()))));
                placement.is_some() && matters && !self.data().is_passed_over(&pdu.id)?
            }
            _ => false,
        };
        if is_premature && self.is_catching_up()? {
            return self.put_off(pdu, placement).map(|()| receipt);
        }
        if receipt == Receipt::Accepted && self.data().unmet_policy(self.head.mark.state, &self.rules, pdu)?.is_some() {
            receipt = if_unsigned;
        }
        let placement = placement.filter(|_| receipt.is_final());
        self.settle(pdu, (receipt, placement))
    }

    fn settle(&mut self, pdu: &Pdu, (receipt, placement): (Receipt, Option<Placement>)) -> Result<Receipt> {
        if !matches!(receipt, Receipt::Accepted | Receipt::Known) {
            tracing::debug!(room = %self.id, event = %pdu.id, kind = pdu.kind, ?receipt, "not appended");
        }
        let Some(placement) = placement else { return Ok(receipt) };
        match receipt {
            Receipt::Accepted if self.is_old_sticky(pdu)? => {
                let (_, stored) = self.place(pdu, placement, Fate::Outlier)?;
                self.stick(&stored, self.now_ms)?;
            }
            Receipt::Accepted => {
                let own = self.head.chartered && self.is_local(&pdu.sender);
                let txn = if own { self.features().sent_with(self, pdu)? } else { None };
                let stray = !self.is_local(&pdu.sender) && self.may_lie_in_gap(pdu)?;
                self.append_as(pdu, placement, txn, stray)?;
            }
            Receipt::SoftFailed(_) => {
                let (event, stored) = self.place(pdu, placement, Fate::SoftFailed)?;
                self.hold_sticky(event, &stored)?;
            }
            // A rejected create event can't be stored, since it would become the room's first.
            _ if self.head.next == CREATE_EVENT => {}
            _ => drop(self.place(pdu, placement, Fate::Rejected)?),
        }
        Ok(receipt)
    }

    /// Accepts an event that this server answers for and sends it to the others, or refuses it and stores nothing.
    pub fn admit(&mut self, pdu: &Pdu, txn: Option<(OwnedDeviceId, String)>) -> Result<EventNo> {
        let Some(placement) = self.place_if_new(pdu)? else {
            return self.data().number(&pdu.id)?.ok_or_else(|| Error::invariant("a known event has no number"));
        };
        let send = self.plan_sending(pdu)?;
        let event = self.append(pdu, placement, txn)?;
        send(self, event)?;
        Ok(event)
    }

    /// Refuses an event that [`Self::admit`] would refuse.
    pub fn check(&mut self, pdu: &Pdu) -> Result<()> {
        self.place_if_new(pdu).map(drop)
    }

    /// `None` for an event that was accepted before.
    fn place_if_new(&mut self, pdu: &Pdu) -> Result<Option<Placement>> {
        self.check_entry(pdu)?;
        let logged = |room: &Self| -> Result<bool> {
            Ok(room.data().find(&pdu.id)?.is_some_and(|(_, stored)| matches!(stored.fate, Fate::Logged(_))))
        };
        match self.judge(pdu)? {
            (Receipt::Accepted, placement) => Ok(placement),
            (Receipt::Known, _) if logged(self)? => Ok(None),
            (Receipt::Rejected(rule) | Receipt::SoftFailed(rule), _) => {
                Err(Error::forbidden(format!("The room's rules forbid this event: {rule}.")))
            }
            _ => Err(Error::forbidden("The event does not follow from this room's history.")),
        }
    }

    fn judge(&mut self, pdu: &Pdu) -> Result<(Receipt, Option<Placement>)> {
        if pdu.room != self.id {
            return Ok((Receipt::Rejected("it belongs to another room".to_owned()), None));
        }
        if self.is_id_taken(pdu)? {
            return Ok((Receipt::Rejected("another event has its ID".to_owned()), None));
        }
        // Only backfill gives the create event its place. Here it would be refused as a second one.
        if self
            .find_and_refill(pdu)?
            .is_some_and(|(event, stored)| stored.fate != Fate::Outlier || event == CREATE_EVENT)
        {
            return Ok((Receipt::Known, None));
        }
        let (mut states, mut missing, mut foreign) = (Vec::new(), Vec::new(), 0);
        for parent in &pdu.prev_events {
            match self.state_after(parent)? {
                Some(state) => states.push(state),
                None => {
                    foreign += usize::from(self.data().is_foreign(parent)?);
                    missing.push(parent.clone());
                }
            }
        }
        if missing.len() > foreign || foreign > 0 && states.is_empty() {
            // A message that has expired is not worth its history.
            let is_gone = pdu.state_key.is_none() && Horizon::of(self.txn, self.id)?.covers(pdu);
            return Ok((if is_gone { Receipt::Known } else { Receipt::MissingParents(missing) }, None));
        }
        let (auth, ruling) = match self.cited_auth(pdu)? {
            Ok(cited_auth) => cited_auth,
            Err(missing) => return Ok((Receipt::MissingAuth(missing), None)),
        };
        let (before, current) = (self.merge_parents(pdu, states)?, self.head.mark.state);
        let receipt = if let Err(rule) = ruling {
            Receipt::Rejected(rule)
        } else if foreign > 0 {
            Receipt::Rejected("it follows an event of another room".to_owned())
        } else if !weft_store::plants::planted!("state_before_unchecked")
            && let Err(rule) = self.check_provisionally(pdu, before, &auth)?
        {
            Receipt::Rejected(rule)
        } else if before != current
            && !weft_store::plants::planted!("soft_failure_skipped")
            && let Err(rule) = self.check_provisionally(pdu, current, &auth)?
            && !self.is_allowed_across_gap(pdu, &auth)?
            && !self.was_allowed_in_its_turn(pdu, &auth)?
        {
            Receipt::SoftFailed(rule)
        } else if self.awaits_ban(pdu)? {
            Receipt::SoftFailed("its sender is banned, by an event that can't be verified yet".to_owned())
        } else {
            Receipt::Accepted
        };
        Ok((receipt, Some(Placement { auth, before, claimed: false })))
    }

    /// The current state knows nothing of a gap, in which the sender may have joined. So an event that follows one is held
    /// against the merge of the two states, as in Synapse. A ban or a demotion on either side outlasts that merge.
    fn is_allowed_across_gap(&mut self, pdu: &Pdu, auth: &[EventNo]) -> Result<bool> {
        let mut tips = Vec::new();
        for parent in &pdu.prev_events {
            if let Some((event, stored)) = self.data().find(parent)?.filter(|(_, stored)| stored.fate == Fate::Outlier)
            {
                tips.extend(
                    stored.states.filter(|states| states.claimed).map(|states| Tip { event, state: states.after }),
                );
            }
        }
        if tips.is_empty() {
            return Ok(false);
        }
        tips.extend(self.head.extremities.iter().map(Extremity::tip));
        let merged = self.merge_or_defer(&pdu.id, tips)?;
        Ok(self.check_provisionally(pdu, merged, auth)?.is_ok())
    }

    pub(crate) fn check_provisionally(&mut self, pdu: &Pdu, state: StateId, auth: &[EventNo]) -> Result<Ruling> {
        // To leave again lets nobody in, and the kick that it repeats may not stand once the members are in.
        if self.lacks.partial
            && pdu.membership() == Some((&pdu.sender, Membership::Leave))
            && self.data().membership(state, pdu.sender.as_str())? == Some(Membership::Leave)
        {
            return Ok(Ok(()));
        }
        let state = if self.lacks.partial { self.with_cited_members(state, auth)? } else { state };
        self.check_again(pdu, state, Some(auth))
    }

    pub(crate) fn state_after(&mut self, id: &OwnedEventId) -> Result<Option<Tip>> {
        if let Some(extremity) = self.head.extremities.iter().find(|extremity| extremity.id == *id) {
            return Ok(Some(extremity.tip()));
        }
        self.recorded_state_after(id)
    }

    /// Stores an event with the states around it. An outlier keeps its number, and stays redacted if it was.
    pub(crate) fn place(&mut self, pdu: &Pdu, placement: Placement, fate: Fate) -> Result<(EventNo, StoredEvent)> {
        let Placement { auth, before, claimed } = placement;
        let (event, mut stored) = match self.data().find(&pdu.id)? {
            // States may name this outlier already, and no state names a rejected event.
            Some(known) if fate == Fate::Rejected => known,
            Some((event, mut stored)) => {
                stored.fate = fate;
                (event, stored)
            }
            None => (self.enrol(pdu)?, StoredEvent::new(pdu, auth, fate)),
        };
        let (old, claim) = (stored.states, self.standing_claim(&stored)?);
        let (before, claimed) = claim.map_or((before, claimed), |claim| (claim, true));
        // The state that has rejected it is not the one that it keeps.
        let counts = fate != Fate::Rejected || claim.is_some() && old.is_some_and(|old| old.after != old.before);
        let new = self.set_states(event, &mut stored, pdu, (before, claimed), counts)?;
        self.note_placed(pdu, old, new)?;
        self.apply_early_redactions(&mut stored)?;
        if pdu.redacts.is_none() {
            self.screen(event, &mut stored, pdu)?;
        }
        self.save(event, &stored);
        Ok((event, stored))
    }

    /// Sets the states around an event. It fills its slot only if it `counts`.
    pub(crate) fn set_states(
        &mut self,
        event: EventNo,
        stored: &mut StoredEvent,
        pdu: &Pdu,
        (before, claimed): (StateId, bool),
        counts: bool,
    ) -> Result<States> {
        let mut after = before;
        if let Some(key) = pdu.state_key.as_ref().filter(|_| counts) {
            stored.replaces = self.data().lookup(before, &pdu.kind, key)?.map(|entry| entry.event);
            after = self.update(before, [((pdu.kind.clone(), key.clone()), Some(Entry::of(event, pdu)))])?;
        }
        Ok(*stored.states.insert(States { before, after, claimed }))
    }
}
