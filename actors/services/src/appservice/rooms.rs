//! What a room owes to application services. Only the room decides that a service may see one of its events.

use std::{ops::ControlFlow, sync::Arc};

use ruma::{
    OwnedUserId, RoomId, UserId,
    events::{EphemeralRoomEvent, EphemeralRoomEventContent},
};
use weft_accounts::service_queue::{Interest, Owed, QUEUE, owe};
use weft_event::{MEMBER, Membership, Pdu};
use weft_room::{Cause, EventGrant, EventNo, Room, Roster};
use weft_store::{
    Result,
    config::services::{Service, Services},
    db::{Direction, Global, Seq, Snapshot},
    json::sorted,
};

use crate::alias_index;

fn has_member_of(room: &mut Room<'_>, service: &Service) -> Result<bool> {
    if let Some(known) = room.memo().get(&service.users_key) {
        return Ok(*known);
    }
    let found = service.is_in(room.txn, room.id)?;
    room.memo().insert(service.users_key.clone(), found);
    Ok(found)
}

fn is_followed_by(room: &mut Room<'_>, service: &Service) -> Result<bool> {
    Ok(has_member_of(room, service)? || watches(service, room.txn, room.id)?)
}

/// The services that are owed `pdu`, by the state before it.
pub fn services_for(room: &mut Room<'_>, pdu: &Pdu) -> Result<Vec<Arc<Service>>> {
    let (services, mut owed) = (room.extension::<Services>(), Vec::new());
    for service in services.listening() {
        let wanted = match target(pdu).filter(|target| service.has_user(target)) {
            // A membership event may have reached its user before the room appended it, as an invite does. The service
            // has then had it already.
            Some(target) => room.standing(target)?.is_none_or(|standing| standing.event_id != pdu.id),
            None => service.has_user(&pdu.sender) || is_followed_by(room, &service)?,
        };
        owed.extend(wanted.then_some(service));
    }
    Ok(owed)
}

/// Owes `services` an event that has had its effect on the room.
pub fn tell_services(room: &mut Room<'_>, services: &[Arc<Service>], pdu: &Pdu, event: EventNo) -> Result<()> {
    services.iter().try_for_each(|service| owe_event(room, service, pdu, Cause::Inside(event)))
}

/// Owes a local user's membership event to the services that have that user, when the event is stored outside the
/// room's log.
pub fn tell_services_of(room: &mut Room<'_>, user: &UserId, pdu: &Pdu, cause: &Cause) -> Result<()> {
    let services = room.extension::<Services>();
    let mut services = services.listening().filter(|service| service.has_user(user));
    services.try_for_each(|service| owe_event(room, &service, pdu, cause.clone()))
}

fn owe_event(room: &mut Room<'_>, service: &Service, pdu: &Pdu, cause: Cause) -> Result<()> {
    let standing = target(pdu).filter(|target| service.has_user(target)).map(|target| room.standing(target));
    let invite = standing.transpose()?.flatten().filter(|standing| standing.membership == Membership::Invite);
    let preview = invite.map(|invite| invite.preview).unwrap_or_default();
    let grant = room.issue_grant(cause, preview);
    owe(room.txn, service, &Owed::Event(grant));
    Ok(())
}

/// Owes `service` an imported event, if it follows the room as that is now or if the event `is_owed` anyway.
pub fn owe_imported(room: &mut Room<'_>, service: &Service, pdu: &Pdu, is_owed: bool) -> Result<()> {
    let is_own = service.has_user(&pdu.sender) || target(pdu).is_some_and(|target| service.has_user(target));
    if !(is_owed || is_own || is_followed_by(room, service)?) {
        return Ok(());
    }
    let standing = target(pdu).map(|target| room.standing(target)).transpose()?.flatten();
    let cause = standing.filter(|standing| standing.event_id == pdu.id).map(|standing| standing.cause);
    let cause = cause.or(room.number_of(&pdu.id)?.map(Cause::Inside));
    cause.map_or(Ok(()), |cause| owe_event(room, service, pdu, cause))
}

/// Follows a join or a departure, once the roster shows it.
pub fn member_moved_for_services(room: &mut Room<'_>, user: &UserId, joined: bool) -> Result<()> {
    let services = room.extension::<Services>();
    for service in services.listening() {
        let own = service.has_user(user);
        if own {
            room.memo().remove(&service.users_key);
        }
        if !service.encrypts {
            continue;
        }
        let locals = || Roster(room.txn).members_on(room.id, room.signer().name());
        let alone = own && !locals()?.iter().any(|other| other != user && service.has_user(other));
        let mut moved: Vec<OwnedUserId> = if alone { Roster(room.txn).members(room.id)? } else { Vec::new() };
        moved.extend((!own && has_member_of(room, &service)?).then(|| user.to_owned()));
        for user in moved {
            owe(room.txn, &service, &if joined { Owed::KeysChanged(user) } else { Owed::Parted(user) });
        }
    }
    Ok(())
}

/// Follows an invite that is made, or that ends with no join.
pub fn invite_moved_for_services(room: &mut Room<'_>, user: &UserId, invited: bool) -> Result<()> {
    let services = room.extension::<Services>();
    for service in services.listening().filter(|service| service.encrypts && !service.has_user(user)) {
        if has_member_of(room, &service)? {
            let user = user.to_owned();
            owe(room.txn, &service, &if invited { Owed::KeysChanged(user) } else { Owed::Parted(user) });
        }
    }
    Ok(())
}

/// Owes a typing notice or a receipt to the services that follow the room. One that is `private` to a user goes
/// only to the services that have that user.
pub(crate) fn owe_ephemeral<C: EphemeralRoomEventContent>(
    room: &mut Room<'_>,
    private: Option<&UserId>,
    content: impl Fn(&Room<'_>) -> Result<C>,
) -> Result<()> {
    let services = room.extension::<Services>();
    for service in services.listening().filter(|service| service.ephemeral) {
        if private.map_or_else(|| is_followed_by(room, &service), |user| Ok(service.has_user(user)))? {
            let event = EphemeralRoomEvent::new(room.id.to_owned(), content(room)?);
            owe(room.txn, &service, &Owed::Ephemeral(sorted(&event)?));
        }
    }
    Ok(())
}

fn target(pdu: &Pdu) -> Option<&UserId> {
    pdu.state_key.as_deref().filter(|_| pdu.kind == MEMBER)?.try_into().ok()
}

/// Whether its namespaces hold the room's ID, or one of this server's aliases for it.
fn watches(service: &Service, read: &dyn Snapshot, room: &RoomId) -> Result<bool> {
    Ok(service.has_room(room)
        || (service.has_aliases() && alias_index::all_of(read, room)?.iter().any(|alias| service.has_alias(alias))))
}

/// The room's events that application services are still owed.
pub fn owed_events(read: &dyn Snapshot, room: &RoomId) -> Result<Vec<((String, Seq), EventGrant)>> {
    let mut events = Vec::new();
    QUEUE.of(&Global).scan(read, .., Direction::Forward, |row, owed| {
        if let Owed::Event(grant) = owed
            && grant.room() == room
        {
            events.push((row, grant));
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(events)
}

/// Copies each event that services are still owed into their queues, because its room is being deleted.
pub fn detach_owed_events(room: &mut Room<'_>) -> Result<()> {
    for (row, grant) in owed_events(room.txn, room.id)? {
        let copy = room.detach_grant(grant)?.map(Owed::Event);
        QUEUE.of(&Global).set(room.txn, row, copy.as_ref());
    }
    Ok(())
}
