//! Acts of several steps, with a crash in the middle. Each has users and rooms of its own, which no other step touches.

use std::{fmt, time::Duration};

use anyhow::ensure;
use http::Method;
use serde_json::{Value, json};

use super::Stage;
use crate::{
    cluster::{Client, Cluster, User, encoded, server_name, text},
    plan::Act,
};

const ADMIN: &str = "/_synapse/admin";

enum Place {
    /// The answer to a user's `GET`, whatever its status.
    Answer(User, String),
    /// A server's media files.
    Files(usize),
}

/// How often a text occurs in some place before an act, and after it.
pub struct Effect {
    place: Place,
    text: String,
    pub before: usize,
    pub after: usize,
}

impl Effect {
    pub fn server(&self) -> usize {
        match &self.place {
            Place::Answer(user, _) => user.server,
            Place::Files(server) => *server,
        }
    }

    pub async fn count(&self, stage: &Stage) -> anyhow::Result<usize> {
        let whole = match &self.place {
            Place::Answer(user, path) => {
                stage.cluster.client.call(user, Method::GET, path, &Value::Null).await?.body.to_string()
            }
            Place::Files(server) => stage.cluster.machines[*server].hardware.disk.blobs().text(),
        };
        Ok(whole.matches(&self.text).count())
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = if let Place::Answer(_, path) = &self.place { path } else { "the files" };
        write!(out, "{} in {place} ({} before, {} after)", self.text, self.before, self.after)
    }
}

fn effect(user: &User, path: impl ToString, text: &str, before: usize, after: usize) -> Effect {
    Effect { place: Place::Answer(user.clone(), path.to_string()), text: text.to_owned(), before, after }
}

fn appears(user: &User, path: impl ToString, text: &str) -> Effect {
    effect(user, path, text, 0, 1)
}

fn vanishes(user: &User, path: impl ToString, text: &str) -> Effect {
    effect(user, path, text, 1, 0)
}

pub struct Interrupted {
    pub server: usize,
    pub act: Act,
    pub effects: Vec<Effect>,
    pub acknowledged: bool,
}

/// The request that is an act.
type Request = (User, Method, String, Value);

/// The users of one act. Nothing here is tried twice, so that no other act is left half done beside it.
struct Cast<'a> {
    cluster: &'a Cluster,
    client: &'a Client,
    /// A word that nothing else in the run has.
    word: String,
    ann: User,
    ben: User,
}

fn member(room: &str, user: &User) -> String {
    format!("/rooms/{room}/state/m.room.member/{}", user.id)
}

impl Cast<'_> {
    async fn put(&self, user: &User, path: &str, body: Value) -> anyhow::Result<Value> {
        self.client.call(user, Method::PUT, path, &body).await?.ok()
    }

    async fn room(&self, user: &User, options: Value) -> anyhow::Result<String> {
        text(&self.client.post(user, "/createRoom", &options).await?["room_id"])
    }

    /// Ann's, with Ben in it.
    async fn shared_room(&self) -> anyhow::Result<String> {
        let room = self.room(&self.ann, json!({"preset": "public_chat"})).await?;
        let join = format!("/join/{room}?via={}", server_name(self.ann.server));
        self.client.post(&self.ben, &join, &json!({})).await.map(|_| room)
    }

    async fn say(&self, room: &str, number: u32) -> anyhow::Result<String> {
        let path = format!("/rooms/{room}/send/m.room.message/{number}");
        text(&self.put(&self.ann, &path, json!({"msgtype": "m.text", "body": self.word})).await?["event_id"])
    }

    /// A room of `admin` that their server follows as a policy list, which takes a restart.
    async fn policy_list(&self, admin: &User) -> anyhow::Result<String> {
        let (list, machine) =
            (self.room(admin, json!({"preset": "public_chat"})).await?, &self.cluster.machines[admin.server]);
        machine.policy_lists.borrow_mut().push(list.clone());
        machine.crash(0, Duration::ZERO);
        let is_followed = async || {
            self.client.close_idle();
            let members = self.client.get(admin, &format!("/rooms/{list}/joined_members")).await;
            members.is_ok_and(|members| members.to_string().contains("@_server:"))
        };
        self.cluster.within(Duration::from_secs(10), &is_followed).await;
        ensure!(is_followed().await, "the list is not followed");
        Ok(list)
    }

    fn files(&self, before: usize, after: usize) -> Effect {
        Effect { place: Place::Files(self.ann.server), text: self.word.clone(), before, after }
    }

    async fn prepare(&self, act: Act) -> anyhow::Result<(Request, Vec<Effect>)> {
        let Self { client, word, ann, ben, .. } = self;
        let alias = format!("/directory/room/{}", encoded(&format!("#{word}:{}", server_name(ann.server))));
        let listed = json!({"room_alias_name": word, "visibility": "public", "name": "listed"});
        let tags = |user: &User, room: &str| format!("/user/{}/rooms/{room}/tags", user.id);
        let post = |user: &User, path: String, body| (user.clone(), Method::POST, path, body);
        Ok(match act {
            Act::Rename => {
                let path = format!("/profile/{}/displayname", ann.id);
                let mut effects = vec![appears(ann, &path, word)];
                for _ in 0..2 {
                    effects.push(appears(ann, member(&self.room(ann, json!({})).await?, ann), word));
                }
                ((ann.clone(), Method::PUT, path, json!({"displayname": word})), effects)
            }
            Act::CreateRoom => {
                let mut options = listed;
                options["invite"] = json!([ben.id]);
                let effects = vec![
                    appears(ann, "/joined_rooms", "!"),
                    appears(ann, alias, "room_id"),
                    appears(ann, "/publicRooms", word),
                    appears(ben, "/sync", "invite_state"),
                ];
                (post(ann, "/createRoom".to_owned(), options), effects)
            }
            Act::Upgrade => {
                let old = self.room(ann, listed).await?;
                self.put(ann, &format!("{}/u.kept", tags(ann, &old)), json!({})).await?;
                let effects = vec![
                    effect(ann, "/joined_rooms", "!", 1, 2),
                    appears(ann, format!("/rooms/{old}/state/m.room.tombstone"), "replacement_room"),
                    vanishes(ann, alias, &old),
                    vanishes(ann, "/publicRooms", &old),
                    effect(ann, "/publicRooms", word, 1, 1),
                    effect(ann, "/sync", "u.kept", 1, 2),
                ];
                (post(ann, format!("/rooms/{old}/upgrade"), json!({"new_version": "11"})), effects)
            }
            Act::Follow => {
                let old = self.shared_room().await?;
                self.put(ben, &format!("{}/u.kept", tags(ben, &old)), json!({})).await?;
                let upgraded =
                    client.post(ann, &format!("/rooms/{old}/upgrade"), &json!({"new_version": "11"})).await?;
                let new = text(&upgraded["replacement_room"])?;
                let effects = vec![appears(ben, "/joined_rooms", &new), appears(ben, tags(ben, &new), "u.kept")];
                (post(ben, format!("/join/{new}"), json!({})), effects)
            }
            Act::Deactivate => {
                let effects = vec![
                    appears(ann, "/account/whoami", "M_UNKNOWN_TOKEN"),
                    vanishes(ben, format!("/profile/{}", ann.id), "displayname"),
                    appears(ben, member(&self.shared_room().await?, ann), "leave"),
                ];
                let identifier = json!({"type": "m.id.user", "user": ann.id});
                let auth = json!({"type": "m.login.password", "identifier": identifier, "password": Client::PASSWORD});
                (post(ann, "/account/deactivate".to_owned(), json!({"erase": true, "auth": auth})), effects)
            }
            Act::DeleteAlias => {
                let advertised = format!("/rooms/{}/state/m.room.canonical_alias", self.room(ann, listed).await?);
                let effects = vec![vanishes(ann, &alias, "room_id"), vanishes(ann, advertised, word)];
                ((ann.clone(), Method::DELETE, alias, Value::Null), effects)
            }
            Act::ReadMarkers => {
                let room = self.shared_room().await?;
                let event = self.say(&room, 0).await?;
                let marker = format!("/user/{}/rooms/{room}/account_data/m.fully_read", ben.id);
                let effects = vec![appears(ann, "/sync", "m.receipt"), appears(ben, marker, &event)];
                (
                    post(ben, format!("/rooms/{room}/read_markers"), json!({"m.read": event, "m.fully_read": event})),
                    effects,
                )
            }
            Act::TakePushKey => {
                let url = format!("http://{}/_matrix/push/v1/notify", crate::cluster::OUTSIDE);
                let pusher = json!({
                    "kind": "http", "app_id": "app", "pushkey": word, "app_display_name": "App",
                    "device_display_name": "Phone", "lang": "en", "data": {"url": url},
                });
                client.post(ben, "/pushers/set", &pusher).await?;
                let effects = vec![appears(ann, "/pushers", word), vanishes(ben, "/pushers", word)];
                (post(ann, "/pushers/set".to_owned(), pusher), effects)
            }
            Act::Knock => {
                let rule = json!({"type": "m.room.join_rules", "content": {"join_rule": "knock"}});
                let room = self.room(ben, json!({"initial_state": [rule]})).await?;
                let effects = vec![appears(ann, "/sync", "knock_state"), appears(ben, member(&room, ann), "knock")];
                (post(ann, format!("/knock/{room}?via={}", server_name(ben.server)), json!({})), effects)
            }
            Act::Decline => {
                let room = self.room(ben, json!({"invite": [ann.id]})).await?;
                let effects = vec![vanishes(ann, "/sync", "invite_state"), appears(ben, member(&room, ann), "leave")];
                (post(ann, format!("/rooms/{room}/leave"), json!({})), effects)
            }
            Act::FollowRemote => {
                let (levels, via) = (json!({"users": {&ann.id: 50}}), server_name(ben.server));
                let old =
                    self.room(ben, json!({"preset": "public_chat", "power_level_content_override": levels})).await?;
                client.post(ann, &format!("/join/{old}?via={via}"), &json!({})).await?;
                self.put(ann, &alias, json!({"room_id": old})).await?;
                self.put(ann, &format!("/directory/list/room/{old}"), json!({"visibility": "public"})).await?;
                let since = text(&client.get(ann, "/sync").await?["next_batch"])?;
                let upgraded =
                    client.post(ben, &format!("/rooms/{old}/upgrade"), &json!({"new_version": "12"})).await?;
                let new = text(&upgraded["replacement_room"])?;
                client.get(ann, &format!("/sync?since={since}&timeout=5000")).await?;
                let effects = vec![
                    effect(ann, format!("/rooms/{old}/state/m.room.tombstone"), "replacement_room", 1, 1),
                    appears(ann, "/joined_rooms", &new),
                    vanishes(ann, alias, &old),
                    vanishes(ann, "/publicRooms", &old),
                    appears(ann, "/publicRooms", &new),
                ];
                (post(ann, format!("/join/{new}?via={via}"), json!({})), effects)
            }
            _ => {
                self.prepare_with_admin(act, &client.register_admin(ann.server, &format!("root_{word}")).await?).await?
            }
        })
    }

    async fn prepare_with_admin(&self, act: Act, admin: &User) -> anyhow::Result<(Request, Vec<Effect>)> {
        let Self { client, word, ann, ben, .. } = self;
        let ask = |method, path: String, body| (admin.clone(), method, format!("{ADMIN}/{path}"), body);
        let (upload, uploads) = ("/_matrix/media/v3/upload", format!("{ADMIN}/v1/users/{}/media", ann.id));
        Ok(match act {
            Act::Upload => {
                let effects = vec![appears(admin, uploads, "media_id"), self.files(0, 1)];
                ((ann.clone(), Method::POST, upload.to_owned(), json!(word)), effects)
            }
            Act::AdminDeleteMedia => {
                for _ in 0..2 {
                    client.post(ann, upload, &json!(word)).await?;
                }
                let effects = vec![effect(admin, &uploads, "media_id", 2, 0), self.files(2, 0)];
                ((admin.clone(), Method::DELETE, uploads, Value::Null), effects)
            }
            Act::AdminEdit => {
                let effects = vec![
                    appears(admin, format!("{ADMIN}/v2/users/{}", ann.id), "bot"),
                    appears(ann, "/account/whoami", "M_UNKNOWN_TOKEN"),
                    appears(ben, member(&self.shared_room().await?, ann), word),
                ];
                let changes = json!({"user_type": "bot", "password": "another", "displayname": word});
                (ask(Method::PUT, format!("v2/users/{}", ann.id), changes), effects)
            }
            Act::AdminJoin => {
                let room = self.room(admin, json!({})).await?;
                let effects =
                    vec![appears(admin, member(&room, ann), "membership"), appears(ann, "/joined_rooms", &room)];
                (ask(Method::POST, format!("v1/join/{room}"), json!({"user_id": ann.id})), effects)
            }
            Act::AdminPromote => {
                let room = self.room(ann, json!({})).await?;
                let levels = format!("/rooms/{room}/state/m.room.power_levels");
                let effects = vec![appears(ann, levels, &ben.id), appears(ben, "/sync", "invite_state")];
                (ask(Method::POST, format!("v1/rooms/{room}/make_room_admin"), json!({"user_id": ben.id})), effects)
            }
            Act::AdminExpel => {
                self.room(ann, json!({"invite": [ben.id]})).await?;
                let effects =
                    vec![appears(ann, "/account/whoami", "M_UNKNOWN_TOKEN"), vanishes(ben, "/sync", "invite_state")];
                (ask(Method::POST, format!("v1/deactivate/{}", ann.id), json!({})), effects)
            }
            Act::AdminPurge | Act::PurgeShared => {
                let (room, mut last) = (self.shared_room().await?, String::new());
                let topic = format!("/rooms/{room}/state/m.room.topic");
                self.put(ann, &topic, json!({"topic": "kept"})).await?;
                for number in 0..4 {
                    last = self.say(&room, number).await?;
                }
                let path = format!("v1/purge_history/{room}");
                let purge =
                    |dry_run| json!({"purge_up_to_event_id": last, "delete_local_events": true, "dry_run": dry_run});
                let counted = client.post(admin, &format!("{ADMIN}/{path}"), &purge(true)).await?;
                ensure!(counted["messages"] == 3, "a clock that was set has put the messages out of order");
                let history = format!("/rooms/{room}/messages?dir=b&limit=50");
                let effects = vec![effect(ann, history, word, 4, 1), effect(ann, topic, "kept", 1, 1)];
                (ask(Method::POST, path, purge(false)), effects)
            }
            Act::PolicyBan => {
                let list = self.policy_list(admin).await?;
                let rule = |key: &str| format!("/rooms/{list}/state/m.policy.rule.user/{key}");
                let ban = |entity: &str| json!({"entity": entity, "recommendation": "m.ban", "reason": "spam"});
                self.put(admin, &rule("first"), ban("@nobody:nowhere.test")).await?;
                self.room(ann, json!({"invite": [ben.id]})).await?;
                let uri = text(&client.post(ann, upload, &json!(word)).await?["content_uri"])?;
                let download = uri.replace("mxc://", "/_matrix/client/v1/media/download/");
                let effects = vec![vanishes(ben, "/sync", "invite_state"), vanishes(ben, download, word)];
                ((admin.clone(), Method::PUT, rule("second"), ban(&ann.id)), effects)
            }
            Act::AdminRedact => {
                let room = self.shared_room().await?;
                self.say(&room, 0).await?;
                self.say(&room, 1).await?;
                let of_type = |kind| {
                    format!("/rooms/{room}/messages?dir=b&filter={}", encoded(&json!({"types": [kind]}).to_string()))
                };
                let effects = vec![
                    effect(ben, of_type("m.room.message"), word, 2, 0),
                    effect(ben, of_type("m.room.redaction"), "m.room.redaction", 0, 2),
                ];
                (ask(Method::POST, format!("v1/user/{}/redact", ann.id), json!({"rooms": [room], "limit": 2})), effects)
            }
            _ => {
                let room = self.shared_room().await?;
                let effects = vec![
                    vanishes(ben, "/joined_rooms", &room),
                    effect(ben, "/joined_rooms", "!", 1, 1),
                    appears(admin, "/joined_rooms", "!"),
                    appears(admin, "/sync", "farewell"),
                ];
                let options = json!({"new_room_user_id": admin.id, "message": "farewell"});
                (ask(Method::DELETE, format!("v1/rooms/{room}"), options), effects)
            }
        })
    }
}

impl Stage {
    pub(super) async fn interrupt(&self, server: usize, act: Act, in_write: u32) -> anyhow::Result<()> {
        let (client, serial) = (&self.cluster.client, self.serial());
        let other = (server + usize::from(Act::REMOTE.contains(&act))) % self.world.servers;
        let ann = client.register(server, &format!("ann{serial}")).await?;
        let ben = client.register(other, &format!("ben{serial}")).await?;
        let ((user, method, path, body), effects) =
            Cast { cluster: &self.cluster, client, word: format!("act{serial}x"), ann, ben }.prepare(act).await?;
        for effect in &effects {
            let count = effect.count(self).await?;
            ensure!(count == effect.before, "the act can't be staged: {effect}: {count}");
        }
        ensure!(!self.calm.get(), "the faults have stopped");
        self.cluster.machines[server].crash(in_write, Duration::ZERO);
        client.close_idle();
        let reply = client.call(&user, method, &path, &body).await;
        self.cluster.journal.mark("crash_in_act", reply.is_err().into());
        let acknowledged = reply.is_ok_and(|reply| reply.status == 200);
        self.cluster.journal.mark("whole_act", acknowledged.into());
        self.interrupted.borrow_mut().push(Interrupted { server, act, effects, acknowledged });
        Ok(())
    }
}
