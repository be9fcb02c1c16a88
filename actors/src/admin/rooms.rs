//! What admins do inside rooms. It is all done by events, which the room's rules must allow.

use std::collections::BTreeMap;

use ruma::{
    OwnedEventId, OwnedRoomId, OwnedServerName, OwnedUserId, RoomId, UserId,
    events::room::redaction::RoomRedactionEventContent,
};
use serde_json::Map;
use weft_accounts::user::account;
use weft_event::{JOIN_RULES, Membership, POWER_LEVELS};
use weft_federation::send_event;
use weft_room::{AdminView, Draft, NO_DEVICE, Room, Roster, Sending, standing};
use weft_services::{
    directory::alias::{self, Address},
    drafts::{self, SoleUser},
    membership,
};
use weft_store::{
    Error, Result,
    config::RoomAddress,
    db::{Global, Table},
    duty::{Duty, Redaction, Ticket},
};

use super::Admin;
use crate::Hs;

/// For each request to redact, the events that could not be redacted, and why.
const REDACTIONS: Table<Global, String, Failures> = Table::new("admin_redactions");

pub type Failures = BTreeMap<OwnedEventId, String>;

fn needs_invite(room: &mut Room<'_>, user: &UserId) -> Result<bool> {
    let rule = room.current(JOIN_RULES, "")?.and_then(|rules| rules.field::<String>("join_rule"));
    Ok(rule.as_deref() != Some("public")
        && !matches!(room.membership(user)?, Some(Membership::Join | Membership::Invite)))
}

pub(crate) async fn invite_if_needed(hs: &Hs, sender: &UserId, user: &UserId, room: &RoomId) -> Result<()> {
    let (invite, user) = (membership::draft(hs, sender, user, Membership::Invite, Map::new())?, user.to_owned());
    if hs.room(room, move |room| needs_invite(room, &user)).await? {
        membership::invite(hs, room, invite).await?;
    }
    Ok(())
}

/// Finishes an admin's join that was cut short after its invite.
pub(crate) async fn resume_join(hs: &Hs, user: &UserId, room: &RoomId, via: Vec<OwnedServerName>) -> Result<()> {
    let invitee = user.to_owned();
    if hs.room(room, move |room| room.membership(&invitee)).await? == Some(Membership::Invite) {
        membership::join(hs, user, room, via, Map::new()).await?;
    }
    Ok(())
}

/// Joins a new account to one of the config's rooms, unless it has been there. Where that takes an invite, the most
/// powerful local member sends one.
async fn join_first_room(hs: &Hs, user: &UserId, wanted: RoomAddress) -> Result<()> {
    let Address { room, servers } = alias::locate(hs, wanted.name, wanted.via).await?;
    if standing(&hs.reader(), user, &room)?.is_some_and(|standing| standing.value.membership != Membership::Invite) {
        return Ok(());
    }
    if Roster(&hs.reader()).has_member_on(&room, hs.name())? {
        let (here, invitee) = (hs.name().to_owned(), user.to_owned());
        let sponsor = hs.room(&room, move |room| {
            let members =
                if needs_invite(room, &invitee)? { Roster(room.txn).members_on(room.id, &here)? } else { Vec::new() };
            let power = room.power()?;
            Ok(members.into_iter().max_by_key(|member| power.of(member)))
        });
        if let Some(sponsor) = sponsor.await? {
            invite_if_needed(hs, &sponsor, user, &room).await?;
        }
    }
    membership::join(hs, user, &room, servers, Map::new()).await
}

pub(crate) async fn join_first_rooms(hs: &Hs, user: &UserId) -> Result<()> {
    let mut outcomes = Vec::new();
    for room in &hs.config.registration.auto_join {
        let joined = join_first_room(hs, user, room.clone()).await;
        outcomes.push(
            joined.inspect_err(|error| tracing::warn!(%user, room = %room.name, %error, "can't join a newcomer")),
        );
    }
    weft_store::duty::all_of(outcomes)
}

/// Each redaction has its target as its transaction ID, so a second run sends only those that the first did not.
pub(crate) async fn redact_all(hs: &Hs, ticket: &Ticket, redaction: Redaction) -> Result<()> {
    let Redaction { id, admin, user, reason, events } = redaction;
    let able = account(&hs.reader(), &user)?.is_some_and(|account| !account.deactivated && !account.shadow_banned);
    let mut content = RoomRedactionEventContent::new_v1();
    content.reason = reason;
    let mut failures = Failures::new();
    for (room, events) in events {
        let sender = if able && Roster(&hs.reader()).is_joined(&room, &user)? { &user } else { &admin };
        for event in events {
            let draft = Draft { redacts: Some(event.clone()), ..drafts::message(sender, content.clone())? };
            let sending =
                Sending { device: NO_DEVICE.to_string().into(), scope: id.clone(), txn_id: event.to_string() };
            match send_event(hs, &room, draft, Some(sending)).await {
                Err(error @ (Error::Refused(_) | Error::Peer(_))) if !weft_store::duty::is_setback(&error) => {
                    failures.insert(event, error.to_string());
                }
                outcome => drop(outcome?),
            }
        }
    }
    let stored = hs.db.write(|txn| {
        REDACTIONS.of(&Global).put(txn, &id, &failures);
        ticket.settle(txn);
        Ok(())
    });
    stored.await
}

impl Admin {
    /// Joins a local user to a room. Where that takes an invite, the admin sends one, and so must be in the room.
    pub async fn join(&self, user: &UserId, Address { room, servers }: Address) -> Result<()> {
        self.account(user)?;
        tracing::info!(admin = %self.user(), %user, %room, "an admin joins a user to a room");
        if !Roster(&self.hs.reader()).is_joined(&room, self.user())? {
            return membership::join(&self.hs, user, &room, servers, Map::new()).await;
        }
        let duty = Duty::Accept { user: user.to_owned(), room: room.clone(), via: servers.clone() };
        let ticket = Ticket::stored(&self.hs, duty).await?;
        let joined = async {
            invite_if_needed(&self.hs, self.user(), user, &room).await?;
            membership::join(&self.hs, user, &room, servers, Map::new()).await
        };
        ticket.finish(&self.hs, joined.await).await
    }

    /// Has the most powerful local member raise `user` to their own level, and invite them if the room needs that.
    pub async fn make_room_admin(&self, room: &RoomId, user: OwnedUserId) -> Result<()> {
        AdminView::open(self, room)?;
        tracing::info!(admin = %self.user(), %user, %room, "an admin makes a user a room's admin");
        let ticket = Ticket::new(&self.hs).await;
        let (here, target, held) = (self.hs.name().to_owned(), user.clone(), ticket.clone());
        let turn = self.hs.room(room, move |room| {
            let (power, members) = (room.power()?, Roster(room.txn).members_on(room.id, &here)?);
            let sponsor = members.into_iter().max_by_key(|member| power.of(member));
            let sponsor = sponsor.filter(|sponsor| power.allows_state(sponsor, POWER_LEVELS));
            let sponsor = sponsor.ok_or_else(|| Error::invalid_param("No local member may set power levels there."))?;
            // A creator's power is not a number that can be granted.
            let level = Some(power.of(&sponsor)).filter(|level| *level < i64::MAX).unwrap_or(100);
            let mut sent = None;
            if power.of(&target) < level {
                let mut levels = power.levels;
                if levels.is_null() {
                    levels = serde_json::to_value(SoleUser::new(&sponsor, level)).map_err(Error::invariant)?;
                }
                if !levels["users"].is_object() {
                    levels["users"] = Map::new().into();
                }
                levels["users"][target.as_str()] = level.into();
                sent = Some(room.send(Draft::new(&sponsor, POWER_LEVELS, Some(""), levels)?, None)?);
                held.owe(room.txn, Duty::Invite { sender: sponsor.clone(), user: target, room: room.id.to_owned() });
            }
            Ok((sponsor, sent))
        });
        let (sponsor, sent) = turn.await?;
        let invited = async {
            if let Some(sent) = sent {
                sent.id().await?;
            }
            invite_if_needed(&self.hs, &sponsor, &user, room).await
        };
        ticket.finish(&self.hs, invited.await).await
    }

    /// Redacts the last `limit` events of `user` in each of `rooms`, or else in all rooms. Gives the ID of the outcome.
    pub async fn redact(
        &self,
        user: OwnedUserId,
        mut rooms: Vec<OwnedRoomId>,
        reason: Option<String>,
        limit: usize,
    ) -> Result<String> {
        tracing::info!(admin = %self.user(), %user, "an admin redacts a user's events");
        if rooms.is_empty() {
            rooms = AdminView::room_ids(self)?;
        }
        let (this, sender) = (self.clone(), user.clone());
        let found = self.hs.rt.tasks.blocking(move || {
            let find = |room: OwnedRoomId| Ok((room.clone(), AdminView::open(&this, &room)?.sent_by(&sender, limit)?));
            rooms.into_iter().map(find).collect::<Result<Vec<_>>>()
        });
        let mut events = found.await.ok_or_else(|| Error::invariant("a search for events panicked"))??;
        events.retain(|(_, events)| !events.is_empty());
        let id = self.hs.rt.entropy.token(16);
        let redaction = Redaction { id: id.clone(), admin: self.user().to_owned(), user, reason, events };
        let ticket = Ticket::stored(&self.hs, Duty::Redact(redaction.clone())).await?;
        redact_all(&self.hs, &ticket, redaction).await.map(|()| id)
    }

    pub fn redaction_failures(&self, id: &str) -> Result<Failures> {
        REDACTIONS
            .of(&Global)
            .get(&self.hs.reader(), id)?
            .ok_or_else(|| Error::not_found("There is no such redaction."))
    }
}

weft_store::catalog!(REDACTIONS);
