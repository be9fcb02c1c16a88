//! Events that local users send.

use std::ops::ControlFlow::{self, Break, Continue};

use ruma::{OwnedDeviceId, OwnedEventId, RoomId, UserId};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use weft_runtime::StoreError;

use super::{CREATE, Draft, EventNo, POWER_LEVELS, Pdu, REDACTION, Room, tables::SENT};
use crate::{Error, Hs, Result, federation::endorse, hub};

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
    /// It waits for the room's hub.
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

pub async fn send_event(hs: &Hs, room: &RoomId, draft: Draft, sending: Option<Sending>) -> Result<OwnedEventId> {
    send_decided(hs, room, sending, |_| Ok(draft)).await?.id().await
}

/// Sends what `decide` drafts, in the same turn unless the room has a policy server to ask in between.
pub(crate) async fn send_decided(
    hs: &Hs,
    room: &RoomId,
    sending: Option<Sending>,
    decide: impl FnOnce(&mut Room<'_>) -> Result<Draft> + Send + 'static,
) -> Result<Sent> {
    let turn = hs.room(room, move |room| {
        let draft = decide(room)?;
        if room.waits_for_hub(&draft, sending.as_ref())? {
            return hub::enqueue(room, draft, sending).map(Break);
        }
        Ok(match room.prepare(draft, sending.as_ref())? {
            Break(earlier) => Break(Sent::Logged(earlier)),
            Continue(pdu) => match room.policy_to_ask(&pdu)? {
                Some(policy) => Continue((policy, pdu, sending)),
                None => Break(Sent::Logged(room.conclude(&pdu, sending.as_ref())?)),
            },
        })
    });
    let (policy, pdu, sending) = match turn.await? {
        Break(sent) => return Ok(sent),
        Continue(unsigned) => unsigned,
    };
    let pdu = endorse(hs, &policy, &pdu).await?;
    let turn = hs.room_patiently(room, move |room| match room.sent_before(&pdu.sender, sending.as_ref())? {
        Some(earlier) => Ok(earlier),
        None => room.conclude(&pdu, sending.as_ref()),
    });
    turn.await.map(Sent::Logged)
}

impl Room<'_> {
    /// Sends `draft` without asking any policy server, so that those who receive it will.
    pub fn send(&mut self, draft: Draft, sending: Option<Sending>) -> Result<Sent> {
        if self.waits_for_hub(&draft, sending.as_ref())? {
            return hub::enqueue(self, draft, sending);
        }
        self.send_now(draft, sending).map(Sent::Logged)
    }

    fn waits_for_hub(&mut self, draft: &Draft, sending: Option<&Sending>) -> Result<bool> {
        Ok(self.head.chartered && self.sent_before(&draft.sender, sending)?.is_none() && hub::must_queue(self)?)
    }

    pub(crate) fn send_now(&mut self, draft: Draft, sending: Option<Sending>) -> Result<OwnedEventId> {
        match self.prepare(draft, sending.as_ref())? {
            Break(earlier) => Ok(earlier),
            Continue(pdu) => self.conclude(&pdu, sending.as_ref()),
        }
    }

    fn sent_before(&self, sender: &UserId, sending: Option<&Sending>) -> Result<Option<OwnedEventId>> {
        let key = sending.map(|sending| ((sender, &sending.device), (&sending.scope, &sending.txn_id)));
        if let Some(key) = key
            && !(crate::plants::planted!("txn_id_in_memory") && self.cache.pdus.is_empty())
            && let Some(event) = SENT.of(self.id).get(self.txn, key)?
        {
            return Ok(Some(self.data().event(event)?.id));
        }
        Ok(None)
    }

    /// Signs `draft`. A repeated request, or a repeat of the current state, gives the earlier event instead.
    pub(crate) fn prepare(
        &mut self,
        mut draft: Draft,
        sending: Option<&Sending>,
    ) -> Result<ControlFlow<OwnedEventId, Pdu>> {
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
        if draft.kind == POWER_LEVELS {
            self.check_creators_are_unranked(&draft)?;
        }
        let pdu = self.build(draft)?;
        self.check_relation(&pdu)?;
        if self.is_shadowed(&pdu)? {
            return self.check(&pdu).map(|()| Break(pdu.id));
        }
        if let Some(key) = &pdu.state_key
            && let Some(current) = self.current(&pdu.kind, key)?
            && (&current.sender, current.content.get()) == (&pdu.sender, pdu.content.get())
        {
            self.check(&pdu)?;
            return Ok(Break(current.id.clone()));
        }
        Ok(Continue(pdu))
    }

    fn conclude(&mut self, pdu: &Pdu, sending: Option<&Sending>) -> Result<OwnedEventId> {
        let event = self.admit(pdu, sending.map(|sending| (sending.device.clone(), sending.txn_id.clone())))?;
        self.note_sent(&pdu.sender, sending, event);
        Ok(pdu.id.clone())
    }

    pub(super) fn note_sent(&mut self, sender: &UserId, sending: Option<&Sending>, event: EventNo) {
        if let Some(Sending { device, scope, txn_id }) = sending {
            SENT.of(self.id).put(self.txn, ((sender, device), (scope, txn_id)), &event);
        }
    }

    /// The room's rules forbid this too, but it is a mistake in the content and not a lack of power.
    fn check_creators_are_unranked(&self, draft: &Draft) -> Result<()> {
        let (power, users) = (self.power()?, draft.content.get("users").and_then(|users| users.as_object()));
        let ranked = power.creators.iter().find(|id| users.is_some_and(|users| users.contains_key(id.as_str())));
        match ranked.filter(|_| self.rules.authorization.explicitly_privilege_room_creators) {
            Some(creator) if self.membership(&draft.sender)? == Some(super::Membership::Join) => {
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
        }
        draft.redacts = Some(id);
        Ok(())
    }
}
