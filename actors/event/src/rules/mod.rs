//! The authorization rules, as functions of an event and the state that it is checked against.
//!
//! Where Synapse departs from the spec so do these, since a server that judges one event differently loses the room.
//! What makes Synapse's own check fail, such as a level that is no number, is a refusal here. `docs/evidence/correctness.md`
//! lists the departures, and `oracle/judge` holds these rules against Synapse's.

mod create;
mod level;
mod member;
mod power;
mod third_party;

use ruma::room_version_rules::AuthorizationRules;
use serde_json::value::RawValue;
use weft_store::json::Json;

pub use self::{
    level::Level,
    power::{TABLES, THRESHOLDS},
};
use crate::{
    CREATE, JOIN_RULES, MEMBER, Membership, POWER_LEVELS, REDACTION, Slot,
    pdu::{Pdu, domain, field, said},
};

pub const AUTHORISER: &str = "join_authorised_via_users_server";
pub const THIRD_PARTY_INVITE: &str = "m.room.third_party_invite";

/// What the rules make of something, or else which rule forbids the event.
pub type Ruling<T = ()> = Result<T, String>;

fn require(holds: bool, otherwise: &str) -> Ruling {
    if holds { Ok(()) } else { Err(otherwise.to_owned()) }
}

/// The slots that an event may cite. From version 12 the rules read the create event too, which is not cited.
pub fn slots(
    (kind, state_key): (&str, Option<&str>),
    sender: &str,
    content: &RawValue,
    rules: &AuthorizationRules,
) -> Ruling<Vec<Slot>> {
    let mut slots = Vec::new();
    if kind == CREATE {
        return Ok(slots);
    }
    let mut add = |kind: &str, key: &str| {
        let slot = (kind.to_owned(), key.to_owned());
        if !slots.contains(&slot) {
            slots.push(slot);
        }
    };
    add(POWER_LEVELS, "");
    add(MEMBER, sender);
    if !rules.room_create_event_id_as_room_id {
        add(CREATE, "");
    }
    if kind == MEMBER {
        add(MEMBER, state_key.ok_or("a membership event needs a state key")?);
        let membership = said(content, "membership").ok_or("a membership event needs a `membership`")?;
        if matches!(membership.as_str(), Some("join" | "invite" | "knock")) {
            add(JOIN_RULES, "");
        }
        if membership.as_str() == Some("invite")
            && let Some(invite) = said(content, "third_party_invite")
        {
            add(THIRD_PARTY_INVITE, third_party::token(&invite)?);
        }
        if membership.as_str() == Some("join")
            && rules.restricted_join_rule
            && let Some(authoriser) = said(content, AUTHORISER)
        {
            add(MEMBER, authoriser.as_str().ok_or("the join's authoriser is no string")?);
        }
    }
    Ok(slots)
}

pub fn slots_of(pdu: &Pdu, rules: &AuthorizationRules) -> Ruling<Vec<Slot>> {
    slots((&pdu.kind, pdu.state_key.as_deref()), pdu.signed_sender(), &pdu.content, rules)
}

/// The rules that need no state, but only the events that `pdu` has `cited`.
pub fn check_citations(pdu: &Pdu, cited: &[&Pdu], rules: &AuthorizationRules) -> Ruling {
    require(!pdu.has_long_key(), "its sender, type or state key is longer than 255 bytes")?;
    if pdu.kind == CREATE {
        return create::check(pdu, rules);
    }
    let mut open = slots_of(pdu, rules)?;
    for event in cited {
        let slot = open.iter().position(|(kind, key)| event.kind == *kind && event.state_key.as_ref() == Some(key));
        open.swap_remove(slot.ok_or_else(|| format!("the auth event {} is unexpected, or a duplicate", event.id))?);
        if event.rejected {
            return Err(format!("the auth event {} was rejected", event.id));
        }
    }
    Ok(())
}

/// The events that the rules may read, with the create event among them.
pub struct State<'a> {
    events: &'a [&'a Pdu],
    create: &'a Pdu,
    rules: &'a AuthorizationRules,
}

fn find<'a>(events: &[&'a Pdu], kind: &str, key: &str) -> Option<&'a Pdu> {
    events.iter().find(|event| event.kind == kind && event.state_key.as_deref() == Some(key)).copied()
}

impl<'a> State<'a> {
    pub fn new(events: &'a [&'a Pdu], rules: &'a AuthorizationRules) -> Ruling<Self> {
        Ok(Self {
            events,
            create: find(events, CREATE, "").ok_or("there is no create event among its auth events")?,
            rules,
        })
    }

    fn get(&self, kind: &str, key: &str) -> Option<&'a Pdu> {
        find(self.events, kind, key)
    }

    fn membership(&self, user: &str) -> Option<Membership> {
        self.get(MEMBER, user)?.field("membership")
    }

    /// Refuses a user whose server may have no part in the room.
    fn check_federation(&self, user: &str) -> Ruling {
        let server = domain(user).ok_or("a user ID needs a colon")?;
        let open = || self.create.said("m.federate").is_none_or(|flag| flag == Json::Bool(true));
        require(Some(server) == domain(self.create.signed_sender()) || open(), "the room is not federated")
    }
}

/// The rules that depend on state. `events` holds the create event, and what there is in the slots that `pdu` reads.
pub fn check(pdu: &Pdu, events: &[&Pdu], rules: &AuthorizationRules) -> Ruling {
    if pdu.kind == CREATE {
        return Ok(());
    }
    let (state, sender, key) = (State::new(events, rules)?, pdu.signed_sender(), pdu.state_key.as_deref());
    state.check_federation(sender)?;
    if pdu.kind == "m.room.aliases" && rules.special_case_room_aliases {
        return require(key == domain(sender), "a server may set only its own aliases");
    }
    if pdu.kind == MEMBER {
        return member::check(pdu, &state);
    }
    require(state.membership(sender) == Some(Membership::Join), "the sender is not in the room")?;
    let own = state.level_of(sender)?;
    if pdu.kind == THIRD_PARTY_INVITE {
        return require(own >= state.level_to("invite")?, "the sender lacks the power to invite");
    }
    require(own >= state.level_to_send(pdu)?, "the sender lacks the power to send events of this type")?;
    require(key.is_none_or(|key| !key.starts_with('@') || key == sender), "the state key is another user's")?;
    match pdu.kind.as_str() {
        POWER_LEVELS => power::check(pdu, &own, &state),
        REDACTION if rules.special_case_room_redaction => {
            // As in Synapse, one that names no target passes. That is how a redaction looks once it is redacted itself.
            let target = field::<String>(&pdu.json, "redacts");
            let at_home = target.is_none_or(|target| domain(&target) == domain(pdu.id.as_str()));
            require(own >= state.level_to("redact")? || at_home, "the sender lacks the power to redact that event")
        }
        // The level decides only whether the redaction takes effect, but it must be readable.
        REDACTION => state.level_to("redact").map(drop),
        _ => Ok(()),
    }
}
