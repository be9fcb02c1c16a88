//! Upgrading a room: a successor with the same settings, and a tombstone that points to it.

use std::{collections::BTreeMap, sync::Arc};

use ruma::{
    OwnedEventId, OwnedRoomId, OwnedUserId, RoomId, RoomVersionId, UserId, room_version_rules::RoomVersionRules,
};
use serde_json::{Value, json};
use weft_accounts::account_data::inherit;
use weft_event::{CANONICAL_ALIAS, CREATE, HISTORY_VISIBILITY, JOIN_RULES, MEMBER, Membership, POWER_LEVELS};
use weft_room::{Draft, Power, Room, SPACE_CHILD, Sent, level};
use weft_store::{Error, Result, version};

use crate::{
    ServiceLayer,
    create::found,
    directory::{alias, public},
    membership,
};

const TOMBSTONE: &str = "m.room.tombstone";
const COPIED: [&str; 14] = [
    CANONICAL_ALIAS,
    HISTORY_VISIBILITY,
    JOIN_RULES,
    SPACE_CHILD,
    "m.policy.rule.room",
    "m.policy.rule.server",
    "m.policy.rule.user",
    "m.room.avatar",
    "m.room.encryption",
    "m.room.guest_access",
    "m.room.name",
    "m.room.server_acl",
    "m.room.topic",
    "m.space.parent",
];

/// What the successor takes from the old room.
struct Inheritance {
    create: Value,
    power: Power,
    creators_were_supreme: bool,
    /// Settings, then bans.
    state: Vec<Draft>,
    last_event: Option<OwnedEventId>,
}

pub async fn upgrade(
    hs: &Arc<ServiceLayer>,
    user: &UserId,
    room: OwnedRoomId,
    version: RoomVersionId,
    co_creators: Vec<OwnedUserId>,
) -> Result<OwnedRoomId> {
    // Once the successor exists, the rest must follow whether or not the client still waits.
    let (this, user) = (hs.clone(), user.to_owned());
    let upgraded = hs.rt.tasks.detached(async move { replace(&this, &user, &room, version, co_creators).await });
    upgraded.await.ok_or_else(|| Error::invariant("an upgrade panicked"))?
}

async fn replace(
    hs: &Arc<ServiceLayer>,
    user: &UserId,
    old: &RoomId,
    version: RoomVersionId,
    mut creators: Vec<OwnedUserId>,
) -> Result<OwnedRoomId> {
    let (rules, sender) = (version::rules(&version)?, user.to_owned());
    // The bans are among the members.
    if weft_room::Roster(&hs.reader()).is_joined(old, user)? {
        weft_room::await_members(hs, old).await?;
    }
    let inheritance = hs.room(old, move |room| inheritance(room, &sender)).await?;
    let mut create = json!({"room_version": version, "predecessor": {"room_id": old}});
    if inheritance.create["type"].is_string() {
        create["type"] = inheritance.create["type"].clone();
    }
    if let Some(flag) = inheritance.create.get("m.federate") {
        create["m.federate"] = json!(*flag == true);
    }
    if !rules.authorization.room_create_event_id_as_room_id {
        create["predecessor"]["event_id"] = json!(inheritance.last_event);
    }
    if !rules.authorization.use_room_create_sender {
        create["creator"] = json!(user);
    }
    if rules.authorization.additional_room_creators && !creators.is_empty() {
        create["additional_creators"] = json!(creators);
    }
    creators.push(user.to_owned());
    let levels = Draft::new(user, POWER_LEVELS, Some(""), inheritance.levels(&creators, &rules))?;
    let (create, join) =
        (Draft::new(user, CREATE, Some(""), create)?, membership::draft(hs, user, user, Membership::Join, json!({}))?);

    let mut state = inheritance.state;
    state.retain(|draft| {
        draft.kind != MEMBER || creators.iter().all(|id| draft.state_key.as_deref() != Some(id.as_str()))
    });
    let drafts = [vec![join.clone(), levels.clone()], state.clone()].concat();
    let new = match found(hs, create.clone(), version.clone(), None, drafts).await {
        // Someone who may upgrade a room need not be allowed to set all of its state, so they hold full power meanwhile.
        Err(Error::Refused(_)) if !rules.authorization.explicitly_privilege_room_creators => {
            let interim = Draft::new(user, POWER_LEVELS, Some(""), json!({"users": {user: ruma::Int::MAX}}))?;
            found(hs, create, version, None, [vec![join, interim], state, vec![levels]].concat()).await?
        }
        outcome => outcome?,
    };

    let content = json!({"body": "This room has been replaced", "replacement_room": new});
    let tombstone = Draft::new(user, TOMBSTONE, Some(""), content)?;
    hs.room(old, move |room| close(room, tombstone)).await?.id().await?;
    alias::transfer(hs, old, &new).await?;
    if public::is_published(hs, old)? {
        public::record(hs, &new, true).await?;
        public::record(hs, old, false).await?;
    }
    inherit(hs, user, &new).await?;
    Ok(new)
}

impl Inheritance {
    /// The old power levels, in the form that `rules` want.
    fn levels(&self, creators: &[OwnedUserId], rules: &RoomVersionRules) -> Value {
        let old = &self.power.levels;
        let numbers = |key: &str| -> BTreeMap<String, i64> {
            let entries = old[key].as_object().into_iter().flatten();
            entries.filter_map(|(name, value)| Some((name.clone(), level(value)?))).collect()
        };
        let mut new = if old.is_object() { old.clone() } else { json!({}) };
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
        (new["users"], new["events"]) = (json!(users), json!(events));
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
        |kind: &str, membership| membership == Some(Membership::Ban) || kind == CREATE || COPIED.contains(&kind);
    for pdu in room.current_events(wanted)? {
        let (kind, key, banned) = (pdu.kind.clone(), pdu.state_key.clone().unwrap_or_default(), pdu.kind == MEMBER);
        let content = weft_store::json::loosely(pdu.content.get());
        if kind == CREATE {
            create = content;
        } else if banned && <&UserId>::try_from(key.as_str()).is_err() {
            // Only other servers write such a name.
        } else if banned {
            let mut ban = json!({"membership": "ban"});
            if content["reason"].is_string() {
                ban["reason"] = content["reason"].clone();
            }
            state.push(Draft::new(user, MEMBER, Some(&key), ban)?);
        } else if content != json!({}) && !key.starts_with('@') {
            // Old versions allow content that is not canonical, which can't be sent again.
            state.extend(Draft::new(user, &kind, Some(&key), content).ok());
        }
    }
    let last_event = room.tips().pop();
    let creators_were_supreme = room.rules.authorization.explicitly_privilege_room_creators;
    Ok(Inheritance { create, power, creators_were_supreme, state, last_event })
}

/// Sends the tombstone. As far as its sender may, it also drops the canonical alias and stops further talk.
fn close(room: &mut Room<'_>, tombstone: Draft) -> Result<Sent> {
    let user = tombstone.sender.clone();
    let sent = room.send(tombstone, None)?;
    let mut extras = Vec::new();
    if room.current(CANONICAL_ALIAS, "")?.is_some() {
        extras.push((CANONICAL_ALIAS, json!({})));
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
