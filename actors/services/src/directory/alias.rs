//! Room aliases. One server-wide writer writes them all, so that no two requests take the same name.

use ruma::{
    CanonicalJsonObject, CanonicalJsonValue, OwnedRoomAliasId, OwnedRoomId, OwnedRoomOrAliasId, OwnedServerName,
    OwnedUserId, RoomAliasId, RoomId, UserId,
    api::{error::ErrorCode, federation::query::get_room_information},
};
use serde::{Deserialize, Serialize};
use weft_event::{CANONICAL_ALIAS, Membership};
use weft_federation::request_fields;
use weft_room::{Draft, OwnView, Room, RoomLayer, RoomView, Roster, Viewer};
use weft_store::{
    Error, Result, ServerWideWriter, StoreLayer,
    db::{Global, Snapshot, Table, Txn},
    duty::{Duty, Ticket},
};

pub use crate::alias_index::all_of;
use crate::{ServiceLayer, alias_index::ALIASES_OF, appservice};

const WRITER: ServerWideWriter = ServerWideWriter("aliases");
const ALIASES: Table<Global, OwnedRoomAliasId, Alias> = Table::new("alias");

const MAX_ALIAS_BYTES: usize = 255;
/// How many aliases one event may add. It is bounded because checking each may take a request to another server.
const MAX_NEWLY_ADVERTISED: usize = 50;

#[derive(Serialize, Deserialize)]
struct Alias {
    room: OwnedRoomId,
    creator: OwnedUserId,
}

/// A room, and servers that may be in it.
pub struct Address {
    pub room: OwnedRoomId,
    pub servers: Vec<OwnedServerName>,
}

fn unknown(alias: &RoomAliasId) -> Error {
    Error::not_found(format!("There is no room at {alias}."))
}

fn check_local(hs: &StoreLayer, alias: &RoomAliasId) -> Result<()> {
    if alias.server_name() != hs.name() {
        return Err(Error::invalid_param(format!("An alias on this server ends in :{}.", hs.name())));
    }
    if alias.alias().is_empty() || alias.as_str().len() > MAX_ALIAS_BYTES || alias.alias().contains(char::is_whitespace)
    {
        return Err(Error::invalid_param("An alias needs a name without spaces, and may have 255 bytes."));
    }
    Ok(())
}

/// This server's alias with the local part `name`.
pub(crate) fn named(hs: &StoreLayer, name: &str) -> Result<OwnedRoomAliasId> {
    let alias = RoomAliasId::parse(format!("#{name}:{}", hs.name()));
    let alias = alias.map_err(|error| Error::invalid_param(format!("{name:?} can't name an alias: {error}")))?;
    check_local(hs, &alias).map(|()| alias)
}

pub fn target(read: &dyn Snapshot, alias: &RoomAliasId) -> Result<Option<OwnedRoomId>> {
    Ok(ALIASES.of(&Global).get(read, alias)?.map(|alias| alias.room))
}

/// Looks among this server's own aliases. An application service may make the alias on being asked.
pub async fn resolve_local(hs: &ServiceLayer, alias: &RoomAliasId) -> Result<Address> {
    if alias.server_name() == hs.name() && ALIASES.of(&Global).get(&hs.reader(), alias)?.is_none() {
        appservice::find_alias(hs, alias).await?;
    }
    let reader = hs.reader();
    let Alias { room, .. } = ALIASES.of(&Global).get(&reader, alias)?.ok_or_else(|| unknown(alias))?;
    let mut servers = Roster(&reader).servers(&room)?;
    servers.sort_by_key(|server| server != hs.name());
    Ok(Address { room, servers })
}

pub async fn resolve(hs: &ServiceLayer, alias: &RoomAliasId) -> Result<Address> {
    let server = alias.server_name();
    if server == hs.name() {
        return resolve_local(hs, alias).await;
    }
    let answer = request_fields(hs, server, get_room_information::v1::Request::new(alias.to_owned())).await?;
    let room = answer.get("room_id").ok_or_else(|| Error::bad_answer(server, "it named no room"))?;
    let mut servers: Vec<OwnedServerName> = answer.list("servers");
    servers.sort_by_key(|other| other != server);
    Ok(Address { room, servers })
}

/// The room that a client named, with the servers that it gave before those that an alias gives.
pub async fn locate(hs: &ServiceLayer, name: OwnedRoomOrAliasId, mut via: Vec<OwnedServerName>) -> Result<Address> {
    match OwnedRoomId::try_from(name) {
        Ok(room) => Ok(Address { room, servers: via }),
        Err(alias) => {
            let Address { room, servers } = resolve(hs, &alias).await?;
            via.extend(servers);
            Ok(Address { room, servers: via })
        }
    }
}

pub async fn create(hs: &RoomLayer, viewer: &Viewer, alias: &RoomAliasId, room: &RoomId) -> Result<()> {
    check_local(hs, alias)?;
    let (user, bridged) = (&viewer.user, appservice::check_alias(&hs.config, viewer, alias)?);
    if bridged {
        OwnView::open(hs, room)?.ok_or_else(|| Error::not_found("There is no such room."))?;
    } else if !Roster(&hs.reader()).is_joined(room, user)? {
        return Err(Error::forbidden("You must be in a room to give it an alias."));
    }
    if claim(hs, user, alias, room, |_| ()).await? {
        return Ok(());
    }
    Err(Error::refuse(http::StatusCode::CONFLICT, ErrorCode::Unknown, format!("{alias} is taken.")))
}

fn put(txn: &mut Txn, name: &RoomAliasId, alias: &Alias) {
    ALIASES.of(&Global).put(txn, name, alias);
    ALIASES_OF.of(&alias.room).put(txn, name, &());
}

pub fn import(txn: &mut Txn, name: &RoomAliasId, room: OwnedRoomId, creator: OwnedUserId) {
    put(txn, name, &Alias { room, creator });
}

/// Points `alias` at `room`. Returns false if it is taken, and otherwise `along` adds to the batch.
pub(crate) async fn claim(
    hs: &StoreLayer,
    creator: &UserId,
    alias: &RoomAliasId,
    room: &RoomId,
    along: impl FnOnce(&mut Txn) + Send + 'static,
) -> Result<bool> {
    let (name, alias) = (alias.to_owned(), Alias { room: room.to_owned(), creator: creator.to_owned() });
    let turn = hs.server_wide.turn(WRITER, move |txn, ()| {
        let free = ALIASES.of(&Global).get(txn, &name)?.is_none();
        if free {
            put(txn, &name, &alias);
            along(txn);
        }
        Ok(free)
    });
    turn.await
}

/// Frees `alias` if it still points at `room`.
pub async fn release(hs: &StoreLayer, alias: &RoomAliasId, room: &RoomId) -> Result<()> {
    release_with(hs, alias, room, |_| ()).await
}

async fn release_with(
    hs: &StoreLayer,
    alias: &RoomAliasId,
    room: &RoomId,
    along: impl FnOnce(&mut Txn) + Send + 'static,
) -> Result<()> {
    let (name, room) = (alias.to_owned(), room.to_owned());
    let turn = hs.server_wide.turn(WRITER, move |txn, ()| {
        if ALIASES.of(&Global).get(txn, &name)?.is_some_and(|alias| alias.room == room) {
            ALIASES.of(&Global).delete(txn, &name);
            ALIASES_OF.of(&room).delete(txn, &name);
        }
        along(txn);
        Ok(())
    });
    turn.await
}

/// Points all of this server's aliases for `old` at `new`.
pub async fn transfer(hs: &StoreLayer, old: &RoomId, new: &RoomId) -> Result<()> {
    let (old, new) = (old.to_owned(), new.to_owned());
    let turn = hs.server_wide.turn(WRITER, move |txn, ()| {
        for (name, ()) in ALIASES_OF.of(&old).all(txn)? {
            let alias = ALIASES.of(&Global).require(txn, &name)?;
            put(txn, &name, &Alias { room: new.clone(), ..alias });
        }
        ALIASES_OF.of(&old).clear(txn)
    });
    turn.await
}

/// Its creator may delete an alias, and so may a member who may set the room's canonical alias, and a service
/// that has it in its namespaces.
pub async fn delete(hs: &RoomLayer, viewer: &Viewer, alias: &RoomAliasId) -> Result<()> {
    let (user, bridged) = (&*viewer.user, appservice::check_alias(&hs.config, viewer, alias)?);
    let Alias { room, creator } = ALIASES.of(&Global).get(&hs.reader(), alias)?.ok_or_else(|| unknown(alias))?;
    let moderator = may_advertise(hs, user, &room).await?;
    if creator != user && !moderator && !bridged {
        return Err(Error::forbidden("Only its creator or a moderator of the room may delete an alias."));
    }
    if !moderator {
        return release(hs, alias, &room).await;
    }
    let ticket = Ticket::new(hs).await;
    let duty = Duty::WithdrawAlias { user: user.to_owned(), alias: alias.to_owned(), room: room.clone() };
    let held = ticket.clone();
    release_with(hs, alias, &room, move |txn| held.owe(txn, duty)).await?;
    ticket.finish(hs, stop_advertising(hs, user.to_owned(), alias.to_owned(), &room).await).await
}

/// Takes a deleted alias out of the room's canonical alias event, if `user` may and it has not been made again.
pub async fn stop_advertising(hs: &RoomLayer, user: OwnedUserId, alias: OwnedRoomAliasId, room: &RoomId) -> Result<()> {
    let turn = hs.room(room, move |room| {
        if target(room.txn, &alias)?.is_some_and(|id| id == room.id) { Ok(()) } else { withdraw(room, &user, &alias) }
    });
    match turn.await {
        Err(refusal @ Error::Refused(_)) if !refusal.is_transient() => Ok(()),
        outcome => outcome,
    }
}

/// Whether `user` is a member who decides how the room can be found.
pub(super) async fn may_advertise(hs: &RoomLayer, user: &UserId, room: &RoomId) -> Result<bool> {
    if !Roster(&hs.reader()).is_joined(room, user)? {
        return Ok(false);
    }
    let user = user.to_owned();
    let turn = hs.room(room, move |room| {
        Ok(room.membership(&user)? == Some(Membership::Join) && room.power()?.allows_state(&user, CANONICAL_ALIAS))
    });
    turn.await
}

fn canonical(room: &mut Room<'_>) -> Result<CanonicalJsonObject> {
    let content = room.current(CANONICAL_ALIAS, "")?.and_then(|pdu| serde_json::from_str(pdu.content.get()).ok());
    Ok(content.unwrap_or_default())
}

/// Takes `alias` out of the room's canonical alias event.
fn withdraw(room: &mut Room<'_>, user: &UserId, alias: &RoomAliasId) -> Result<()> {
    let old = canonical(room)?;
    let mut new = old.clone();
    new.retain(|key, value| key != "alias" || value.as_str() != Some(alias.as_str()));
    if let Some(CanonicalJsonValue::Array(others)) = new.get_mut("alt_aliases") {
        others.retain(|other| other.as_str() != Some(alias.as_str()));
    }
    if new != old {
        room.send(Draft::new(user, CANONICAL_ALIAS, Some(""), new)?, None)?;
    }
    Ok(())
}

/// This server's aliases for a room, which its members and admins may list, and anyone if it is world-readable.
pub fn list(hs: &RoomLayer, viewer: &Viewer, room: &RoomId) -> Result<Vec<OwnedRoomAliasId>> {
    if weft_accounts::user::require_admin(&hs.reader(), &viewer.user).is_err() {
        RoomView::open(hs, viewer, room)?.require_present()?;
    }
    all_of(&hs.reader(), room)
}

fn advertised(content: &CanonicalJsonObject) -> impl Iterator<Item = &CanonicalJsonValue> {
    let main = content.get("alias").filter(|alias| **alias != CanonicalJsonValue::Null && alias.as_str() != Some(""));
    main.into_iter().chain(content.get("alt_aliases").and_then(|others| others.as_array()).into_iter().flatten())
}

/// If `draft` is a canonical alias event, each alias that it adds must lead to `room`.
pub async fn check_canonical(hs: &ServiceLayer, room: &RoomId, draft: &Draft) -> Result<()> {
    if draft.kind != CANONICAL_ALIAS {
        return Ok(());
    }
    if !may_advertise(hs, &draft.sender, room).await? {
        return Err(Error::forbidden("You may not set this room's canonical alias."));
    }
    let others = draft.content.get("alt_aliases").filter(|others| **others != CanonicalJsonValue::Null);
    if others.is_some_and(|others| others.as_array().is_none()) {
        return Err(Error::invalid_param("`alt_aliases` must be a list."));
    }
    let old = hs.room(room, canonical).await?;
    let added = advertised(&draft.content).filter(|alias| advertised(&old).all(|known| known != *alias));
    let added: Vec<_> = added.take(MAX_NEWLY_ADVERTISED + 1).collect();
    if added.len() > MAX_NEWLY_ADVERTISED {
        return Err(Error::invalid_param(format!("One event may add {MAX_NEWLY_ADVERTISED} aliases.")));
    }
    for value in added {
        let alias = value.as_str().and_then(|alias| RoomAliasId::parse(alias).ok());
        let alias = alias.ok_or_else(|| Error::invalid_param(format!("{value} is not an alias.")))?;
        match resolve(hs, &alias).await {
            Ok(address) if address.room == room => {}
            Err(error @ (Error::Store(_) | Error::Invariant(_))) => return Err(error),
            _ => return Err(Error::bad_request(ErrorCode::BadAlias, format!("{alias} does not lead to this room."))),
        }
    }
    Ok(())
}

weft_store::catalog!(ALIASES);

/// Checks the local part of the alias that a new room is to have.
pub fn check_new_room(hs: &StoreLayer, viewer: &Viewer, name: Option<&str>) -> Result<()> {
    name.filter(|name| !name.is_empty())
        .map_or(Ok(()), |name| appservice::check_alias(&hs.config, viewer, &named(hs, name)?).map(drop))
}
