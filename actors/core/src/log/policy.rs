//! Policy servers: a room may name a server whose signature each new event needs.

use ruma::{
    SigningKeyAlgorithm,
    events::room::policy::{POLICY_SERVER_ED25519_SIGNING_KEY_ID, RoomPolicyEventContent},
    room_version_rules::RoomVersionRules,
};
use weft_event::{Pdu, pdu::seal};
use weft_store::Result;

use super::{
    record::{data::RoomData, roster::Roster, state::StateId},
    turn::Room,
};

const POLICY: &str = "m.room.policy";

#[derive(Clone)]
pub struct Policy {
    pub content: RoomPolicyEventContent,
    pub rules: RoomVersionRules,
}

impl Policy {
    pub fn is_met_by(&self, pdu: &Pdu) -> Result<bool> {
        if pdu.kind == POLICY && pdu.state_key.as_deref() == Some("") {
            return Ok(true);
        }
        let event = pdu.fields()?;
        let own = event.get("signatures").and_then(|all| all.get(self.content.via.as_str()));
        let signature = own.and_then(|own| own.get(POLICY_SERVER_ED25519_SIGNING_KEY_ID)?.as_str());
        let (Some(key), Some(signature)) = (self.content.public_keys.get(&SigningKeyAlgorithm::Ed25519), signature)
        else {
            return Ok(false);
        };
        Ok(weft_event::is_signature(key.as_bytes(), signature, &seal::signed_bytes(&event, &self.rules)?))
    }
}

impl RoomData<'_> {
    /// The policy in the `current` state, if there is one in force and `pdu` lacks its signature.
    pub fn unmet_policy(&self, current: StateId, rules: &RoomVersionRules, pdu: &Pdu) -> Result<Option<Policy>> {
        let Some(policy) = self.policy(current, rules)? else { return Ok(None) };
        Ok((!policy.is_met_by(pdu)?).then_some(policy))
    }

    pub fn policy(&self, current: StateId, rules: &RoomVersionRules) -> Result<Option<Policy>> {
        let Some(event) = self.state_event(current, POLICY, "")? else { return Ok(None) };
        let Ok(content) = serde_json::from_str::<RoomPolicyEventContent>(event.content()?.get()) else {
            return Ok(None);
        };
        // Weft is no policy server itself.
        let in_force = content.public_keys.contains_key(&SigningKeyAlgorithm::Ed25519)
            && content.via != self.env.signer.name()
            && Roster(self.read).has_member_on(self.id, &content.via)?;
        Ok(in_force.then(|| Policy { content, rules: rules.clone() }))
    }
}

impl Room<'_> {
    /// The policy whose server has yet to sign `pdu`. It is not troubled with an event that the room's rules refuse.
    pub fn policy_to_ask(&mut self, pdu: &Pdu) -> Result<Option<Policy>> {
        let policy = self.data().unmet_policy(self.head.mark.state, &self.rules, pdu)?;
        policy.map(|policy| self.check(pdu).map(|()| policy)).transpose()
    }
}
