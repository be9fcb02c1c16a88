//! Which other servers get what a room sends.

use std::collections::BTreeSet;

use ruma::{OwnedServerName, UserId};

use super::{EventNo, Membership, Pdu, Room};
use crate::{Result, link};

impl Room<'_> {
    /// Follows a join or a departure, once the roster shows it. `first` says that the user's server had nobody here.
    pub(super) fn tell_of_member(&mut self, user: &UserId, joined: bool, first: bool, cause: EventNo) -> Result<()> {
        let (env, server) = (self.env, user.server_name());
        crate::ephemeral::member_moved(self, env.signer.name(), user, joined, first)?;
        // What we sent while this server's join was on its way did not go to it. Our tips let it fetch the rest.
        if first && !self.is_local(user) {
            crate::e2ee::server_arrived(self.txn, self.id, server);
            for tip in self.head.extremities.iter().map(|extremity| extremity.event).collect::<Vec<_>>() {
                if tip != cause && self.is_local(&self.data().event(tip)?.sender) {
                    self.federate(tip, [server.to_owned()]);
                }
            }
        }
        Ok(())
    }

    /// The servers that are owed `pdu`, by the state before it.
    pub(super) fn audience(&self, pdu: &Pdu) -> Result<BTreeSet<OwnedServerName>> {
        let mut servers: BTreeSet<_> = self.data().servers()?.into_iter().collect();
        // An invited or knocking user's server may have nobody in the room, but must hear how that ended.
        if let Some((target, Membership::Leave | Membership::Ban)) = pdu.membership()
            && matches!(self.membership(target)?, Some(Membership::Invite | Membership::Knock))
        {
            servers.insert(target.server_name().to_owned());
        }
        servers.remove(self.env.signer.name());
        servers.remove(pdu.sender.server_name());
        Ok(servers)
    }

    pub(super) fn federate(&mut self, event: EventNo, servers: impl IntoIterator<Item = OwnedServerName>) {
        for server in servers {
            link::owe_pdu(self.txn, &server, self.id, event);
        }
    }
}
