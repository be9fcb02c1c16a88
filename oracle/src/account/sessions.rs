//! Logging in and out, tokens, passwords and devices.

use serde_json::{Value, json};

use super::{
    Ask, Model, Subject, Who,
    pattern::by,
    people::{Open, device_id},
    probe::{Login, Proof},
    step::{FORBIDDEN, NOT_FOUND, UNKNOWN_TOKEN},
    time::Timer,
};

const REFRESH_MS: u64 = 40_000;
const OPEN_ID_MS: u64 = 3_600_000;

fn credentials(user: Who, password: &str) -> Value {
    json!({"type": "m.login.password", "identifier": {"type": "m.id.user", "user": user.name()}, "password": password})
}

fn refreshing(user: Who, token: &str) -> Ask {
    Ask::new(user.server(), "POST /refresh").with(json!({"refresh_token": token}))
}

impl Model {
    /// Adds to `ask` what the user answers when they are asked for their password. The bridge is not asked.
    pub(super) fn confirmed(&mut self, user: Who, mut ask: Ask, proof: Proof) -> Ask {
        let (password, flows) = (self[user].password.clone(), json!([{"stages": ["m.login.password"]}]));
        match proof {
            _ if user == Who::Ghost => ask,
            Proof::Fallback if ask.is_allowed() => {
                let session = self.name("session");
                self.ask("interactive_auth", ask.clone().refused(401, json!({"session": session, "flows": flows})));
                for answer in ["wrong", &password] {
                    let page = Ask::new(user.server(), "POST /auth/m.login.password/fallback/web");
                    let page = page.with(json!({"session": session, "answer": answer}));
                    self.ask("interactive_auth", page.needs(answer == password, FORBIDDEN));
                }
                ask.body["auth"] = json!({"session": session});
                ask
            }
            Proof::Missing | Proof::Fallback => ask.refused(401, json!({"flows": flows})),
            Proof::Password | Proof::Wrong => {
                let given = if proof == Proof::Password { &password } else { "wrong" };
                ask.body["auth"] = match self.serial() % 2 {
                    0 => credentials(user, given),
                    _ => json!({"type": "m.login.password", "user": user.id(), "password": given}),
                };
                ask.needs(proof == Proof::Password, (401, "M_FORBIDDEN"))
            }
            Proof::Anothers => {
                let other = if user == Who::Alice { Who::Brian } else { Who::Alice };
                ask.body["auth"] = credentials(other, &self[other].password);
                ask.needs(false, FORBIDDEN)
            }
        }
    }

    pub(super) fn log_in_again(&mut self) {
        for &user in Who::ALL {
            let account = &self[user];
            if !account.devices.contains_key(&0) && !account.locked && !account.closed {
                self.log_in(user, 0, Login::Password);
            }
        }
    }

    pub(super) fn log_in(&mut self, user: Who, device: u8, how: Login) {
        let refreshable = how == Login::Refreshable;
        if user == Who::Guest || refreshable && (device == 0 || user == Who::Ghost) {
            return;
        }
        let (token, refresh, name) = (self.name("token"), self.name("refresh"), format!("phone {}", self.serial()));
        let mut ask = Ask::new(user.server(), "POST /login").with(credentials(user, &self[user].password));
        match how {
            _ if user == Who::Ghost => {
                ask = ask.token(super::bridge::SERVICE_TOKEN).needs(!self[user].closed, (403, "M_USER_DEACTIVATED"));
                ask.body["type"] = "m.login.application_service".into();
            }
            Login::WrongPassword => ask = ask.with(credentials(user, "wrong")).needs(false, FORBIDDEN),
            Login::Token => {
                let (once, issue) = (self.name("once"), "POST /_matrix/client/v1/login/get_token");
                let issue = self.confirmed(user, self.by(user, Open::Suspended, issue), Proof::Password);
                if !self.ask("login_token", issue.gives(json!({"login_token": once}))) {
                    return;
                }
                ask.body = json!({"type": "m.login.token", "token": once});
            }
            _ => ask = ask.needs(!self[user].closed, FORBIDDEN),
        }
        ask.body["device_id"] = device_id(device).into();
        (ask.body["initial_device_display_name"], ask.body["refresh_token"]) = (json!(name), json!(refreshable));
        let refresh = refreshable.then_some(refresh);
        let ask = ask.needs(!self[user].locked, (401, "M_USER_LOCKED")).gives(json!({
            "user_id": user.id(), "device_id": device_id(device), "access_token": token,
            "refresh_token": refresh, "expires_in_ms": refreshable.then_some(REFRESH_MS),
        }));
        if device != 0 || self[user].devices.contains_key(&0) {
            self.touch(Subject::Sessions(user));
        }
        if self.ask("login", ask.clone()) {
            if how == Login::Token && user != Who::Ghost {
                self.ask("login_token", ask.needs(false, FORBIDDEN));
            }
            if !self[user].devices.contains_key(&device) {
                self[user].devices.entry(device).or_default().name = Some(name);
                self.unsettled = true;
            }
            self.grant(user, device, token, refresh);
        }
    }

    /// Gives a device new tokens, which end its old ones.
    fn grant(&mut self, user: Who, number: u8, token: String, refresh: Option<String>) {
        self.clock.timers.remove(&Timer::Token(user, number));
        if refresh.is_some() {
            self.clock.set(Timer::Token(user, number), REFRESH_MS);
        }
        let account = &mut self[user];
        let device = account.devices.entry(number).or_default();
        account.ended.extend(Some(std::mem::replace(&mut device.token, token)).filter(|old| !old.is_empty()));
        (device.refresh, device.expired) = (refresh, false);
    }

    /// The old tokens hold until a new one is used.
    pub(super) fn refresh(&mut self, user: Who, device: u8, twice: bool) {
        let Some(old) = self[user].devices.get(&device).and_then(|device| device.refresh.clone()) else { return };
        for _ in 0..=u8::from(twice) {
            let (token, refresh) = (self.name("token"), self.name("refresh"));
            let ask = refreshing(user, &old).gives(json!({"access_token": token, "refresh_token": refresh}));
            if !self.ask("refresh", ask.needs(!self[user].locked, (401, "M_USER_LOCKED"))) {
                return;
            }
            self.grant(user, device, token, Some(refresh));
        }
        self.ask("refresh", self.on(user, device, Open::Both, "GET /account/whoami"));
        self.ask("refresh", refreshing(user, &old).needs(false, UNKNOWN_TOKEN));
        self.touch(Subject::Sessions(user));
    }

    /// Its tokens, its keys and its pushers end with a device.
    pub(super) fn remove_devices(&mut self, user: Who, goes: impl Fn(u8) -> bool) {
        let gone: Vec<_> = self[user].devices.extract_if(.., |number, _| goes(*number)).collect();
        for (number, device) in gone {
            self.clock.timers.remove(&Timer::Token(user, number));
            self[user].ended.push(device.token);
            if self[user].pushers.extract_if(.., |_, pusher| pusher.device == number).count() > 0 {
                self.touch(Subject::Pushers(user));
            }
            if device.keys.identity.is_some() {
                self.keys_changed(user);
            }
            if self[user].dehydrated.take_if(|it| it.device == number).is_some() {
                self.touch(Subject::Dehydrated(user));
            }
            self.forget_settings_of(user, number);
            if number == 0 {
                self[user].client = Default::default();
            }
        }
        self.touch(Subject::Sessions(user));
    }

    pub(super) fn log_out(&mut self, user: Who, device: u8, all: bool) {
        let ask = self.on(user, device, Open::All, if all { "POST /logout/all" } else { "POST /logout" });
        if user.has_password() && self.ask("logout", ask) {
            self.remove_devices(user, |number| all || number == device);
        }
    }

    pub(super) fn set_password(&mut self, user: Who, device: u8, proof: Proof, log_out: bool) {
        if !user.has_password() {
            return;
        }
        let new = format!("secret {}", self.serial());
        let ask = self.on(user, device, Open::Suspended, "POST /account/password");
        let ask = self.confirmed(user, ask.with(json!({"new_password": new, "logout_devices": log_out})), proof);
        if self.ask("password", ask) {
            self.replace_password(user, new);
            self.remove_devices(user, |number| log_out && number != device);
        }
    }

    pub(super) fn replace_password(&mut self, user: Who, new: String) {
        let old = credentials(user, &std::mem::replace(&mut self[user].password, new));
        self.ask("password", Ask::new(user.server(), "POST /login").with(old).needs(false, FORBIDDEN));
    }

    /// The bridge makes a device that is not there.
    pub(super) fn rename_device(&mut self, user: Who, device: u8) {
        let (name, exists) = (format!("laptop {}", self.serial()), self[user].devices.contains_key(&device));
        let ask = self.by(user, Open::Both, format!("PUT /devices/{}", device_id(device)));
        let ask = ask.with(json!({"display_name": name})).needs(exists || user == Who::Ghost, NOT_FOUND);
        if user != Who::Guest && self.ask("devices", ask.status(if exists { 200 } else { 201 })) {
            let device = self[user].devices.entry(device).or_default();
            device.name = Some(name);
            if device.keys.identity.is_some() {
                self.touch(Subject::Keys(user));
            }
            self.touch(Subject::Sessions(user));
        }
    }

    pub(super) fn delete_device(&mut self, user: Who, device: u8, proof: Proof) {
        if user != Who::Guest {
            let ask = self.by(user, Open::Both, format!("DELETE /devices/{}", device_id(device)));
            let ask = self.confirmed(user, ask, proof);
            let done = self.ask("devices", ask);
            self.remove_devices(user, |number| done && number == device);
        }
    }

    pub(super) fn open_id(&mut self, user: Who, owner: Who) {
        let token = self.name("openid");
        let ask = self.by(user, Open::Suspended, format!("POST /user/{}/openid/request_token", owner.id()));
        if self.ask("openid", ask.needs(user == owner, FORBIDDEN).gives(json!({"access_token": token}))) {
            self[user].open_id = Some((token, true));
            self.clock.set(Timer::OpenId(user), OPEN_ID_MS);
            self.touch(Subject::Sessions(user));
        }
    }

    pub(super) fn look_at_sessions(&mut self, user: Who) {
        let whoami = "GET /account/whoami";
        for token in std::mem::take(&mut self[user].ended).iter().filter(|token| !token.is_empty()) {
            self.ask("ended_token", Ask::new(user.server(), whoami).token(token).needs(false, UNKNOWN_TOKEN));
        }
        if let Some((token, holds)) = self[user].open_id.clone().filter(|_| !self[user].closed) {
            let ask =
                Ask::new(user.server(), "GET /_matrix/federation/v1/openid/userinfo").query("access_token", token);
            self.ask("openid", ask.needs(holds, UNKNOWN_TOKEN).gives(json!({"sub": user.id()})));
        }
        if user == Who::Guest {
            return;
        }
        let has_token = |device: &u8| self[user].dehydrated.as_ref().is_none_or(|it| it.device != *device);
        for device in Vec::from_iter(self[user].devices.keys().copied().filter(|device| *device != 0).filter(has_token))
        {
            let own = json!({"user_id": user.id(), "device_id": device_id(device)});
            self.ask("token", self.on(user, device, Open::Both, whoami).gives(own));
        }
        let devices = self[user].devices.iter();
        let devices = devices.map(|(number, it)| {
            json!({"device_id": device_id(*number), "display_name": it.name.as_deref().unwrap_or_default()})
        });
        let listed = json!({"devices": by("/device_id", devices)});
        self.ask("devices", self.by(user, Open::Both, "GET /devices").gives(listed));
    }
}
