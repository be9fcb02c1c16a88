//! From a deed to what its event says.

use serde_json::{Value, json};
use weft_oracle::{
    Act,
    model::{MEMBER, REDACTION, server_of},
};

use super::{
    Lab, VISITOR, counting_back,
    plan::{Acl, Deed, Voucher, Who},
};
use crate::{cluster::OUTSIDE, plan::Role};

/// What messages, names and topics are searched for.
pub const WORDS: [&str; 3] = ["apple", "pear", "plum"];
const LEVELS: &str = "m.room.power_levels";
const TOKEN: &str = "token";

impl Deed {
    fn target(&self) -> Option<Who> {
        match *self {
            Self::Power(who, _) | Self::Drag(who) | Self::Invite(who) | Self::Redeem(who, _) => Some(who),
            Self::Kick(who) | Self::Ban(who) | Self::Unban(who) => Some(who),
            _ => None,
        }
    }
}

impl Lab {
    /// `None` if it lacks its subject, or could put a home's admin out.
    pub(super) async fn act(&mut self, user: Who, room: usize, deed: &Deed) -> anyhow::Result<Option<Act>> {
        if matches!(deed, Deed::JoinRule(rule) if rule.ends_with("restricted")) {
            self.found(1 - room).await?;
        }
        let is_anchor = |who| matches!(who, Who::Person(it) if it.role == Role::Admin && it.server < VISITOR);
        let is_about_self = matches!(deed, Deed::Join | Deed::Knock | Deed::Leave | Deed::Rename);
        let is_nobody = matches!(deed.target(), Some(Who::Person(person)) if person.server > VISITOR);
        let unseats = is_anchor(user) && (is_about_self || deed.target().is_some_and(is_anchor));
        Ok(self.worded(&user.id(), room, deed).filter(|_| !unseats && !is_nobody))
    }

    fn worded(&self, sender: &str, room: usize, deed: &Deed) -> Option<Act> {
        let (site, serial) = (&self.sites[&room], self.serial);
        let (model, words) = (&site.model, format!("{} {serial}", WORDS[serial as usize % WORDS.len()]));
        let event = |kind, content| Act { kind, content, ..Act::message(sender) };
        let message = |more: Value| {
            let mut content = json!({"msgtype": "m.text", "body": words, "m.mentions": {}});
            more.as_object().into_iter().flatten().for_each(|(field, value)| content[field] = value.clone());
            event("m.room.message", content)
        };
        let pick = |back, kinds: &[&str]| {
            let fitting =
                Vec::from_iter(site.common().filter(|place| kinds.contains(&model.events[*place].text("type"))));
            counting_back(&fitting, back).map(|place| &model.events[place].id)
        };
        let relation = |kind: &str, back| Some(json!({"rel_type": kind, "event_id": pick(back, &["m.room.message"])?}));
        let state = |kind, content| Act::state(sender, kind, content);
        let mut levels = model.said(&model.current, LEVELS, "").clone();
        Some(match *deed {
            Deed::Say => message(json!({})),
            Deed::Notice => message(json!({"msgtype": "m.notice", "url": format!("mxc://hs0.test/{serial}")})),
            Deed::Mention(who) => message(json!({"m.mentions": {"user_ids": [who.id()]}})),
            Deed::MentionRoom => message(json!({"m.mentions": {"room": true}})),
            Deed::Thread(back) => message(json!({"m.relates_to": relation("m.thread", back)?})),
            Deed::Refer(back) => message(json!({"m.relates_to": relation("m.reference", back)?})),
            Deed::Edit(back) => {
                let new = json!({"msgtype": "m.text", "body": words});
                message(json!({"body": "* edited", "m.new_content": new, "m.relates_to": relation("m.replace", back)?}))
            }
            Deed::React(back) => {
                let mut relation = relation("m.annotation", back)?;
                relation["key"] = json!((serial % 2).to_string());
                event("m.reaction", json!({"m.relates_to": relation}))
            }
            Deed::Redact(back) => {
                let kinds = ["m.room.message", "m.reaction", "m.room.topic", "m.room.name", "m.room.create"];
                event(REDACTION, json!({"redacts": pick(back, &kinds)?}))
            }
            Deed::Topic => state("m.room.topic", json!({"topic": words})),
            Deed::Name => state("m.room.name", json!({"name": words})),
            Deed::Note(who) => state("org.example.note", json!({"text": serial})).keyed(&who.id()),
            Deed::Power(who, level) => {
                levels["users"][who.id()] = json!(level.min(99));
                state(LEVELS, levels)
            }
            Deed::Threshold(ref name, level) => {
                let table = if name.contains('.') { &mut levels["events"] } else { &mut levels };
                let is_level = table.get(name).is_none_or(Value::is_number);
                table[name] = is_level.then(|| json!(level.min(99)))?;
                state(LEVELS, levels)
            }
            Deed::Garble(kind) if server_of(sender) != OUTSIDE => {
                match kind % 5 {
                    0 => levels["kick"] = json!("high"),
                    1 => levels["events"] = json!([]),
                    2 => levels["events"]["m.room.topic"] = json!(true),
                    3 => levels["users"]["nobody"] = json!(0),
                    _ => levels["users"]["@nobody:hs0.test"] = Value::Null,
                }
                state(LEVELS, levels)
            }
            Deed::Offer => {
                let (key, url) = (self.peer.policy.public_key(), format!("https://{OUTSIDE}/{serial}"));
                let offer = json!({"display_name": "a friend", "key_validity_url": url, "public_key": key});
                state("m.room.third_party_invite", offer).keyed(TOKEN)
            }
            Deed::Redeem(who, voucher) if server_of(sender) == OUTSIDE => {
                let user = if voucher == Voucher::OtherUser { "@nobody:hs0.test".to_owned() } else { who.id() };
                let token = if voucher == Voucher::OtherToken { "other" } else { TOKEN };
                let mut signed = serde_json::from_value(json!({"mxid": user, "token": token})).ok()?;
                let signer = if voucher == Voucher::OtherKey { &self.peer.signer } else { &self.peer.policy };
                signer.sign_json(&mut signed).ok()?;
                let invite = json!({"display_name": "a friend", "signed": signed});
                state(MEMBER, json!({"membership": "invite", "third_party_invite": invite})).keyed(&who.id())
            }
            Deed::JoinRule(ref rule) => {
                let other = self.sites.get(&(1 - room)).map(|other| &other.model.id);
                let allow = Vec::from_iter(other.map(|id| json!({"type": "m.room_membership", "room_id": id})));
                state("m.room.join_rules", json!({"join_rule": rule, "allow": allow}))
            }
            Deed::Visibility(ref setting) => state("m.room.history_visibility", json!({"history_visibility": setting})),
            Deed::Acl(acl) => state(
                "m.room.server_acl",
                match acl {
                    Acl::Open => json!({"allow": ["*"], "deny": ["rogue"]}),
                    Acl::DenyRogue => json!({"allow": ["*"], "deny": ["rog*"]}),
                    Acl::AllowOthers => json!({"allow": ["hs?.test"]}),
                },
            ),
            Deed::Policy(true) => {
                let keys = json!({"ed25519": self.peer.policy.public_key()});
                state("m.room.policy", json!({"via": OUTSIDE, "public_keys": keys}))
            }
            Deed::Policy(false) => state("m.room.policy", json!({})),
            Deed::Join => Act::member(sender, sender, "join"),
            Deed::Knock => Act::member(sender, sender, "knock"),
            Deed::Leave => Act::member(sender, sender, "leave"),
            Deed::Rename if model.is_joined(sender) => {
                state(MEMBER, json!({"membership": "join", "displayname": format!("name {serial}")})).keyed(sender)
            }
            Deed::Drag(who) if who.id() != sender => Act::member(sender, &who.id(), "join"),
            Deed::Rename | Deed::Drag(_) | Deed::Garble(_) | Deed::Redeem(..) => return None,
            Deed::Invite(who) => Act::member(sender, &who.id(), "invite"),
            Deed::Kick(who) | Deed::Unban(who) => Act::member(sender, &who.id(), "leave"),
            Deed::Ban(who) => Act::member(sender, &who.id(), "ban"),
        })
    }

    /// Whether `user` is in a room that opens `room`, or needs no such room.
    pub(super) fn may_be_vouched_for(&self, user: &str, room: usize) -> bool {
        let opens = |id: &&str| self.sites.values().any(|site| site.model.id == *id && site.model.is_joined(user));
        self.sites[&room].model.gateways(user).is_none_or(|rooms| rooms.iter().any(opens))
    }

    /// Names `authoriser` in a join that needs one.
    pub(super) fn vouched(&self, mut act: Act, room: usize, authoriser: &str) -> Act {
        if act.content["membership"] == "join" && self.sites[&room].model.gateways(&act.sender).is_some() {
            act.content["join_authorised_via_users_server"] = json!(authoriser);
        }
        act
    }
}
