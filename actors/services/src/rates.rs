//! The rates of what reaches other people or costs the server most: making rooms, joining and inviting.
//!
//! They are charged where a request comes in, so work that the server resumes or does for an admin is never refused.

use std::collections::BTreeSet;

use ruma::{OwnedUserId, RoomId, UserId};
use weft_accounts::user::{active_account, own_rate};
use weft_event::{MEMBER, Membership};
use weft_room::{Draft, Viewer, standing};
use weft_store::{
    Error, Result, StoreLayer,
    config::{Rate, RateLimits},
    limits::{Bill, Limiter},
};

use crate::ServiceLayer;

/// Another server can make up users, so together they get this many users' rates.
const USERS_OF_A_SERVER: u32 = 20;
/// In senders' rates, how many invites one person gets from one other server, and from everyone. Each is more than the
/// last, so no sender and no server can use up what a person may get.
const TO_ONE_FROM_A_SERVER: u32 = 2;
const TO_ONE_FROM_ALL: u32 = 10;

/// A user's rate, and that of all users of another server.
struct Tiered {
    user: Limiter,
    server: Limiter,
}

impl Tiered {
    fn new(hs: &StoreLayer, pick: fn(&RateLimits) -> Rate, users: u32, reason: &'static str) -> Self {
        Self {
            user: Limiter::new(hs, pick, reason),
            server: Limiter::new(hs, move |rates| pick(rates).times(users), reason),
        }
    }

    /// Each `scope` has buckets of its own.
    fn charge<'a>(&'a self, hs: &StoreLayer, bill: Bill<'a>, user: &UserId, scope: &str) -> Result<Bill<'a>> {
        let bill = bill.and(&self.user, format!("{user}\0{scope}"))?;
        if hs.is_local(user) { Ok(bill) } else { bill.and(&self.server, format!("{}\0{scope}", user.server_name())) }
    }
}

pub(crate) struct Rates {
    room_creation: Limiter,
    joins: Tiered,
    invites: Tiered,
    invites_to_one: Tiered,
    invitees: Limiter,
}

impl Rates {
    pub fn new(hs: &StoreLayer) -> Self {
        let invited = "That user has been invited too often.";
        Self {
            room_creation: Limiter::new(hs, |rates| rates.room_creation, "You are making rooms too fast."),
            joins: Tiered::new(hs, |rates| rates.joins, USERS_OF_A_SERVER, "You are joining rooms too fast."),
            invites: Tiered::new(hs, |rates| rates.invites, USERS_OF_A_SERVER, "You are inviting too fast."),
            invites_to_one: Tiered::new(hs, |rates| rates.invites_to_one, TO_ONE_FROM_A_SERVER, invited),
            invitees: Limiter::new(hs, |rates| rates.invites_to_one.times(TO_ONE_FROM_ALL), invited),
        }
    }

    fn invite<'a>(&'a self, hs: &StoreLayer, bill: Bill<'a>, sender: &UserId, invitee: &UserId) -> Result<Bill<'a>> {
        let bill = self.invites.charge(hs, bill, sender, "")?;
        // A bridge's bot is invited to every room that is to be bridged.
        if hs.config.services.iter().any(|service| service.sender == invitee) {
            return Ok(bill);
        }
        self.invites_to_one.charge(hs, bill, sender, invitee.as_str())?.and(&self.invitees, invitee)
    }
}

/// Admins are free of these rates, and so is a user or an application service that is free of the rate of writes.
fn is_exempt(hs: &StoreLayer, viewer: &Viewer) -> Result<bool> {
    Ok(!hs.config.rate_limits.get().enabled
        || viewer.service.as_ref().is_some_and(|service| !service.is_limited_as(&viewer.user))
        || active_account(&hs.reader(), &viewer.user)?.is_some_and(|account| account.admin)
        || own_rate::get(&hs.reader(), &viewer.user)?.is_some_and(|own| own.rate().is_none()))
}

/// A new room is charged together with its invites, so that it is made with all of them or not at all.
pub fn for_room<'a>(hs: &'a ServiceLayer, creator: &Viewer, invitees: &[OwnedUserId]) -> Result<Bill<'a>> {
    if is_exempt(hs, creator)? {
        return Ok(Bill::default());
    }
    let (invitees, most) = (BTreeSet::from_iter(invitees), hs.config.rate_limits.get().invites.burst);
    if invitees.len() > most as usize {
        return Err(Error::invalid_param(format!("A room may be made with {most} invites.")));
    }
    let bill = Bill::default().and(&hs.rates.room_creation, &creator.user)?;
    invitees.into_iter().try_fold(bill, |bill, invitee| hs.rates.invite(hs, bill, &creator.user, invitee))
}

pub fn for_invite<'a>(hs: &'a ServiceLayer, sender: &Viewer, invitee: &UserId) -> Result<Bill<'a>> {
    if is_exempt(hs, sender)? { Ok(Bill::default()) } else { for_relayed_invite(hs, &sender.user, invitee) }
}

/// For an invite to an address, which may be nobody's.
pub fn for_address<'a>(hs: &'a ServiceLayer, sender: &Viewer) -> Result<Bill<'a>> {
    if is_exempt(hs, sender)? {
        Ok(Bill::default())
    } else {
        hs.rates.invites.charge(hs, Bill::default(), &sender.user, "")
    }
}

/// For an invite that comes through another server, or through an identity server.
pub(crate) fn for_relayed_invite<'a>(hs: &'a ServiceLayer, sender: &UserId, invitee: &UserId) -> Result<Bill<'a>> {
    hs.rates.invite(hs, Bill::default(), sender, invitee)
}

/// For a join or a knock. One who is invited, or is joined already, is not charged.
pub fn for_join<'a>(hs: &'a ServiceLayer, viewer: &Viewer, room: &RoomId) -> Result<Bill<'a>> {
    let membership = standing(&hs.reader(), &viewer.user, room)?.map(|standing| standing.value.membership);
    if matches!(membership, Some(Membership::Join | Membership::Invite)) || is_exempt(hs, viewer)? {
        return Ok(Bill::default());
    }
    for_relayed_join(hs, &viewer.user)
}

/// For a join or a knock that comes through another server.
pub(crate) fn for_relayed_join<'a>(hs: &'a ServiceLayer, user: &UserId) -> Result<Bill<'a>> {
    hs.rates.joins.charge(hs, Bill::default(), user, "")
}

/// For a state event that a client wrote out, which may be an invite, a join or a knock.
pub fn for_state<'a>(hs: &'a ServiceLayer, viewer: &Viewer, room: &RoomId, draft: &Draft) -> Result<Bill<'a>> {
    let target = draft.state_key.as_deref().filter(|_| draft.kind == MEMBER).and_then(|key| UserId::parse(key).ok());
    match (target, draft.content.get("membership").and_then(|membership| membership.as_str())) {
        (Some(invitee), Some("invite")) => for_invite(hs, viewer, &invitee),
        (Some(_), Some("join" | "knock")) => for_join(hs, viewer, room),
        _ => Ok(Bill::default()),
    }
}
