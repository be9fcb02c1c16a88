//! New accounts on the first server, and the tokens that admit them while registration is closed.

use std::collections::BTreeMap;

use serde_json::json;

use super::{
    Ask, Model, Subject, Who,
    pattern::by,
    probe::Newcomer,
    step::{EXCLUSIVE, FORBIDDEN, NOT_FOUND},
};

#[derive(Default)]
pub(super) struct Registration {
    pub closed: bool,
    /// How many uses each token allows, and how many it has had.
    tokens: BTreeMap<u8, (u8, u8)>,
    /// The accounts that take no further part.
    pub newcomers: Vec<String>,
}

impl Model {
    pub(super) fn register(&mut self, kind: Newcomer, token: u8) {
        let (name, refusal) = match kind {
            Newcomer::Fresh => (format!("new{}", self.serial()), None),
            Newcomer::Taken => ("Brian".to_owned(), Some((400, "M_USER_IN_USE"))),
            Newcomer::Invalid => ("no!".to_owned(), Some((400, "M_INVALID_USERNAME"))),
            Newcomer::Reserved => ("_ghost_gail".to_owned(), Some(EXCLUSIVE)),
        };
        let named = |ask: Ask| refusal.into_iter().fold(ask, |ask, refusal| ask.needs(false, refusal));
        self.ask("registration", named(Ask::new(0, "GET /register/available").query("username", &name)));
        let (closed, tokens, id) = (self.registration.closed, &self.registration.tokens, format!("@{name}:hs0.test"));
        let valid = tokens.get(&token).is_some_and(|(allowed, used)| used < allowed);
        let stage = if closed { "m.login.registration_token" } else { "m.login.dummy" };
        let mut auth = json!({"type": stage, "token": format!("t{token}")});
        let mut ask = named(Ask::new(0, "POST /register"))
            .with(json!({"username": name, "password": "secret", "inhibit_login": true}))
            .needs(!closed || !tokens.is_empty(), FORBIDDEN);
        // Every other client says what it wants once, and then sends nothing but `auth`.
        let in_stages = ask.is_allowed() && self.serial().is_multiple_of(2);
        if in_stages {
            auth["session"] = self.name("session").into();
            self.ask("registration", ask.clone().refused(401, json!({"session": auth["session"]})));
            ask.body = json!({});
        }
        ask.body["auth"] = auth;
        let ask = ask.needs(!closed || valid, (401, "M_FORBIDDEN")).gives(json!({"user_id": id, "access_token": null}));
        if self.ask("registration", ask.clone()) {
            if in_stages {
                self.ask("registration", ask);
            }
            self.registration.newcomers.push(id);
            self.registration.tokens.entry(token).and_modify(|(_, used)| *used += u8::from(closed));
        }
        self.touch(Subject::Accounts);
        self.touch(Subject::Tokens);
    }

    pub(super) fn set_token(&mut self, user: Who, token: u8, uses: Option<u8>) {
        let (exists, path) =
            (self.registration.tokens.contains_key(&token), format!("v1/registration_tokens/t{token}"));
        let ask = match uses {
            None => self.as_admin(user, "DELETE", path).needs(exists, NOT_FOUND),
            Some(_) if exists => self.as_admin(user, "PUT", path),
            Some(_) => self.as_admin(user, "POST", "v1/registration_tokens/new"),
        };
        if self.ask("registration_token", ask.with(json!({"token": format!("t{token}"), "uses_allowed": uses}))) {
            match uses {
                Some(uses) => self.registration.tokens.entry(token).or_default().0 = uses,
                None => drop(self.registration.tokens.remove(&token)),
            }
        }
        self.touch(Subject::Tokens);
    }

    pub(super) fn look_at_tokens(&mut self) {
        let tokens = self.registration.tokens.iter().map(|(token, (allowed, used))| {
            json!({"token": format!("t{token}"), "uses_allowed": allowed, "completed": used, "pending": 0})
        });
        let listed = json!({"registration_tokens": by("/token", tokens)});
        self.ask("registration_token", self.as_admin(Who::Root, "GET", "v1/registration_tokens").gives(listed));
    }
}
