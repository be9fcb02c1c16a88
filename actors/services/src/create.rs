//! Creating a room: its first events are one batch, so a refused one leaves nothing behind. Its invites are a duty.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ruma::{
    OwnedRoomId, OwnedUserId, RoomAliasId, RoomId, RoomVersionId, UserId,
    api::{
        client::room::{
            Visibility,
            create_room::v3::{Request, RoomPreset},
        },
        error::ErrorCode,
    },
    events::{
        StateEventType,
        room::{
            canonical_alias::RoomCanonicalAliasEventContent,
            guest_access::{GuestAccess, RoomGuestAccessEventContent},
            history_visibility::{HistoryVisibility, RoomHistoryVisibilityEventContent},
            join_rules::{JoinRule, RoomJoinRulesEventContent},
            name::RoomNameEventContent,
            topic::RoomTopicEventContent,
        },
    },
    room_version_rules::RoomVersionRules,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use weft_accounts::account_data::inherit;
use weft_event::{CREATE, MEMBER, Membership, POWER_LEVELS};
use weft_room::{DagPosition, Draft, Room, RoomLayer};
use weft_store::{
    Error, Result,
    db::Txn,
    duty::{self, Duty, Ticket},
    version,
};

use crate::{
    ServiceLayer,
    directory::{alias, public},
    drafts::state,
    membership,
};

#[derive(Deserialize)]
struct InitialState {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    state_key: String,
    content: Map<String, Value>,
}

/// ruma's type would leave out each level that has its default value, which some clients read unchecked.
#[derive(Serialize)]
struct PowerLevels<'a> {
    users: BTreeMap<&'a UserId, u8>,
    users_default: u8,
    events: BTreeMap<StateEventType, u8>,
    events_default: u8,
    state_default: u8,
    ban: u8,
    kick: u8,
    redact: u8,
    invite: u8,
}

pub async fn create_room(hs: &Arc<ServiceLayer>, creator: &UserId, request: Request) -> Result<OwnedRoomId> {
    crate::screening::new_room(hs, creator).await?;
    create_room_with(hs, creator, request, |_| Ok(())).await
}

/// As [`create_room`], and `along` adds to the room's first batch.
pub async fn create_room_with(
    hs: &Arc<ServiceLayer>,
    creator: &UserId,
    request: Request,
    along: impl Fn(&mut Room<'_>) -> Result<()> + Clone + Send + 'static,
) -> Result<OwnedRoomId> {
    let version = request.room_version.clone().unwrap_or_else(|| hs.config.rooms.default_version.clone());
    let rules = version::rules(&version)?;
    if request.invite.iter().any(|invitee| invitee == creator) {
        return Err(Error::invalid_param("A room's creator can't be invited to it."));
    }
    let create = create_content(creator, &request, &version, &rules)?;
    let name = request.room_alias_name.as_deref().filter(|name| !name.is_empty());
    let alias = name.map(|name| alias::named(hs, name)).transpose()?;
    let drafts = first_events(hs, creator, &request, alias.as_deref(), &rules)?;
    let invitees = Vec::from_iter(BTreeSet::from_iter(request.invite));
    // As in Synapse, one who may not publish still gets the room.
    let published = request.visibility == Visibility::Public && crate::screening::is_publisher(hs, creator)?;
    let (ticket, is_direct) = (Ticket::new(hs).await, request.is_direct);
    let (held, sender, invited) = (ticket.clone(), creator.to_owned(), invitees.clone());
    let along = move |room: &mut Room<'_>| {
        if published {
            public::put(room, true);
        }
        if !invited.is_empty() {
            let (creator, invitees) = (sender.clone(), invited.clone());
            held.owe(room.txn, Duty::FirstInvites { creator, room: room.id.to_owned(), invitees, is_direct });
        }
        along(room)
    };
    let create = Draft::new(creator, CREATE, Some(""), create)?;
    let room = create_with_events(hs, create, version, alias.as_deref(), drafts, along).await?;
    inherit(hs, creator, &room).await?;
    match send_invites(hs, creator, &room, invitees, is_direct).await {
        // A client would try again, and make a second room. So the duty stays, and a worker sends what is left.
        Err(error) if error.is_transient() => tracing::info!(%room, %error, "a new room's invites must wait"),
        outcome => ticket.finish(hs, outcome).await?,
    }
    Ok(room)
}

/// Invites those whom the room does not know yet.
pub async fn send_invites(
    hs: &Arc<ServiceLayer>,
    creator: &UserId,
    room: &RoomId,
    invitees: Vec<OwnedUserId>,
    is_direct: bool,
) -> Result<()> {
    // One server that is down does not keep the others' users from being invited.
    let mut outcomes = Vec::new();
    for invitee in invitees {
        let extra = is_direct.then(|| ("is_direct".to_owned(), true.into())).into_iter().collect();
        let invite = membership::draft(hs, creator, &invitee, Membership::Invite, extra)?;
        if hs.room(room, move |room| room.membership(&invitee)).await?.is_none() {
            outcomes.push(membership::invite(hs, room, invite).await.map(drop));
        }
    }
    duty::all_of(outcomes)
}

/// Frees the alias of a room whose creation was cut short. The room's actor is asked, since it may be storing the room.
pub async fn resume_alias(hs: &RoomLayer, ticket: &Ticket, alias: &RoomAliasId, room: &RoomId) -> Result<()> {
    let ticket = ticket.clone();
    let unmade = hs.rooms.turn(room.to_owned(), move |txn, _| ticket.is_owed(txn)).await?;
    if unmade { alias::release(hs, alias, room).await } else { Ok(()) }
}

/// Makes a room of a create event and the events that follow it. `along` adds to their batch.
pub(crate) async fn create_with_events(
    hs: &RoomLayer,
    create: Draft,
    version: RoomVersionId,
    alias: Option<&RoomAliasId>,
    drafts: Vec<Draft>,
    along: impl Fn(&mut Room<'_>) -> Result<()> + Clone + Send + 'static,
) -> Result<OwnedRoomId> {
    let rules = version::rules(&version)?;
    create.check_founding(&rules.authorization)?;
    // From version 12 the ID is the create event's hash, which two like requests in one millisecond would share.
    for ts in hs.now_ms().. {
        let room_id = (!rules.authorization.room_create_event_id_as_room_id)
            .then(|| RoomId::parse(format!("!{}:{}", hs.rt.entropy.token(18), hs.name())).map_err(Error::invariant));
        let (prev_events, auth_events) = (Vec::new(), Vec::new());
        let first = DagPosition { room_id: room_id.transpose()?, prev_events, auth_events, depth: 1.into() };
        let pdu = hs.signer.sign_new_event(create.clone().into_object(first, ts)?, &rules)?;
        let (id, drafts, along) = (pdu.room.clone(), drafts.clone(), along.clone());
        let claim = match alias {
            Some(alias) => Some(claim_alias(hs, &create.sender, alias, &id).await?),
            None => None,
        };
        let held = claim.clone();
        let created = hs.room_or_new(&id, Some(version.clone()), move |room| {
            if !room.is_empty() {
                return Ok(false);
            }
            room.admit(&pdu, None).map_err(Error::bad_json)?;
            drafts.into_iter().try_for_each(|draft| room.send(draft, None).map(drop)).map_err(invalid_state)?;
            held.iter().for_each(|claim| claim.settle(room.txn));
            along(room).map(|()| true)
        });
        let created = created.await;
        if let Some((alias, claim)) = alias.zip(claim).filter(|_| !matches!(created, Ok(true))) {
            claim.finish(hs, alias::release(hs, alias, &id).await).await?;
        }
        if created? {
            return Ok(id);
        }
    }
    Err(Error::invariant("the clock ran out"))
}

/// Takes `alias` for a room that is about to be made, with the duty to free it. The room's first batch settles that.
async fn claim_alias(hs: &RoomLayer, creator: &UserId, alias: &RoomAliasId, room: &RoomId) -> Result<Ticket> {
    let ticket = Ticket::new(hs).await;
    let (held, duty) = (ticket.clone(), Duty::FreeAlias { alias: alias.to_owned(), room: room.to_owned() });
    if alias::claim(hs, creator, alias, room, move |txn: &mut Txn| held.owe(txn, duty)).await? {
        Ok(ticket)
    } else {
        Err(Error::bad_request(ErrorCode::RoomInUse, format!("{alias} is taken.")))
    }
}

fn invalid_state(error: Error) -> Error {
    match error {
        Error::Refused(refusal) if refusal.code == ErrorCode::Forbidden => {
            Error::bad_request(ErrorCode::InvalidRoomState, refusal.message)
        }
        error => error,
    }
}

fn object(json: &serde_json::value::RawValue) -> Result<Map<String, Value>> {
    serde_json::from_str(json.get()).map_err(Error::bad_json)
}

fn create_content(
    creator: &UserId,
    request: &Request,
    version: &RoomVersionId,
    rules: &RoomVersionRules,
) -> Result<Value> {
    let mut content = request.creation_content.as_ref().map(|raw| object(raw.json())).transpose()?.unwrap_or_default();
    content.insert("room_version".to_owned(), version.as_str().into());
    content.remove("creator");
    if !rules.authorization.use_room_create_sender {
        content.insert("creator".to_owned(), creator.as_str().into());
    }
    if rules.authorization.additional_room_creators
        && request.preset == Some(RoomPreset::TrustedPrivateChat)
        && !request.invite.is_empty()
        && let Value::Array(creators) = content.entry("additional_creators").or_insert(Value::Array(Vec::new()))
    {
        for invitee in request.invite.iter().map(|invitee| Value::from(invitee.as_str())) {
            if !creators.contains(&invitee) {
                creators.push(invitee);
            }
        }
    }
    Ok(content.into())
}

fn power_levels<'a>(
    creator: &'a UserId,
    request: &'a Request,
    preset: &RoomPreset,
    rules: &RoomVersionRules,
) -> PowerLevels<'a> {
    let supreme = rules.authorization.explicitly_privilege_room_creators;
    let peers = request.invite.iter().filter(|_| *preset == RoomPreset::TrustedPrivateChat).map(|invitee| &**invitee);
    PowerLevels {
        users: peers.chain([creator]).filter(|_| !supreme).map(|user| (user, 100)).collect(),
        users_default: 0,
        events: BTreeMap::from([
            (StateEventType::RoomAvatar, 50),
            (StateEventType::RoomCanonicalAlias, 50),
            (StateEventType::RoomEncryption, 100),
            (StateEventType::RoomHistoryVisibility, 100),
            (StateEventType::RoomName, 50),
            (StateEventType::RoomPowerLevels, 100),
            (StateEventType::RoomServerAcl, 100),
            (StateEventType::RoomTombstone, if supreme { 150 } else { 100 }),
        ]),
        events_default: 0,
        state_default: 50,
        ban: 50,
        kick: 50,
        redact: 50,
        invite: if *preset == RoomPreset::PublicChat { 50 } else { 0 },
    }
}

/// The events after the create event, in the spec's order.
fn first_events(
    hs: &Arc<ServiceLayer>,
    creator: &UserId,
    request: &Request,
    alias: Option<&RoomAliasId>,
    rules: &RoomVersionRules,
) -> Result<Vec<Draft>> {
    let by_visibility =
        if request.visibility == Visibility::Public { RoomPreset::PublicChat } else { RoomPreset::PrivateChat };
    let preset = request.preset.clone().unwrap_or(by_visibility);
    let public = preset == RoomPreset::PublicChat;
    let initial =
        request.initial_state.iter().map(|raw| serde_json::from_str(raw.json().get()).map_err(Error::bad_json));
    let mut initial: Vec<InitialState> = initial.collect::<Result<_>>()?;
    if initial.iter().any(|event| event.kind == MEMBER && event.state_key != creator.as_str()) {
        return Err(Error::invalid_param("Use `invite` for other people's membership, not `initial_state`."));
    }
    let mut given = |kind: &str| {
        initial
            .extract_if(.., |event| event.kind == kind && event.state_key.is_empty())
            .last()
            .map(|event| event.content)
    };
    let mut levels = match given(POWER_LEVELS) {
        Some(levels) => levels.into(),
        None => serde_json::to_value(power_levels(creator, request, &preset, rules)).map_err(Error::invariant)?,
    };
    if let Some(overrides) = &request.power_level_content_override {
        object(overrides.json())?.into_iter().for_each(|(key, value)| levels[key] = value);
    }
    let join = membership::draft(hs, creator, creator, Membership::Join, Map::new())?;
    let mut drafts = vec![join, Draft::new(creator, POWER_LEVELS, Some(""), levels)?];
    if let Some(alias) = alias {
        let mut content = RoomCanonicalAliasEventContent::new();
        content.alias = Some(alias.to_owned());
        drafts.push(state(creator, content)?);
    }

    let mut presets = vec![
        state(creator, RoomJoinRulesEventContent::new(if public { JoinRule::Public } else { JoinRule::Invite }))?,
        state(creator, RoomHistoryVisibilityEventContent::new(HistoryVisibility::Shared))?,
    ];
    if !public {
        presets.push(state(creator, RoomGuestAccessEventContent::new(GuestAccess::CanJoin))?);
    }
    for preset in presets {
        drafts.push(match given(&preset.kind) {
            Some(content) => Draft::new(creator, &preset.kind, Some(""), content)?,
            None => preset,
        });
    }
    for event in initial {
        drafts.push(Draft::new(creator, &event.kind, Some(&event.state_key), event.content)?);
    }
    if let Some(name) = &request.name {
        drafts.push(state(creator, RoomNameEventContent::new(name.clone()))?);
    }
    if let Some(topic) = &request.topic {
        drafts.push(state(creator, RoomTopicEventContent::new(topic.clone()))?);
    }
    Ok(drafts)
}
