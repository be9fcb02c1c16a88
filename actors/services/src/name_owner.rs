//! Whether a membership is that of the account that has the name now.

use ruma::UserId;
use weft_accounts::user::account::{NOTICES_LOCALPART, account};
use weft_event::{JOIN_RULES, Membership, Pdu};
use weft_room::{Owner, Room};
use weft_store::{Error, Result, config::services::Services};

/// How many of a user's joins in a row are followed back.
const LONGEST_STAY: usize = 1000;

/// Who had the name of the local `user` at `ts`. The name of a bridge's user stands for the same person, account or not.
pub fn owner_at(room: &Room<'_>, user: &UserId, ts: u64) -> Result<Owner> {
    let owner = match account(room.txn, user)? {
        Some(account) if account.created_ms <= ts || account.bridged => return Ok(Owner::Present),
        Some(_) => Owner::Earlier,
        None => Owner::Nobody,
    };
    Ok(if user.localpart() == NOTICES_LOCALPART || room.extension::<Services>().reserves_user(user) {
        Owner::Present
    } else {
        owner
    })
}

/// Refuses a `join` that another server accepted only for the membership of an earlier owner. `events` has its auth events.
/// The join is then taken back, which ends that membership.
pub(crate) fn check_join(room: &Room<'_>, join: &Pdu, events: &[Pdu]) -> Result<()> {
    let cited = |by: &Pdu| Vec::from_iter(events.iter().filter(|pdu| by.auth_events.contains(&pdu.id)));
    let is_public =
        |pdu: &&Pdu| pdu.kind == JOIN_RULES && pdu.field::<String>("join_rule").as_deref() == Some("public");
    let is_entry =
        |pdu: &&Pdu| pdu.membership().is_some_and(|(user, it)| user == join.sender && it <= Membership::Invite);
    // An invite that this account was given may have a timestamp from a slow clock.
    if cited(join).iter().any(is_public)
        || room
            .standing(&join.sender)?
            .is_some_and(|own| own.departed.is_some() || own.membership <= Membership::Invite)
    {
        return Ok(());
    }
    // A join that was refused here stands there until it is taken back, so what counts is how the stay began.
    let before = |pdu: &&Pdu| {
        let is_join = pdu.membership().is_some_and(|(_, it)| it == Membership::Join);
        cited(pdu).into_iter().find(is_entry).filter(|_| is_join)
    };
    let first = std::iter::successors(Some(join), before).skip(1).take(LONGEST_STAY).last();
    let owner = first.map(|first| owner_at(room, &join.sender, first.ts.get().into())).transpose()?;
    if matches!(owner, None | Some(Owner::Present)) {
        return Ok(());
    }
    Err(Error::forbidden("That room knew an earlier account of your name. Ask its members for an invite."))
}
