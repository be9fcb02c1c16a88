//! Application services, played by a scripted [`Peer`].

mod acting;
mod encryption;
mod files;
mod lookups;
mod transactions;

use std::fs;

use serde_json::{Value, json};

use crate::support::{Daemon, Peer, Reply, User, encoded, eventually};

const TRANSACTIONS: &str = "/_matrix/app/v1/transactions/";

fn registration(url: &str, more: &str) -> String {
    format!(
        "id: irc
url: {url}
as_token: to-weft
hs_token: to-bridge
sender_localpart: ircbot
protocols: [irc]
namespaces:
  users:
    - {{exclusive: true, regex: '@irc_\\w+:'}}
    - {{exclusive: false, regex: '@shared_.*'}}
  aliases:
    - {{exclusive: true, regex: '#irc_.*'}}
{more}
"
    )
}

struct Bridged {
    daemon: Daemon,
    bridge: Peer,
    bot: User,
}

impl Bridged {
    /// `more` goes at the end of the registration.
    fn start(more: &str, settings: &str) -> Self {
        let (mut daemon, bridge) = (Daemon::prepare(&format!("appservices = ['irc.yaml']\n{settings}")), Peer::start());
        bridge.answer(TRANSACTIONS, |_| (200, json!({})));
        fs::write(daemon.path("irc.yaml"), registration(&format!("https://{}", bridge.name), more)).unwrap();
        daemon.restart();
        let bot = User { id: format!("@ircbot:{}", daemon.name), token: "to-weft".into(), ..daemon.anonymous() };
        Self { daemon, bridge, bot }
    }

    /// Registers `name`, and gives their ID.
    fn ghost(&self, name: &str) -> String {
        register(&self.bot, name).ok()["user_id"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    fn call_as(&self, user: &str, method: &str, path: &str, body: Value) -> Reply {
        let joint = if path.contains('?') { '&' } else { '?' };
        self.bot.call(method, &format!("{path}{joint}user_id={}", encoded(user)), body)
    }

    /// A room of `owner` that the bot has joined.
    fn portal(&self, owner: &User) -> String {
        let room = owner.create_room(json!({"preset": "public_chat"}));
        self.bot.join(&room, owner);
        room
    }

    /// One field of each transaction so far, oldest first.
    fn fields(&self, name: &str) -> Vec<Value> {
        self.bridge.heard(TRANSACTIONS).into_iter().map(|heard| heard.json[name].clone()).collect()
    }

    fn received(&self, list: &str) -> Vec<Value> {
        self.fields(list).iter().filter_map(Value::as_array).flatten().cloned().collect()
    }

    #[track_caller]
    fn await_received(&self, list: &str, fits: impl Fn(&Value) -> bool) -> Value {
        let seen = eventually("the bridge gets it", || self.received(list), |seen| seen.iter().any(&fits));
        seen.into_iter().find(&fits).unwrap()
    }
}

fn register(service: &User, name: &str) -> Reply {
    service.post("/register", json!({"type": "m.login.application_service", "username": name, "inhibit_login": true}))
}
