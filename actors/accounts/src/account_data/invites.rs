//! Whose invites a user takes: nobody's, or those that their lists of users and servers let through (MSC4155).

use std::{cell::RefCell, collections::BTreeMap};

use http::StatusCode;
use ruma::{
    OwnedUserId, UserId,
    api::error::ErrorCode,
    events::{StaticEventContent, invite_permission_config::InvitePermissionConfigEventContent},
};
use serde_json::Value;
use weft_federation::{FederationLayer, bans::Bans};
use weft_store::{Error, Result, db::Snapshot, effort, plants::planted};
use wildmatch::WildMatch;

pub(super) const CONFIG: &str = InvitePermissionConfigEventContent::TYPE;
pub(super) const LISTS: &str = "org.matrix.msc4155.invite_permission_config";
/// Each open invite is held against the lists when a sync would show it.
pub(super) const MAX_BYTES: usize = 65_536;
/// No user ID is longer.
const MAX_GLOB_BYTES: usize = 255;

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Allow,
    /// The inviter is not told.
    Ignore,
    Block,
}

type Globs = Vec<(WildMatch, Verdict)>;

#[derive(Default)]
pub struct InviteFilter {
    blocks_all: bool,
    /// The first that matches decides, and users come before servers.
    users: Globs,
    servers: Globs,
    /// Those whom the operator keeps out. Their invites can still come in as the state of a room.
    bans: Option<Bans>,
    hidden: RefCell<BTreeMap<OwnedUserId, bool>>,
}

/// A list or an entry of the wrong type counts as absent, and does not void the rest.
fn globs(lists: &Value, subject: &str) -> Globs {
    let mut all = Vec::new();
    for (word, verdict) in [("allowed", Verdict::Allow), ("ignored", Verdict::Ignore), ("blocked", Verdict::Block)] {
        let listed = lists[format!("{word}_{subject}")].as_array().into_iter().flatten().filter_map(Value::as_str);
        let usable = listed.filter(|glob| glob.len() <= MAX_GLOB_BYTES);
        all.extend(usable.map(|glob| (WildMatch::new_case_insensitive(glob), verdict)));
    }
    all
}

impl InviteFilter {
    pub fn of(hs: &FederationLayer, read: &dyn Snapshot, user: &UserId) -> Result<Self> {
        Ok(Self { bans: Some(Bans::now(hs)?), ..Self::own(read, user)? })
    }

    /// As in Synapse, the spec's setting takes the place of the lists.
    fn own(read: &dyn Snapshot, user: &UserId) -> Result<Self> {
        if let Some(config) = super::get::<Value>(read, user, None, CONFIG)? {
            return Ok(Self { blocks_all: config["default_action"] == "block", ..Self::default() });
        }
        Ok(match super::get::<Value>(read, user, None, LISTS)?.filter(|lists| lists["enabled"] != false) {
            Some(lists) => Self { users: globs(&lists, "users"), servers: globs(&lists, "servers"), ..Self::default() },
            None => Self::default(),
        })
    }

    /// Whether it lets everyone through, whoever they are.
    pub fn is_empty(&self) -> bool {
        !self.blocks_all
            && self.users.is_empty()
            && self.servers.is_empty()
            && self.bans.as_ref().is_none_or(Bans::is_empty)
    }

    fn verdict(&self, inviter: &UserId) -> Verdict {
        let server = inviter.server_name();
        let by_user = self.users.iter().find(|(glob, _)| glob.matches(inviter.as_str()));
        let by_server =
            self.servers.iter().find(|(glob, _)| glob.matches(server.host()) || glob.matches(server.as_str()));
        let first = if planted!("invite_server_beats_user") { by_server.or(by_user) } else { by_user.or(by_server) };
        first.map_or(if self.blocks_all { Verdict::Block } else { Verdict::Allow }, |(_, verdict)| *verdict)
    }

    /// Whether an open invite from `inviter` is kept from the user.
    pub fn hides(&self, inviter: &UserId) -> Result<bool> {
        if let Some(hidden) = self.hidden.borrow().get(inviter) {
            return Ok(*hidden);
        }
        // A glob can cost its own length for each byte of the name.
        effort::spend((self.users.len() + self.servers.len()) * inviter.as_str().len() / 8)?;
        let is_banned = |bans: &Bans| crate::records::is_banned(bans, &bans.hs().reader(), inviter);
        let hidden = self.verdict(inviter) != Verdict::Allow || self.bans.as_ref().map_or(Ok(false), is_banned)?;
        self.hidden.borrow_mut().insert(inviter.to_owned(), hidden);
        Ok(hidden)
    }
}

/// With no `inviter`, it refuses only for a user who takes nobody's invites.
pub fn check_invitable(read: &dyn Snapshot, user: &UserId, inviter: Option<&UserId>) -> Result<()> {
    let filter = InviteFilter::own(read, user)?;
    if inviter.map_or(filter.blocks_all, |inviter| filter.verdict(inviter) == Verdict::Block) {
        let message = format!("{user} takes no invites from you.");
        return Err(Error::refuse(StatusCode::FORBIDDEN, ErrorCode::InviteBlocked, message));
    }
    Ok(())
}
