//! The rules for a change of membership.

use weft_store::json::Json;

use super::{AUTHORISER, Ruling, State, level::Level, require, third_party};
use crate::{
    JOIN_RULES,
    Membership::{Ban, Invite, Join, Knock, Leave},
    pdu::Pdu,
};

impl State<'_> {
    /// The join rule, if it is one that the room's version knows.
    fn join_rule(&self) -> Option<&'static str> {
        let Some(rule) = self.get(JOIN_RULES, "").and_then(|event| event.said("join_rule")) else {
            return Some("invite");
        };
        let known = [
            ("public", true),
            ("invite", true),
            ("knock", self.rules.knocking),
            ("restricted", self.rules.restricted_join_rule),
            ("knock_restricted", self.rules.knock_restricted_join_rule),
        ];
        known.into_iter().find(|(name, known)| *known && rule.as_str() == Some(name)).map(|(name, _)| name)
    }

    fn check_authoriser(&self, join: &Pdu, to_invite: &Level) -> Ruling {
        let authoriser: String =
            join.field(AUTHORISER).ok_or("the room is restricted, and nobody authorised the join")?;
        require(self.membership(&authoriser) == Some(Join), "the join's authoriser is not in the room")?;
        require(self.level_of(&authoriser)? >= *to_invite, "the join's authoriser lacks the power to invite")
    }
}

pub(super) fn check(pdu: &Pdu, state: &State<'_>) -> Ruling {
    let (sender, target) =
        (pdu.signed_sender(), pdu.state_key.as_deref().ok_or("a membership event needs a state key")?);
    let wanted = pdu.said("membership").filter(|word| matches!(word, Json::String(_))).and(pdu.field("membership"));
    let wanted = wanted.ok_or("the membership is unknown")?;
    if wanted == Join && pdu.prev_events == [&*state.create.id] && state.is_founder(target) {
        return Ok(());
    }
    state.check_federation(target)?;
    // All four must be readable, whichever of them the change turns on.
    let (own, theirs) = (state.level_of(sender)?, state.level_of(target)?);
    let (to_invite, to_ban) = (state.level_to("invite")?, state.level_to("ban")?);
    let (acting, held) = (state.membership(sender), state.membership(target));
    let from_inside = || require(acting == Some(Join), "the sender is not in the room");
    if matches!(wanted, Join | Invite | Knock) {
        require(held != Some(Ban), "the user is banned")?;
    }
    match wanted {
        Join => {
            require(sender == target, "nobody can join for another user")?;
            match state.join_rule().ok_or("the join rule lets nobody in")? {
                "public" => Ok(()),
                _ if matches!(held, Some(Join | Invite)) => Ok(()),
                "restricted" | "knock_restricted" => state.check_authoriser(pdu, &to_invite),
                _ => Err("the user is not invited".to_owned()),
            }
        }
        Invite => {
            if let Some(invite) = pdu.said("third_party_invite") {
                return third_party::check(&invite, sender, target, state);
            }
            from_inside()?;
            require(held != Some(Join), "the user is in the room already")?;
            require(own >= to_invite, "the sender lacks the power to invite")
        }
        Knock => {
            require(matches!(state.join_rule(), Some("knock" | "knock_restricted")), "the join rule allows no knock")?;
            require(sender == target, "nobody can knock for another user")?;
            require(!matches!(held, Some(Join | Invite)), "the user is invited, or in the room, already")
        }
        Leave if sender == target => {
            require(matches!(held, Some(Join | Invite | Knock)), "the sender is not in the room")
        }
        Leave => {
            from_inside()?;
            require(held != Some(Ban) || own >= to_ban, "the sender lacks the power to unban")?;
            require(own >= state.level_to("kick")? && own > theirs, "the sender lacks the power to kick that user")
        }
        Ban => {
            from_inside()?;
            require(own >= to_ban && own > theirs, "the sender lacks the power to ban that user")
        }
    }
}
