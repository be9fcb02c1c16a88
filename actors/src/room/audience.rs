//! Which other servers get what a room sends: the followers of its feed, which are kept in line with the roster.

use std::{collections::BTreeSet, mem};

use ruma::{OwnedRoomId, OwnedServerName, RoomId, ServerName, UserId};

use super::{EventNo, Membership, Pdu, Room, Roster};
use crate::{
    Error, Result,
    db::{Txn, owners_after},
    e2ee, ephemeral, link,
};

/// About how many rooms and followers one batch of the migration takes.
const MIGRATED_AT_ONCE: usize = 1000;

/// What a turn has done to the roster that the followers don't show yet.
#[derive(Default)]
pub(super) struct Drift {
    servers: bool,
    /// This server has come into the room.
    entered: bool,
}

/// Who is owed an event.
pub(super) struct Audience {
    followers: bool,
    /// The sender's server, unless it is ours.
    origin: Option<OwnedServerName>,
    /// A server that is no follower.
    outsider: Option<OwnedServerName>,
}

/// Makes the followers of a room the other servers of its roster, and says how many changed.
fn align(txn: &mut Txn, room: &RoomId, ours: &ServerName) -> Result<usize> {
    let old = BTreeSet::from_iter(link::followers(txn, room)?);
    let new: BTreeSet<_> = Roster(txn).servers(room)?.into_iter().filter(|server| server != ours).collect();
    let changed: Vec<_> = old.symmetric_difference(&new).collect();
    changed.iter().for_each(|server| link::set_following(txn, room, server, new.contains(*server)));
    Ok(changed.len())
}

/// The step to format 2, in which rooms have followers. The cursor is the last room that is done.
pub(crate) fn enrol_followers(txn: &mut Txn, cursor: &[u8]) -> Result<Option<Vec<u8>>> {
    let Some(ours) = crate::claim::owner(txn)? else { return Ok(None) };
    let (last, mut work) = (str::from_utf8(cursor).map_err(Error::invariant)?, 0);
    for id in owners_after::<RoomId>(txn, Some(last), MIGRATED_AT_ONCE)? {
        work += 1 + align(txn, &OwnedRoomId::try_from(id.as_str()).map_err(Error::invariant)?, &ours)?;
        if work >= MIGRATED_AT_ONCE {
            return Ok(Some(id.into_bytes()));
        }
    }
    Ok(None)
}

impl Room<'_> {
    /// Must be called in any turn that changes what [`Roster::servers`] gives other than by a join or a departure.
    pub(super) fn servers_changed(&mut self) {
        self.drift.servers = true;
    }

    /// Runs before an event is sent and at the end of the turn, so that a server still gets the event that put it out.
    pub(super) fn settle_followers(&mut self) -> Result<()> {
        let (Drift { servers, entered }, ours) = (mem::take(&mut self.drift), self.env.signer.name());
        if servers || entered {
            align(self.txn, self.id, ours)?;
        }
        if entered && link::has_followers(self.txn, self.id)? {
            for user in Roster(self.txn).members_on(self.id, ours)? {
                ephemeral::presence::introduce(self, &user, None)?;
                if e2ee::needs_introducing(self.txn, self.id, &user)? {
                    link::post_introduction(self.txn, self.id, &user)?;
                }
            }
        }
        Ok(())
    }

    /// Follows a join or a departure, once the roster shows it. `first` says that the user's server had nobody here.
    pub(super) fn tell_of_member(&mut self, user: &UserId, joined: bool, first: bool, cause: EventNo) -> Result<()> {
        let server = user.server_name();
        if !joined {
            if !Roster(self.txn).has_member_on(self.id, server)? {
                self.servers_changed();
            }
            ephemeral::typing::record(self, user, false)?;
        } else if self.is_local(user) {
            self.drift.entered |= first;
            if !self.drift.entered {
                ephemeral::presence::introduce(self, user, None)?;
            }
        } else if first && !link::is_follower(self.txn, self.id, server)? {
            self.welcome(server, cause)?;
        }
        Ok(())
    }

    fn welcome(&mut self, server: &ServerName, cause: EventNo) -> Result<()> {
        link::set_following(self.txn, self.id, server, true);
        // The servers that we find in a room are told of our users together.
        if self.is_resident() && !self.drift.entered {
            for member in Roster(self.txn).members_on(self.id, self.env.signer.name())? {
                ephemeral::presence::introduce(self, &member, Some(server))?;
            }
            e2ee::server_arrived(self.txn, self.id, server);
        }
        // What we sent while this server's join was on its way did not go to it. Our tips let it fetch the rest.
        for tip in self.head.extremities.iter().map(|extremity| extremity.event).collect::<Vec<_>>() {
            let stored = self.data().shared(tip)?;
            // A join through another server was passed on by that one.
            let passed_on = stored.states.is_some_and(|states| states.claimed);
            if tip != cause && !passed_on && self.is_local(&stored.sender) {
                link::owe_pdu(self.txn, server, self.id, tip);
            }
        }
        Ok(())
    }

    /// Who is owed `pdu`, by the state before it.
    pub(super) fn audience(&mut self, pdu: &Pdu) -> Result<Audience> {
        self.settle_followers()?;
        let (origin, mut outsider) = (pdu.sender.server_name(), None);
        // An invited or knocking user's server may have nobody in the room, but must hear how that ended.
        if let Some((target, Membership::Leave | Membership::Ban)) = pdu.membership()
            && !self.is_local(target)
            && target.server_name() != origin
            && matches!(self.membership(target)?, Some(Membership::Invite | Membership::Knock))
            && !link::is_follower(self.txn, self.id, target.server_name())?
        {
            outsider = Some(target.server_name().to_owned());
        }
        let origin = (!self.is_local(&pdu.sender)).then(|| origin.to_owned());
        Ok(Audience { followers: link::has_followers(self.txn, self.id)?, origin, outsider })
    }

    pub(super) fn federate(&mut self, event: EventNo, Audience { followers, origin, outsider }: Audience) {
        if followers {
            link::post_event(self.txn, self.id, event, origin);
        }
        if let Some(server) = outsider {
            link::owe_pdu(self.txn, &server, self.id, event);
        }
    }
}
