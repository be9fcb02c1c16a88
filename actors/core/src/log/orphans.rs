//! Memberships that a room holds for an earlier owner of a local name, as after the server was set up afresh or restored.
//!
//! Such a membership gives no standing, so whoever has the name now sees nothing of the room.

use ruma::{OwnedUserId, RoomId, UserId};
use weft_event::{Membership, Pdu};
use weft_store::{Result, db::Table};

use super::turn::Room;

const ORPHANS: Table<RoomId, OwnedUserId, ()> = Table::new("orphans");

/// Who had a name at some time.
#[derive(Clone, Copy)]
pub enum Owner {
    /// The account that has it now.
    Present,
    /// The present account was made later.
    Earlier,
    /// No account has it.
    Nobody,
}

impl Room<'_> {
    pub fn orphans(&self) -> Result<Vec<OwnedUserId>> {
        Ok(ORPHANS.of(self.id).all(self.txn)?.into_iter().map(|(user, ())| user).collect())
    }

    pub fn is_orphan(&self, user: &UserId) -> Result<bool> {
        Ok(ORPHANS.of(self.id).get(self.txn, user)?.is_some())
    }

    /// Records and says whether the `membership` that `pdu` gives `user` is an earlier owner's. If `pdu` was `appended`, it did
    /// not come as part of a state.
    pub(crate) fn note_owner(
        &mut self,
        user: &UserId,
        membership: Membership,
        pdu: &Pdu,
        appended: bool,
    ) -> Result<bool> {
        let has_been_in =
            self.standing(user)?.is_some_and(|old| old.membership < Membership::Leave || old.departed.is_some());
        // A clock may have been set back since the account was made, and one may invite a name before it is taken.
        let just_sent = appended && self.is_local(&pdu.sender);
        let orphaned = membership <= Membership::Invite
            && !has_been_in
            && match self.features().owner_at(self, user, pdu.ts.get().into())? {
                Owner::Present => false,
                Owner::Earlier => !just_sent,
                Owner::Nobody => !just_sent || membership == Membership::Join,
            };
        if orphaned {
            ORPHANS.of(self.id).put(self.txn, user, &());
            self.features().orphan_found(self);
        } else if self.is_orphan(user)? {
            ORPHANS.of(self.id).delete(self.txn, user);
        }
        Ok(orphaned)
    }
}

weft_store::catalog!(ORPHANS);
