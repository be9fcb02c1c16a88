//! The ways by which a room's data leaves the server.

use std::{fs, path::Path, rc::Rc};

use anyhow::Result;
use serde_json::{Value, json};
use weft_event::Signer;
use weft_sim::cluster::{OUTSIDE, User, encoded};

use super::{
    ear::Ear,
    person::{Home, Person},
    world::{Room, World},
};

/// Whom a property may enrol. Each has a port of their own, for the ways on which the server calls out.
const NAMES: [&str; 4] = ["ann", "abe", "ben", "eve"];
const SLIDING: &str = "/_matrix/client/unstable/org.matrix.simplified_msc3575/sync";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Sync,
    Sliding,
    Push,
    Federation,
    Appservice,
}

fn port(name: &str) -> u16 {
    (9000..).zip(NAMES).find(|(_, known)| *known == name).expect("the name is in NAMES").0
}

fn going_on(parameter: &str, token: &Value) -> String {
    token.as_str().map(|token| format!("&{parameter}={token}")).unwrap_or_default()
}

async fn sync(world: &World, user: &User, last: &Value) -> Result<Value> {
    world.client().get(user, &format!("/sync?timeout=10000{}", going_on("since", &last["next_batch"]))).await
}

async fn slide(world: &World, user: &User, connection: &str, named: &[&Room], last: &Value) -> Result<Value> {
    let config = json!({"ranges": [[0, 9]], "timeline_limit": 50, "required_state": [["*", "*"]]});
    let on = json!({"enabled": true});
    let body = json!({
        "conn_id": connection,
        "lists": {"all": config},
        "room_subscriptions": Value::from_iter(named.iter().map(|room| (room.id.as_str(), config.clone()))),
        "extensions": {"typing": on, "receipts": on, "account_data": on, "e2ee": on, "to_device": on},
    });
    world.client().post(user, &format!("{SLIDING}?timeout=10000{}", going_on("pos", &last["pos"])), &body).await
}

impl Way {
    /// What the server's config needs for this way: for each name, a service with that one user, in a file in `folder`.
    #[expect(clippy::disallowed_methods, reason = "a config's files are read before the simulation has a runtime")]
    pub fn config(self, folder: &Path) -> String {
        let files = NAMES.iter().filter(|_| self == Self::Appservice).map(|name| {
            let registration = json!({
                "id": name, "url": format!("http://{OUTSIDE}:{}", port(name)), "receive_ephemeral": true,
                "as_token": format!("as_{name}"), "hs_token": format!("hs_{name}"), "sender_localpart": format!("bot_{name}"),
                "namespaces": {"users": [{"exclusive": false, "regex": format!("@{name}:hs0.test")}]},
            });
            fs::write(folder.join(name), registration.to_string()).unwrap();
            folder.join(name)
        });
        format!("appservices = {}", json!(files.collect::<Vec<_>>()))
    }

    pub fn carries_typing_and_receipts(self) -> bool {
        self != Self::Push
    }

    /// Makes a person who hears by this way.
    pub async fn enrol(self, world: &Rc<World>, name: &str) -> Result<Person> {
        let (ear, port) = (Rc::new(Ear::default()), port(name));
        if self == Self::Federation {
            let signer = Signer::new(format!("{OUTSIDE}:{port}").try_into()?, "1", &[port as u8; 32])?;
            ear.clone().listen(&world.cluster, port, json!(signer.published(world.now_ms())?)).await?;
            return Ok(Person::new(world, format!("@{name}:{}", signer.name()), Home::Remote(signer.into()), ear));
        }
        let user = world.client().register(0, name).await?;
        let (there, them) = (world.clone(), user.clone());
        match self {
            Self::Sync => ear.clone().poll(async move |last| sync(&there, &them, last).await),
            Self::Sliding => ear.clone().poll(async move |last| slide(&there, &them, "main", &[], last).await),
            _ => ear.clone().listen(&world.cluster, port, Value::Null).await?,
        }
        if self == Self::Push {
            let pusher = json!({
                "kind": "http", "app_id": "app", "pushkey": name, "app_display_name": "App", "device_display_name": "Phone",
                "lang": "en", "data": {"url": format!("http://{OUTSIDE}:{port}/_matrix/push/v1/notify")},
            });
            world.client().post(&user, "/pushers/set", &pusher).await?;
        }
        Ok(Person::new(world, user.id.clone(), Home::Local(user), ear))
    }

    /// What `person` gets by asking afresh, and by name where this way allows, for `room` up to `event`.
    pub async fn ask(self, world: &World, person: &Person, room: &Room, event: &str) -> Result<String> {
        let (client, id, event) = (world.client(), encoded(&room.id), encoded(event));
        let answer = match (&person.home, self) {
            (Home::Remote(signer), _) => {
                let paths = [format!("/v1/event/{event}"), format!("/v1/backfill/{id}?v={event}&limit=50")];
                let mut answers = Vec::new();
                for path in paths {
                    answers.push(client.ask(signer, 0, &path, &Value::Null).await?.body);
                }
                Value::from(answers)
            }
            (Home::Local(user), Self::Sliding) => slide(world, user, "afresh", &[room], &Value::Null).await?,
            (Home::Local(user), Self::Push) => client.get(user, "/notifications").await?,
            (Home::Local(user), _) => {
                let filter = json!({"room": {"rooms": [room.id], "include_leave": true, "timeline": {"limit": 50}}});
                client.get(user, &format!("/sync?set_presence=offline&filter={}", encoded(&filter.to_string()))).await?
            }
        };
        Ok(answer.to_string())
    }
}
