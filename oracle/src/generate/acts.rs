//! What happens in a generated room. Most of it is allowed where it stands, so that it is a merge that undoes it.

use serde_json::{Value, json};

use self::Move::*;
use super::Dice;
use crate::{Act, Author, Dag, State};

pub const BOB: &str = "@bob:b.test";
pub const CAROL: &str = "@carol:c.test";
pub const DAVE: &str = "@dave:b.test";
const USERS: [&str; 6] = [Author::CREATOR, BOB, CAROL, DAVE, "@erin:c.test", "@frank:a.test"];

#[derive(Clone, Copy)]
enum Move {
    Message,
    Setting,
    Aliases,
    Rename,
    Join,
    Knock,
    Leave,
    Invite,
    Kick,
    /// Bans one particular user, or unbans him if he is banned.
    Feud,
    Ban,
    Power,
    JoinRule,
}

const EVERYTHING: &[Move] =
    &[Message, Setting, Setting, Aliases, Rename, Join, Join, Knock, Leave, Invite, Kick, Ban, Power, Power, JoinRule];

#[derive(Clone, Copy)]
pub struct Theme {
    moves: &'static [Move],
    pub join_rule: Option<&'static str>,
    pub starts_with_ban: bool,
}

const fn theme(moves: &'static [Move], join_rule: Option<&'static str>) -> Theme {
    Theme { moves, join_rule, starts_with_ban: false }
}

pub const THEMES: &[Theme] = &[
    // These two have no power events, so they keep to the edge of what the guard of case 2 lets through.
    theme(&[Message, Message, Message, Setting, Setting, Join], None),
    theme(&[Setting, Setting, Rename, Join, Leave, Invite], None),
    theme(&[Power, Power, Power, Setting, Setting, Kick], None),
    Theme { starts_with_ban: true, ..theme(&[Feud, Feud, Feud, Join, Ban, Setting], None) },
    theme(&[Invite, Invite, Join, Join, Leave, Kick, Rename, Setting], Some("invite")),
    theme(&[Join, Join, Join, Leave, Kick, Power, JoinRule], Some("restricted")),
    theme(&[Knock, Knock, Knock, Invite, Join, Kick, JoinRule], Some("knock")),
    theme(EVERYTHING, None),
];

/// The state that the next event follows.
pub struct Scene<'a, 'b> {
    pub dag: &'a Dag,
    pub state: &'a State,
    pub dice: &'a mut Dice<'b>,
    pub unruly: bool,
}

impl Scene<'_, '_> {
    fn content(&self, kind: &str, key: &str) -> Option<&Value> {
        let id = self.state.get(&(kind.to_owned(), key.to_owned()))?;
        Some(&self.dag.events[self.dag.index(id)?].act.content)
    }

    fn membership(&self, user: &str) -> &str {
        self.content("m.room.member", user).and_then(|content| content["membership"].as_str()).unwrap_or("leave")
    }

    /// One of `users` who has one of `memberships`. If there is none, or now and then in an unruly room, anyone.
    fn someone(&mut self, users: &[&'static str], memberships: &[&str]) -> &'static str {
        let fit = Vec::from_iter(users.iter().copied().filter(|user| memberships.contains(&self.membership(user))));
        if fit.is_empty() || self.unruly && self.dice.one_in(8) { self.dice.pick(&USERS) } else { self.dice.pick(&fit) }
    }

    pub fn act(mut self, theme: Theme) -> Act {
        let moves = if self.dice.one_in(10) { EVERYTHING } else { theme.moves };
        let (member, moderator) = (self.someone(&USERS, &["join"]), self.someone(&USERS[..3], &["join"]));
        match self.dice.pick(moves) {
            Message => Act::message(member),
            Setting => {
                let sender = self.dice.pick(&[moderator, moderator, member]);
                Act::state(sender, self.dice.pick(&["m.room.topic", "m.room.name", "m.room.avatar"]), json!({}))
            }
            Aliases => Act::state(member, "m.room.aliases", json!({})).keyed(self.dice.pick(&["a.test", "b.test"])),
            Rename => Act::member(member, member, "join"),
            Join => {
                let user = self.someone(&USERS, &["leave", "invite"]);
                let mut act = Act::member(user, user, "join");
                let rule = self.content("m.room.join_rules", "").and_then(|content| content["join_rule"].as_str());
                if rule.is_some_and(|rule| rule.ends_with("restricted")) {
                    act.content["join_authorised_via_users_server"] = moderator.into();
                }
                act
            }
            Knock => {
                let user = self.someone(&USERS, &["leave"]);
                Act::member(user, user, "knock")
            }
            Leave => {
                let user = self.someone(&USERS, &["join", "invite", "knock"]);
                Act::member(user, user, "leave")
            }
            Invite => Act::member(member, self.someone(&USERS, &["leave", "knock"]), "invite"),
            Kick => Act::member(moderator, self.someone(&USERS[1..], &["join", "invite", "knock", "ban"]), "leave"),
            Feud => Act::member(moderator, DAVE, if self.membership(DAVE) == "ban" { "leave" } else { "ban" }),
            Ban => Act::member(moderator, self.dice.pick(&USERS[1..]), "ban"),
            Power => {
                let mut content = self.content("m.room.power_levels", "").cloned().unwrap_or_else(|| json!({}));
                let level = self.dice.pick(&[0, 25, 50, 100]).into();
                match self.dice.below(4) {
                    3 => content[self.dice.pick(&["state_default", "invite", "ban", "users_default"])] = level,
                    _ => content["users"][self.dice.pick(&USERS[1..])] = level,
                }
                Act::state(moderator, "m.room.power_levels", content)
            }
            JoinRule => {
                let rule = self.dice.pick(&["public", "invite", "knock", "restricted", "knock_restricted"]);
                Act::state(moderator, "m.room.join_rules", json!({"join_rule": rule}))
            }
        }
    }
}
