//! Upgrading a room: a successor with the same settings, and a tombstone that points to it.
//!
//! The successor's first batch stores the rest as a duty.

use std::{collections::BTreeMap, sync::Arc};

use ruma::{
    EventId, OwnedEventId, OwnedRoomId, OwnedUserId, RoomId, RoomVersionId, UserId,
    events::{
        StateEventType,
        room::{
            guest_access::{GuestAccess, RoomGuestAccessEventContent},
            member::{MembershipState, RoomMemberEventContent},
            tombstone::RoomTombstoneEventContent,
        },
    },
    room_version_rules::RoomVersionRules,
};
use serde::Serialize;
use serde_json::{Map, Value};
use weft_accounts::account_data::inherit;
use weft_event::{CANONICAL_ALIAS, CREATE, MEMBER, Membership, POWER_LEVELS};
use weft_room::{Draft, Power, Room, Sent, level};
use weft_store::{
    Error, Result,
    duty::{Duty, Ticket},
    version,
};

use crate::{
    ServiceLayer,
    create::create_with_events,
    drafts::{self, SoleUser},
    membership,
    succession::{TOMBSTONE, redirect},
};

const COPIED: [StateEventType; 14] = [
    StateEventType::PolicyRuleRoom,
    StateEventType::PolicyRuleServer,
    StateEventType::PolicyRuleUser,
    StateEventType::RoomAvatar,
    StateEventType::RoomCanonicalAlias,
    StateEventType::RoomEncryption,
    StateEventType::RoomGuestAccess,
    StateEventType::RoomHistoryVisibility,
    StateEventType::RoomJoinRules,
    StateEventType::RoomName,
    StateEventType::RoomServerAcl,
    StateEventType::RoomTopic,
    StateEventType::SpaceChild,
    StateEventType::SpaceParent,
];

/// The content of the successor's create event. ruma's type would drop an `m.federate` that is true.
#[derive(Serialize)]
struct Create<'a> {
    room_version: &'a RoomVersionId,
    predecessor: Predecessor<'a>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    room_type: Option<&'a str>,
    #[serde(rename = "m.federate", skip_serializing_if = "Option::is_none")]
    federate: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    creator: Option<&'a UserId>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    additional_creators: &'a [OwnedUserId],
}

#[derive(Serialize)]
struct Predecessor<'a> {
    room_id: &'a RoomId,
    #[serde(skip_serializing_if = "Option::is_none")]
    event_id: Option<&'a EventId>,
}

/// What the successor takes from the old room.
struct Inheritance {
    create: Value,
    power: Power,
    creators_were_supreme: bool,
    /// The old room's settings, followed by its bans.
    state: Vec<Draft>,
    last_event: Option<OwnedEventId>,
    tombstone: Option<OwnedEventId>,
}

pub async fn upgrade(
    hs: &Arc<ServiceLayer>,
    user: &UserId,
    old: &RoomId,
    version: RoomVersionId,
    mut creators: Vec<OwnedUserId>,
) -> Result<OwnedRoomId> {
    let (rules, sender) = (version::rules(&version)?, user.to_owned());
    if weft_room::OwnView::open(hs, old)?.is_none() {
        return Err(Error::not_found("This server does not know that room."));
    }
    // The successor inherits the bans, so the upgrade waits until a partial state has all of its members.
    if weft_room::Roster(&hs.reader()).is_joined(old, user)? {
        weft_room::await_members(hs, old).await?;
    }
    let inheritance = hs.room(old, move |room| inheritance(room, &sender)).await?;
    let event_id = inheritance.last_event.as_deref().filter(|_| !rules.authorization.room_create_event_id_as_room_id);
    let create = Create {
        room_version: &version,
        predecessor: Predecessor { room_id: old, event_id },
        room_type: inheritance.create["type"].as_str(),
        federate: inheritance.create.get("m.federate").map(|flag| *flag == true),
        creator: (!rules.authorization.use_room_create_sender).then_some(user),
        additional_creators: if rules.authorization.additional_room_creators { &creators } else { &[] },
    };
    let create = Draft::new(user, CREATE, Some(""), create)?;
    creators.push(user.to_owned());
    let levels = Draft::new(user, POWER_LEVELS, Some(""), inheritance.levels(&creators, &rules))?;
    let join = membership::draft(hs, user, user, Membership::Join, Map::new())?;

    let mut state = inheritance.state;
    state.retain(|draft| {
        draft.kind != MEMBER || creators.iter().all(|id| draft.state_key.as_deref() != Some(id.as_str()))
    });
    let drafts = [vec![join.clone(), levels.clone()], state.clone()].concat();
    let ticket = Ticket::new(hs).await;
    let (held, sender, replaced, tombstone) = (ticket.clone(), user.to_owned(), old.to_owned(), inheritance.tombstone);
    let along = move |room: &mut Room<'_>| {
        let (user, old, tombstone) = (sender.clone(), replaced.clone(), tombstone.clone());
        held.owe(room.txn, Duty::Replace { user, old, new: room.id.to_owned(), tombstone });
        Ok(())
    };
    let new = match create_with_events(hs, create.clone(), version.clone(), None, drafts, along.clone()).await {
        // Someone who may upgrade a room need not be allowed to set all of its state, so they hold full power meanwhile.
        Err(Error::Refused(_)) if !rules.authorization.explicitly_privilege_room_creators => {
            let interim = Draft::new(user, POWER_LEVELS, Some(""), SoleUser::new(user, ruma::Int::MAX.into()))?;
            let drafts = [vec![join, interim], state, vec![levels]].concat();
            create_with_events(hs, create, version, None, drafts, along).await?
        }
        outcome => outcome?,
    };
    ticket.finish(hs, replace(hs, user, old, &new).await).await?;
    inherit(hs, user, &new).await?;
    Ok(new)
}

async fn replace(hs: &ServiceLayer, user: &UserId, old: &RoomId, new: &RoomId) -> Result<()> {
    let tombstone = RoomTombstoneEventContent::new("This room has been replaced".to_owned(), new.to_owned());
    let tombstone = drafts::state(user, tombstone)?;
    hs.room(old, move |room| close(room, tombstone)).await?.id().await?;
    redirect(hs, old, new).await
}

/// Finishes an upgrade that was cut short, unless a later one has replaced the room. `before` was its tombstone.
pub async fn resume(
    hs: &ServiceLayer,
    user: &UserId,
    old: &RoomId,
    new: &RoomId,
    before: Option<OwnedEventId>,
) -> Result<()> {
    let current = hs.room(old, |room| room.current(TOMBSTONE, "")).await?;
    if current.as_ref().map(|pdu| &pdu.id) == before.as_ref() {
        replace(hs, user, old, new).await
    } else if current.and_then(|pdu| pdu.field::<OwnedRoomId>("replacement_room")).is_some_and(|named| named == new) {
        redirect(hs, old, new).await
    } else {
        Ok(())
    }
}

impl Inheritance {
    /// The old power levels, in the form that `rules` want.
    fn levels(&self, creators: &[OwnedUserId], rules: &RoomVersionRules) -> Value {
        let old = &self.power.levels;
        let numbers = |key: &str| -> BTreeMap<String, i64> {
            let entries = old[key].as_object().into_iter().flatten();
            entries.filter_map(|(name, value)| Some((name.clone(), level(value)?))).collect()
        };
        let mut new = if old.is_object() { old.clone() } else { Map::new().into() };
        let (mut users, mut events) = (numbers("users"), numbers("events"));
        users.retain(|user, _| <&UserId>::try_from(user.as_str()).is_ok());
        if rules.authorization.explicitly_privilege_room_creators {
            users.retain(|user, _| creators.iter().all(|creator| creator != user));
            if !self.creators_were_supreme {
                events.entry(TOMBSTONE.to_owned()).and_modify(|level| *level = 150.max(*level)).or_insert(150);
            }
        } else if self.creators_were_supreme || old.is_null() {
            let top = users.values().chain(events.values()).copied().fold(100, i64::max);
            users.extend(self.power.creators.iter().map(|creator| (creator.to_string(), top)));
        }
        (new["users"], new["events"]) = (Value::from_iter(users), Value::from_iter(events));
        new
    }
}

fn inheritance(room: &mut Room<'_>, user: &UserId) -> Result<Inheritance> {
    let power = room.power()?;
    if room.membership(user)? != Some(Membership::Join) || !power.allows_state(user, TOMBSTONE) {
        return Err(Error::forbidden("You may not upgrade this room."));
    }
    let (mut create, mut state) = (Value::Null, Vec::new());
    let wanted =
        |kind: &str, membership| membership == Some(Membership::Ban) || kind == CREATE || COPIED.contains(&kind.into());
    for pdu in room.current_events(wanted)? {
        let (kind, key, banned) = (pdu.kind.clone(), pdu.state_key.clone().unwrap_or_default(), pdu.kind == MEMBER);
        let content = weft_store::json::loosely(pdu.content.get());
        if kind == CREATE {
            create = content;
        } else if banned && <&UserId>::try_from(key.as_str()).is_err() {
            // The ban's state key is no user ID. Other servers may write such an event, but this one does not, so it is
            // not copied.
        } else if banned {
            let mut ban = RoomMemberEventContent::new(MembershipState::Ban);
            ban.reason = content["reason"].as_str().map(str::to_owned);
            state.push(Draft::new(user, MEMBER, Some(&key), ban)?);
        } else if !content.as_object().is_some_and(Map::is_empty) && !key.starts_with('@') {
            // Old versions allow content that is not canonical, which can't be sent again.
            state.extend(Draft::new(user, &kind, Some(&key), content).ok());
        }
    }
    // Like any new room by the spec's presets, the successor says whether guests may join.
    let closed = drafts::state(user, RoomGuestAccessEventContent::new(GuestAccess::Forbidden))?;
    if state.iter().all(|draft| draft.kind != closed.kind) {
        state.insert(0, closed);
    }
    let last_event = room.tips().pop();
    let creators_were_supreme = room.rules.authorization.explicitly_privilege_room_creators;
    let tombstone = room.current(TOMBSTONE, "")?.map(|pdu| pdu.id.clone());
    Ok(Inheritance { create, power, creators_were_supreme, state, last_event, tombstone })
}

/// Sends the tombstone. As far as its sender may, it also drops the canonical alias and stops further talk.
fn close(room: &mut Room<'_>, tombstone: Draft) -> Result<Sent> {
    let user = tombstone.sender.clone();
    let sent = room.send(tombstone, None)?;
    let mut extras = Vec::new();
    if room.current(CANONICAL_ALIAS, "")?.is_some() {
        extras.push((CANONICAL_ALIAS, Map::new().into()));
    }
    let mut levels = room.power()?.levels;
    if levels.is_object() {
        let floor = level(&levels["users_default"]).unwrap_or(0).saturating_add(1).max(50);
        for key in ["events_default", "invite"] {
            levels[key] = level(&levels[key]).unwrap_or(0).max(floor).into();
        }
        extras.push((POWER_LEVELS, levels));
    }
    for (kind, content) in extras {
        match Draft::new(&user, kind, Some(""), content).and_then(|draft| room.send(draft, None)) {
            Ok(_) | Err(Error::Refused(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(sent)
}
