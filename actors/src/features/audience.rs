//! Which other servers get what a room sends: the followers of its feed, which are kept in line with the roster.

use std::collections::BTreeSet;

use ruma::{OwnedRoomId, OwnedServerName, RoomId, ServerName, UserId};
use weft_accounts::e2ee;
use weft_event::{Membership, Pdu};
use weft_federation::link;
use weft_room::{EventNo, Room, Roster, ServerChanges};
use weft_services::ephemeral;
use weft_store::{
    Error, Result,
    db::{Txn, owners_after},
};

/// About how many rooms and followers one batch of the migration takes.
const MIGRATED_AT_ONCE: usize = 1000;

/// Who is owed an event.
pub(crate) struct Audience {
    followers: bool,
    /// The sender's server, unless it is ours.
    origin: Option<OwnedServerName>,
    /// A server that is no follower.
    outsider: Option<OwnedServerName>,
}

/// Makes the followers of a room the other servers of its roster, and says how many changed.
pub(crate) fn align(txn: &mut Txn, room: &RoomId, ours: &ServerName) -> Result<usize> {
    let old = BTreeSet::from_iter(link::followers(txn, room)?);
    let new: BTreeSet<_> = Roster(txn).servers(room)?.into_iter().filter(|server| server != ours).collect();
    let changed: Vec<_> = old.symmetric_difference(&new).collect();
    changed.iter().for_each(|server| link::set_following(txn, room, server, new.contains(*server)));
    Ok(changed.len())
}

/// A step of the migration from format 1, in which rooms have no followers. The cursor is the last room that is done.
pub(crate) fn enrol_followers(txn: &mut Txn, cursor: &[u8]) -> Result<Option<Vec<u8>>> {
    let Some(ours) = weft_store::claim::owner(txn)? else { return Ok(None) };
    let (last, mut work) = (str::from_utf8(cursor).map_err(Error::invariant)?, 0);
    for id in owners_after::<RoomId>(txn, Some(last), MIGRATED_AT_ONCE)? {
        work += 1 + align(txn, &OwnedRoomId::try_from(id.as_str()).map_err(Error::invariant)?, &ours)?;
        if work >= MIGRATED_AT_ONCE {
            return Ok(Some(id.into_bytes()));
        }
    }
    Ok(None)
}

/// Makes the room's followers its servers.
pub(crate) fn settle_followers(room: &mut Room<'_>, ServerChanges { entered, .. }: ServerChanges) -> Result<()> {
    let ours = room.signer().name();
    align(room.txn, room.id, ours)?;
    if entered && link::has_followers(room.txn, room.id)? {
        for user in Roster(room.txn).members_on(room.id, ours)? {
            ephemeral::presence::introduce(room, &user, None)?;
            if e2ee::needs_introducing(room.txn, room.id, &user)? {
                link::post_introduction(room.txn, room.id, &user)?;
            }
        }
    }
    Ok(())
}

/// Follows a join or a departure, once the roster shows it. `first` says that the user's server had nobody here.
pub(crate) fn tell_of_member(
    room: &mut Room<'_>,
    user: &UserId,
    joined: bool,
    first: bool,
    cause: EventNo,
) -> Result<()> {
    let server = user.server_name();
    ephemeral::presence::member_moved(room, user, joined)?;
    if !joined {
        if !Roster(room.txn).has_member_on(room.id, server)? {
            room.server_changes.any = true;
        }
        ephemeral::typing::record(room, user, false)?;
    } else if room.is_local(user) {
        room.server_changes.entered |= first;
        if !room.server_changes.entered {
            ephemeral::presence::introduce(room, user, None)?;
        }
    } else if first && !link::is_follower(room.txn, room.id, server)? {
        welcome(room, server, cause)?;
    }
    Ok(())
}

fn welcome(room: &mut Room<'_>, server: &ServerName, cause: EventNo) -> Result<()> {
    link::set_following(room.txn, room.id, server, true);
    // When this server has just joined, `settle_followers` introduces our users to all of the room's servers at once,
    // so that is skipped here.
    if room.is_resident() && !room.server_changes.entered {
        for member in Roster(room.txn).members_on(room.id, room.signer().name())? {
            ephemeral::presence::introduce(room, &member, Some(server))?;
        }
        e2ee::server_arrived(room.txn, room.id, server);
    }
    // The events that we sent while this server's join was on its way did not go to it. It is sent our forward
    // extremities, from which it can fetch the rest.
    // Before those go our sticky events, which it would not fetch.
    let mut owed = room.own_sticky()?;
    owed.extend(Vec::from_iter(room.own_tips()?.into_iter().filter(|tip| !owed.contains(tip))));
    for event in owed {
        if event != cause {
            link::owe_pdu(room.txn, server, room.id, event);
        }
    }
    Ok(())
}

/// Who is owed `pdu`, by the state before it.
pub(crate) fn audience(room: &mut Room<'_>, pdu: &Pdu) -> Result<Audience> {
    let (origin, mut outsider) = (pdu.sender.server_name(), None);
    // An invited or knocking user's server may have nobody in the room, but must hear how that ended.
    if let Some((target, Membership::Leave | Membership::Ban)) = pdu.membership()
        && !room.is_local(target)
        && target.server_name() != origin
        && matches!(room.membership(target)?, Some(Membership::Invite | Membership::Knock))
        && !link::is_follower(room.txn, room.id, target.server_name())?
    {
        outsider = Some(target.server_name().to_owned());
    }
    let origin = (!room.is_local(&pdu.sender)).then(|| origin.to_owned());
    Ok(Audience { followers: link::has_followers(room.txn, room.id)?, origin, outsider })
}

pub(crate) fn federate(room: &mut Room<'_>, event: EventNo, Audience { followers, origin, outsider }: Audience) {
    if followers {
        link::post_event(room.txn, room.id, event, origin);
    }
    if let Some(server) = outsider {
        link::owe_pdu(room.txn, &server, room.id, event);
    }
}
