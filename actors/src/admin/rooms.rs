//! What admins do inside rooms. It is all done by events, which the room's rules must allow.

use std::collections::BTreeMap;

use ruma::{
    OwnedEventId, OwnedRoomId, OwnedUserId, RoomId, UserId, events::room::redaction::RoomRedactionEventContent,
};
use serde_json::Map;
use weft_event::{JOIN_RULES, Membership, POWER_LEVELS};
use weft_federation::send_event;
use weft_room::{AdminView, Draft, Room, Roster};
use weft_services::{
    directory::alias::Address,
    drafts::{self, SoleUser},
    membership,
};
use weft_store::{
    Error, Result,
    db::{Global, Table},
};

use super::Admin;

/// For each request to redact, the events that could not be redacted, and why.
const REDACTIONS: Table<Global, String, Failures> = Table::new("admin_redactions");

pub type Failures = BTreeMap<OwnedEventId, String>;

fn needs_invite(room: &mut Room<'_>, user: &UserId) -> Result<bool> {
    let rule = room.current(JOIN_RULES, "")?.and_then(|rules| rules.field::<String>("join_rule"));
    Ok(rule.as_deref() != Some("public")
        && !matches!(room.membership(user)?, Some(Membership::Join | Membership::Invite)))
}

impl Admin {
    /// Joins a local user to a room. Where that takes an invite, the admin sends one, and so must be in the room.
    pub async fn join(&self, user: &UserId, Address { room, servers }: Address) -> Result<()> {
        self.account(user)?;
        tracing::info!(admin = %self.user(), %user, %room, "an admin joins a user to a room");
        if Roster(&self.hs.reader()).is_joined(&room, self.user())? {
            self.invite_if_needed(self.user(), user, &room).await?;
        }
        membership::join(&self.hs, user, &room, servers, Map::new()).await
    }

    async fn invite_if_needed(&self, sender: &UserId, user: &UserId, room: &RoomId) -> Result<()> {
        let (invite, user) =
            (membership::draft(&self.hs, sender, user, Membership::Invite, Map::new())?, user.to_owned());
        if self.hs.room(room, move |room| needs_invite(room, &user)).await? {
            membership::invite(&self.hs, room, invite).await?;
        }
        Ok(())
    }

    /// Has the most powerful local member raise `user` to their own level, and invite them if the room needs that.
    pub async fn make_room_admin(&self, room: &RoomId, user: OwnedUserId) -> Result<()> {
        AdminView::open(self, room)?;
        tracing::info!(admin = %self.user(), %user, %room, "an admin makes a user a room's admin");
        let (here, target) = (self.hs.name().to_owned(), user.clone());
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
            }
            Ok((sponsor, sent))
        });
        let (sponsor, sent) = turn.await?;
        if let Some(sent) = sent {
            sent.id().await?;
        }
        self.invite_if_needed(&sponsor, &user, room).await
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
            let find = |room: OwnedRoomId| Ok((AdminView::open(&this, &room)?.sent_by(&sender, limit)?, room));
            rooms.into_iter().map(find).collect::<Result<Vec<_>>>()
        });
        let able = self.account(&user).is_ok_and(|account| !account.deactivated && !account.shadow_banned);
        let mut content = RoomRedactionEventContent::new_v1();
        content.reason = reason;
        let mut failures = Failures::new();
        for (events, room) in found.await.ok_or_else(|| Error::invariant("a search for events panicked"))?? {
            let sender = if able && Roster(&self.hs.reader()).is_joined(&room, &user)? { &*user } else { self.user() };
            for event in events {
                let draft = Draft { redacts: Some(event.clone()), ..drafts::message(sender, content.clone())? };
                match send_event(&self.hs, &room, draft, None).await {
                    Err(refusal @ Error::Refused(_)) => drop(failures.insert(event, refusal.to_string())),
                    outcome => drop(outcome?),
                }
            }
        }
        let id = self.hs.rt.entropy.token(16);
        let stored = self.hs.db.write(|txn| {
            REDACTIONS.of(&Global).put(txn, &id, &failures);
            Ok(())
        });
        stored.await.map(|()| id)
    }

    pub fn redaction_failures(&self, id: &str) -> Result<Failures> {
        REDACTIONS
            .of(&Global)
            .get(&self.hs.reader(), id)?
            .ok_or_else(|| Error::not_found("There is no such redaction."))
    }
}

weft_store::catalog!(REDACTIONS);
