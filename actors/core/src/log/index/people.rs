//! The user directory's index.

use ruma::{OwnedRoomId, OwnedUserId, UserId};
use weft_event::{MEMBER, Membership, pdu::field};
use weft_store::{
    Result,
    db::{Global, Table},
};

use crate::log::record::tables::EVENTS;
use crate::log::{
    record::{event::StoredEvent, state::Entry},
    turn::Room,
};

/// Every joined member of every room, with a remote one's name in that room. Each room's actor writes its own rows.
pub const PEOPLE: Table<Global, (OwnedUserId, OwnedRoomId), Option<String>> = Table::new("people");

const MAX_NAME_CHARS: usize = 256;

impl Room<'_> {
    /// Follows a change of `user`'s slot in the current state.
    pub(crate) fn index_member(&mut self, user: &UserId, old: Option<Entry>, new: Option<Entry>) -> Result<()> {
        let joined = |entry: &Entry| entry.membership == Some(Membership::Join);
        if let Some(entry) = new.filter(joined) {
            let mut name: Option<String> = None;
            if !self.is_local(user) {
                let event = EVENTS.of(self.id).require_once(self.txn, entry.event)?;
                name = field(event.content()?, "displayname");
            }
            let name = name.map(|name| name.chars().take(MAX_NAME_CHARS).collect());
            PEOPLE.of(&Global).put(self.txn, (user, self.id), &name);
        } else if old.filter(joined).is_some() {
            PEOPLE.of(&Global).delete(self.txn, (user, self.id));
        }
        Ok(())
    }

    pub(super) fn unindex_name(&mut self, stored: &StoredEvent) -> Result<()> {
        let user = &stored.sender;
        if stored.kind == MEMBER
            && self.membership(user)? == Some(Membership::Join)
            && self.current(MEMBER, user.as_str())?.is_some_and(|current| current.id == stored.id)
        {
            PEOPLE.of(&Global).put(self.txn, (user, self.id), &None);
        }
        Ok(())
    }
}

weft_store::catalog!(PEOPLE);
