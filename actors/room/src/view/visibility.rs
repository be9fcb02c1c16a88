//! History visibility for users.

use weft_core::log::record::{
    event::{Fate, StoredEvent},
    state::{StateId, Visibility},
};
use weft_event::{MEMBER, Membership};
use weft_store::Result;

use super::RoomView;

/// What one state says of a viewer.
#[derive(Clone, Copy)]
pub(super) struct Access {
    state: StateId,
    visibility: Visibility,
    pub membership: Option<Membership>,
}

/// The last state that was looked at. Neighbouring events mostly share theirs.
#[derive(Default)]
pub(super) struct AccessMemo(Option<Access>);

impl RoomView<'_> {
    fn access(&self, memo: &mut AccessMemo, state: StateId) -> Result<Access> {
        if let Some(access) = memo.0.filter(|access| access.state == state) {
            return Ok(access);
        }
        let data = self.data();
        let membership = self.membership_in(state)?;
        let visibility = data.visibility(if weft_store::plants::planted!("visibility_as_of_now") {
            self.reach.state
        } else {
            state
        })?;
        Ok(*memo.0.insert(Access { state, visibility, membership }))
    }

    /// The viewer's access just after `event`, if they may see it.
    ///
    /// An event that changes the visibility or the viewer's membership is seen if either side of it allows that.
    pub(super) fn access_to(&self, memo: &mut AccessMemo, event: &StoredEvent) -> Result<Option<Access>> {
        let (Fate::Logged(pos), Some(states), false) = (event.fate, event.states, event.withheld) else {
            return Ok(None);
        };
        let allows = |access: Access| match access.visibility {
            Visibility::WorldReadable => true,
            _ if access.membership == Some(Membership::Join) => true,
            Visibility::Shared => self.insider && pos < self.reach.end,
            Visibility::Invited => access.membership == Some(Membership::Invite),
            Visibility::Joined => false,
        };
        let (before, after) = (self.access(memo, states.before)?, self.access(memo, states.after)?);
        let own = event.kind == MEMBER && event.state_key.as_deref() == Some(self.viewer.user.as_str());
        let ends_invite = own && before.membership == Some(Membership::Invite);
        Ok((self.sees_all || allows(before) || allows(after) || ends_invite).then_some(after))
    }
}
