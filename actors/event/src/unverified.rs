//! Events from peers, from their JSON to a [`Pdu`] whose signatures were checked.

use std::collections::BTreeMap;

use ruma::{OwnedServerName, ServerName, room_version_rules::RoomVersionRules, signatures::PublicKeyMap};
use serde_json::value::RawValue;
use weft_store::{Error, Result, json::Json, nesting::is_deeper_than};

use crate::{
    MEMBER, Membership, memo,
    pdu::{
        Pdu, domain,
        format::{self, Source},
        malformed, seal,
    },
    rules::AUTHORISER,
};

/// Many JSON parsers stop at 128 levels, and an event sits some levels down in a response. A deeper event is kept as
/// if redacted.
const MAX_DEPTH: usize = 111;
/// What Synapse leaves out of an event's hash, so that nobody vouches for it.
const UNVOUCHED: [&str; 3] = ["age_ts", "destinations", "outlier"];

/// A well-formed event from a peer.
pub struct Unverified {
    pdu: Pdu,
    signed: Vec<u8>,
    /// Whether the event will be kept as it came, and not redacted.
    whole: bool,
    /// Each server that must have signed, with its signatures by key ID.
    signatures: BTreeMap<OwnedServerName, BTreeMap<String, String>>,
}

fn is_third_party_invite(pdu: &Pdu) -> bool {
    pdu.kind == MEMBER
        && pdu.field("membership") == Some(Membership::Invite)
        && pdu.said("third_party_invite").is_some()
}

fn signers(pdu: &Pdu, whole: bool, rules: &RoomVersionRules) -> Result<Vec<OwnedServerName>> {
    let mut signers = Vec::new();
    // The rules check a third-party invite in its sender's place, unless redaction turns it into a plain one.
    if !(is_third_party_invite(pdu) && (whole || is_third_party_invite(&pdu.redacted(rules)?))) {
        signers.push(pdu.sender.server_name().to_owned());
    }
    // Otherwise anyone could take an ID from its server. Synapse lets that pass in a third-party invite.
    if rules.signatures.check_event_id_server {
        signers.push(pdu.id.server_name().ok_or_else(|| malformed("its ID names no server"))?.to_owned());
    }
    if rules.signatures.check_join_authorised_via_users_server
        && pdu.kind == MEMBER
        && pdu.field("membership") == Some(Membership::Join)
        && let Some(authoriser) = pdu.said(AUTHORISER)
    {
        let server = authoriser.as_str().and_then(domain).and_then(|server| ServerName::parse(server).ok());
        signers.push(server.ok_or_else(|| malformed("its authoriser names no server"))?);
    }
    Ok(signers)
}

impl Pdu {
    /// An event from Synapse's database, and whether its content is the one that was hashed. If not, it comes back redacted.
    ///
    /// Synapse checked its signatures when it came, perhaps with a key that nobody has now.
    pub fn imported(json: &[u8], rules: &RoomVersionRules) -> Result<(Self, bool)> {
        let mut event =
            Json::from_slice(json).and_then(Json::into_object).ok_or_else(|| malformed("it is no JSON object"))?;
        event.retain(|name, _| name != "unsigned" && !UNVOUCHED.contains(&name.as_str()));
        let (pdu, _) = Self::checked(&event, rules, Source::Imported)?;
        let whole =
            seal::matches_hash(&event).unwrap_or(false) && !is_deeper_than(MAX_DEPTH, pdu.json.get().as_bytes());
        Ok((if whole { pdu } else { pdu.redacted(rules)? }, whole))
    }
}

impl Unverified {
    pub fn parse(json: &RawValue, rules: &RoomVersionRules) -> Result<Self> {
        Self::read(json, rules, Source::Peer)
    }

    /// As [`Self::parse`], for backfill: there were once no limits on how many events one may cite.
    pub fn parse_historic(json: &RawValue, rules: &RoomVersionRules) -> Result<Self> {
        Self::read(json, rules, Source::History)
    }

    fn read(json: &RawValue, rules: &RoomVersionRules, source: Source) -> Result<Self> {
        let event = Json::parse(json).and_then(Json::into_object);
        let mut event = event.ok_or_else(|| malformed("it is no JSON object that can be signed"))?;
        event.remove("unsigned");
        format::check_numbers(&event, rules)?;
        format::blank_number_content(&mut event);
        event.retain(|name, _| !UNVOUCHED.contains(&name.as_str()));
        let (pdu, signed) = Pdu::checked(&event, rules, source)?;
        let whole = seal::matches_hash(&event)? && !is_deeper_than(MAX_DEPTH, pdu.json.get().as_bytes());
        let signatures = signers(&pdu, whole, rules)?.into_iter().map(|server| {
            let own = event.get("signatures").and_then(|all| all.get(server.as_str())?.as_object());
            let own = own.into_iter().flatten().filter_map(|(id, text)| Some((id.clone(), text.as_str()?.to_owned())));
            (server, own.collect())
        });
        Ok(Self { signatures: signatures.collect(), pdu, signed, whole })
    }

    /// What the event says of itself.
    pub fn claims(&self) -> &Pdu {
        &self.pdu
    }

    /// Whether its content is the one that was hashed.
    pub fn is_whole(&self) -> bool {
        self.whole
    }

    /// Each server whose signature the event needs, with the IDs of the keys that it is said to have signed with.
    pub fn signers(&self) -> impl Iterator<Item = (&OwnedServerName, Vec<String>)> {
        self.signatures.iter().map(|(server, by_key)| (server, by_key.keys().cloned().collect()))
    }

    /// The servers that have signed with none of `keys`, or wrongly with one of them.
    fn failing_signers(&self, keys: &PublicKeyMap) -> impl Iterator<Item = &OwnedServerName> {
        let failing = self.signatures.iter().filter(|(server, by_key)| {
            let usable = by_key.iter().filter(|(id, _)| id.starts_with("ed25519:"));
            let mut known =
                usable.filter_map(|(id, text)| Some((keys.get(server.as_str())?.get(id)?, text))).peekable();
            known.peek().is_none() || !known.all(|(key, text)| seal::is_signature(key.as_bytes(), text, &self.signed))
        });
        failing.map(|(server, _)| server)
    }

    /// Whether a server for which `keys` has an entry has not signed.
    pub fn is_disowned(&self, keys: &PublicKeyMap) -> bool {
        self.failing_signers(keys).any(|server| keys.contains_key(server.as_str()))
    }

    /// Checks the signatures. An event whose content does not match its hash comes back redacted.
    pub fn verify(self, keys: &PublicKeyMap, rules: &RoomVersionRules) -> Result<Pdu> {
        let (pdu, outcome) = self.examine(keys, rules);
        outcome.map(|()| pdu)
    }

    /// As [`Self::verify`], but an event that fails comes back too, as what it says of itself.
    pub fn examine(self, keys: &PublicKeyMap, rules: &RoomVersionRules) -> (Pdu, Result<()>) {
        let each_key =
            keys.iter().flat_map(|(server, set)| set.iter().map(move |(id, key)| (server, id, key.as_bytes())));
        let mut failing = None;
        memo::holds((&self.signed, &self.signatures, Vec::from_iter(each_key)), || {
            failing = self.failing_signers(keys).next();
            failing.is_none()
        });
        let forged = |server| format!("The signatures of {} are not valid: it lacks that of {server}.", self.pdu.id);
        let outcome = failing.map(forged).map_or(Ok(()), |message| Err(Error::forbidden(message)));
        if self.whole || weft_store::plants::planted!("content_hash_unchecked") {
            return (self.pdu, outcome);
        }
        match self.pdu.redacted(rules) {
            Ok(redacted) => (redacted, outcome),
            Err(error) => (self.pdu, Err(error)),
        }
    }
}
