//! What a room owes to application services. Only the room decides that a service may see one of its events.

use std::sync::Arc;

use ruma::{OwnedRoomId, OwnedUserId, UserId};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{EventNo, MEMBER, Membership, Pdu, Room, Roster, standing::Cause};
use crate::{
    Result,
    appservice::{
        Service,
        queue::{Owed, owe},
    },
};

/// A service's right to see one event, which `view::service` honours.
#[derive(Serialize, Deserialize)]
pub(crate) struct Pass {
    pub(super) room: OwnedRoomId,
    pub(super) cause: Cause,
    /// The stripped state that goes with an invite.
    pub(super) preview: Vec<String>,
}

impl Room<'_> {
    fn has_member_of(&mut self, service: &Service) -> Result<bool> {
        if let Some(known) = self.cache.services.get(&service.id) {
            return Ok(*known);
        }
        let found = service.is_in(self.txn, self.id)?;
        self.cache.services.insert(service.id.clone(), found);
        Ok(found)
    }

    fn is_followed_by(&mut self, service: &Service) -> Result<bool> {
        Ok(self.has_member_of(service)? || service.watches(self.txn, self.id)?)
    }

    /// The services that are owed `pdu`, by the state before it.
    pub(super) fn services_for(&mut self, pdu: &Pdu) -> Result<Vec<Arc<Service>>> {
        let (env, mut owed) = (self.env, Vec::new());
        for service in env.services.listening() {
            let wanted = match target(pdu).filter(|target| service.has_user(target)) {
                // It has the event already if that came by itself first.
                Some(target) => self.standing(target)?.is_none_or(|standing| standing.event_id != pdu.id),
                None => service.has_user(&pdu.sender) || self.is_followed_by(service)?,
            };
            owed.extend(wanted.then(|| service.clone()));
        }
        Ok(owed)
    }

    /// Owes `services` an event that has had its effect on the room.
    pub(super) fn tell_services(&mut self, services: &[Arc<Service>], pdu: &Pdu, event: EventNo) -> Result<()> {
        services.iter().try_for_each(|service| self.issue_pass(service, pdu, Cause::Inside(event)))
    }

    /// Owes a local user's membership event that is not being appended to the services that have that user.
    pub(super) fn tell_services_of(&mut self, user: &UserId, pdu: &Pdu, cause: &Cause) -> Result<()> {
        let env = self.env;
        let mut services = env.services.listening().filter(|service| service.has_user(user));
        services.try_for_each(|service| self.issue_pass(service, pdu, cause.clone()))
    }

    fn issue_pass(&mut self, service: &Service, pdu: &Pdu, cause: Cause) -> Result<()> {
        let standing = target(pdu).filter(|target| service.has_user(target)).map(|target| self.standing(target));
        let invite = standing.transpose()?.flatten().filter(|standing| standing.membership == Membership::Invite);
        let preview = invite.map(|invite| invite.preview).unwrap_or_default();
        owe(self.txn, service, &Owed::Event(Pass { room: self.id.to_owned(), cause, preview }));
        Ok(())
    }

    /// Follows a join or a departure, once the roster shows it.
    pub(super) fn member_moved_for_services(&mut self, user: &UserId, joined: bool) -> Result<()> {
        let env = self.env;
        for service in env.services.listening() {
            let own = service.has_user(user);
            if own {
                self.cache.services.remove(&service.id);
            }
            if !service.encrypts {
                continue;
            }
            let locals = || Roster(self.txn).members_on(self.id, env.signer.name());
            let alone = own && !locals()?.iter().any(|other| other != user && service.has_user(other));
            let mut moved: Vec<OwnedUserId> = if alone { Roster(self.txn).members(self.id)? } else { Vec::new() };
            moved.extend((!own && self.has_member_of(service)?).then(|| user.to_owned()));
            for user in moved {
                owe(self.txn, service, &if joined { Owed::KeysChanged(user) } else { Owed::Parted(user) });
            }
        }
        Ok(())
    }

    /// Follows an invite that is made, or that ends with no join.
    pub(super) fn invite_moved_for_services(&mut self, user: &UserId, invited: bool) -> Result<()> {
        let env = self.env;
        for service in env.services.listening().filter(|service| service.encrypts && !service.has_user(user)) {
            if self.has_member_of(service)? {
                let user = user.to_owned();
                owe(self.txn, service, &if invited { Owed::KeysChanged(user) } else { Owed::Parted(user) });
            }
        }
        Ok(())
    }

    /// Owes a typing notice or a receipt to the services that follow the room. One that is `private` to a user goes
    /// only to the services that have that user.
    pub(crate) fn tell_services_briefly(
        &mut self,
        kind: &str,
        private: Option<&UserId>,
        content: impl Fn(&Self) -> Result<Value>,
    ) -> Result<()> {
        let env = self.env;
        for service in env.services.listening().filter(|service| service.ephemeral) {
            if private.map_or_else(|| self.is_followed_by(service), |user| Ok(service.has_user(user)))? {
                let event = serde_json::json!({"type": kind, "room_id": self.id, "content": content(self)?});
                owe(self.txn, service, &Owed::Ephemeral(event.to_string()));
            }
        }
        Ok(())
    }
}

fn target(pdu: &Pdu) -> Option<&UserId> {
    pdu.state_key.as_deref().filter(|_| pdu.kind == MEMBER)?.try_into().ok()
}
