//! Events that local users send.

use std::ops::ControlFlow::{self, Break, Continue};

use ruma::{EventId, OwnedDeviceId, OwnedEventId, OwnedUserId, UserId};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use weft_event::{CREATE, Membership, POWER_LEVELS, Pdu, REDACTION};
use weft_runtime::StoreError;
use weft_store::{Error, Result};

use super::{
    build::Draft,
    record::{event::EventNo, tables::SENT},
    turn::Room,
};

/// What makes a client's request the same as an earlier one.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Sending {
    pub device: OwnedDeviceId,
    /// The part of the path that is neither the room nor the transaction ID.
    pub scope: String,
    pub txn_id: String,
}

/// An event that a turn has sent. One that is queued goes ahead whether or not anyone waits for it.
pub enum Sent {
    Logged(OwnedEventId),
    /// It waits for another server to order it.
    Queued(oneshot::Receiver<Result<OwnedEventId>>),
}

impl Sent {
    /// Waits until the event is in the log. The caller must not hold the room's join lock.
    pub async fn id(self) -> Result<OwnedEventId> {
        match self {
            Self::Logged(id) => Ok(id),
            Self::Queued(outcome) => outcome.await.map_err(|_| StoreError("the server is stopping".to_owned()))?,
        }
    }
}

impl Room<'_> {
    /// Refuses a new join, knock or invite if the room is closed.
    pub(crate) fn check_entry(&self, pdu: &Pdu) -> Result<()> {
        let Some((target, membership)) = pdu.membership() else { return Ok(()) };
        match self.features().require_open(self.txn, self.id) {
            Err(closed) if membership < Membership::Leave && self.membership(target)? != Some(Membership::Join) => {
                Err(closed)
            }
            _ => Ok(()),
        }
    }

    /// Whether `pdu` only seems to be sent. A shadow-banned user can still found a room, join and leave.
    pub(crate) fn is_shadowed(&self, pdu: &Pdu) -> Result<bool> {
        if !self.features().is_shadow_banned(self.txn, &pdu.sender)? || self.data().head()?.is_none() {
            return Ok(false);
        }
        Ok(match pdu.membership().filter(|(target, _)| *target == pdu.sender) {
            Some((_, Membership::Join)) => self.membership(&pdu.sender)? == Some(Membership::Join),
            Some((_, Membership::Leave)) => false,
            _ => true,
        })
    }

    /// For an event for which [`Self::must_queue`] holds.
    pub fn enqueue(&mut self, draft: Draft, sending: Option<Sending>) -> Result<Sent> {
        self.features().enqueue(self, draft, sending)
    }

    /// Whether anyone may still come in.
    pub fn is_open(&self) -> bool {
        self.features().require_open(self.txn, self.id).is_ok()
    }

    pub fn sender_of(&self, event: &EventId) -> Result<Option<OwnedUserId>> {
        Ok(self.data().find(event)?.map(|(_, stored)| stored.sender))
    }

    /// Sends `draft` without asking any policy server, so that those who receive it will.
    pub fn send(&mut self, draft: Draft, sending: Option<Sending>) -> Result<Sent> {
        if self.must_queue(&draft, sending.as_ref())? {
            return self.enqueue(draft, sending);
        }
        self.send_now(draft, sending).map(Sent::Logged)
    }

    pub fn must_queue(&mut self, draft: &Draft, sending: Option<&Sending>) -> Result<bool> {
        Ok(self.head.chartered
            && self.sent_before(&draft.sender, sending)?.is_none()
            && self.features().must_queue(self)?)
    }

    pub fn send_now(&mut self, draft: Draft, sending: Option<Sending>) -> Result<OwnedEventId> {
        match self.prepare(draft, sending.as_ref())? {
            Break(earlier) => Ok(earlier),
            Continue(pdu) => self.conclude(&pdu, sending.as_ref()),
        }
    }

    pub fn sent_before(&self, sender: &UserId, sending: Option<&Sending>) -> Result<Option<OwnedEventId>> {
        let key = sending.map(|sending| ((sender, &sending.device), (&sending.scope, &sending.txn_id)));
        if let Some(key) = key
            && !(weft_store::plants::planted!("txn_id_in_memory") && self.cache.pdus.is_empty())
            && let Some(event) = SENT.of(self.id).get(self.txn, key)?
        {
            return Ok(self.data().unless_expired(event)?.map(|stored| stored.id.clone()));
        }
        Ok(None)
    }

    /// Signs `draft`. A repeated request, or a repeat of the current state that is not sticky, gives the earlier event instead.
    pub fn prepare(&mut self, mut draft: Draft, sending: Option<&Sending>) -> Result<ControlFlow<OwnedEventId, Pdu>> {
        if let Some(earlier) = self.sent_before(&draft.sender, sending)? {
            return Ok(Break(earlier));
        }
        if !self.is_resident() && self.head.joined > 0 {
            return Err(Error::forbidden("You are not in this room."));
        }
        if draft.kind == CREATE {
            return Err(Error::bad_json("A room has only one create event."));
        }
        if draft.kind == REDACTION && draft.state_key.is_none() {
            self.aim_redaction(&mut draft)?;
        }
        let successor = draft.content.get("replacement_room").and_then(|room| room.as_str());
        if draft.kind == "m.room.tombstone" && successor == Some(self.id.as_str()) {
            return Err(Error::bad_json("A room can't be its own replacement."));
        }
        if draft.kind == POWER_LEVELS {
            self.check_creators_are_unranked(&draft)?;
        }
        let is_sticky = draft.sticky_ms.is_some();
        if is_sticky {
            self.check_sticky_share(&draft.sender)?;
        }
        let pdu = self.build(draft)?;
        self.check_relation(&pdu)?;
        if self.is_shadowed(&pdu)? {
            return self.check(&pdu).map(|()| Break(pdu.id));
        }
        if let Some(key) = pdu.state_key.as_ref().filter(|_| !is_sticky)
            && let Some(current) = self.current(&pdu.kind, key)?
            && (&current.sender, current.content.get()) == (&pdu.sender, pdu.content.get())
        {
            self.check(&pdu)?;
            return Ok(Break(current.id.clone()));
        }
        Ok(Continue(pdu))
    }

    pub fn conclude(&mut self, pdu: &Pdu, sending: Option<&Sending>) -> Result<OwnedEventId> {
        let event = self.admit(pdu, sending.map(|sending| (sending.device.clone(), sending.txn_id.clone())))?;
        self.note_sent(&pdu.sender, sending, event);
        Ok(pdu.id.clone())
    }

    pub(crate) fn note_sent(&mut self, sender: &UserId, sending: Option<&Sending>, event: EventNo) {
        if let Some(Sending { device, scope, txn_id }) = sending {
            SENT.of(self.id).put(self.txn, ((sender, device), (scope, txn_id)), &event);
        }
    }

    /// The room's rules forbid this too, but it is a mistake in the content and not a lack of power.
    fn check_creators_are_unranked(&self, draft: &Draft) -> Result<()> {
        let (power, users) = (self.power()?, draft.content.get("users").and_then(|users| users.as_object()));
        let ranked = power.creators.iter().find(|id| users.is_some_and(|users| users.contains_key(id.as_str())));
        match ranked.filter(|_| self.rules.authorization.explicitly_privilege_room_creators) {
            Some(creator) if self.membership(&draft.sender)? == Some(Membership::Join) => {
                Err(Error::bad_json(format!("{creator} created the room, and so can't be given a power level.")))
            }
            _ => Ok(()),
        }
    }

    /// Servers trust each other's redactions of their own users' events, so the check on the user is ours to make.
    fn aim_redaction(&mut self, draft: &mut Draft) -> Result<()> {
        let in_content = draft.content.get("redacts").and_then(|target| target.as_str()?.try_into().ok());
        let id = draft.redacts.take().or(in_content).ok_or_else(|| Error::bad_json("A redaction needs a target."))?;
        if let Some((_, target)) = self.data().find(&id)? {
            if target.kind == CREATE {
                return Err(Error::forbidden("The create event can't be redacted."));
            }
            if target.sender != draft.sender && !self.power()?.allows(&draft.sender, "redact") {
                return Err(Error::forbidden("You may not redact other people's events."));
            }
        } else if self.data().is_foreign(&id)? {
            return Err(Error::invalid_param("That event is in another room."));
        } else if super::expiry::Horizon::of(self.txn, self.id)?.deleted > 0
            && !self.power()?.allows(&draft.sender, "redact")
        {
            return Err(Error::forbidden("That event is no longer here, so only a moderator can redact it."));
        }
        draft.redacts = Some(id);
        Ok(())
    }
}
