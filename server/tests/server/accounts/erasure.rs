//! What is shown of an erased account, and to whom.

use serde_json::{Value, json};

use crate::support::{Daemon, Peer, User, encoded, eventually};

const SECRET: &str = "zebra";
const SLIDING: &str = "/_matrix/client/unstable/org.matrix.simplified_msc3575/sync";

/// A room in which `leaver` has put [`SECRET`] in every kind of place.
struct Scene {
    daemon: Daemon,
    alice: User,
    leaver: User,
    room: String,
    root: String,
    said: String,
}

impl Scene {
    fn new() -> Self {
        let daemon = Daemon::start();
        let (alice, leaver) = (daemon.register("alice"), daemon.register("leaver"));
        let room =
            alice.create_room(json!({"preset": "public_chat", "power_level_content_override": {"state_default": 0}}));
        leaver.put(&format!("/profile/{}/displayname", leaver.id), json!({"displayname": SECRET})).ok();
        leaver.join(&room, &alice);
        let (root, said) = (alice.say(&room, "root"), leaver.say(&room, SECRET));
        let related = |rel_type: &str, to: &str| {
            let text = json!({"msgtype": "m.text", "body": SECRET});
            let content = json!({"msgtype": "m.text", "body": SECRET, "m.new_content": text, "m.relates_to": {"rel_type": rel_type, "event_id": to}});
            leaver.send(&room, "m.room.message", content).ok();
        };
        related("m.thread", &root);
        related("m.replace", &said);
        let regretted = leaver.say(&room, "regretted");
        leaver.put(&format!("/rooms/{room}/redact/{}/1", encoded(&regretted)), json!({"reason": SECRET})).ok();
        for topic in [SECRET, "the present topic"] {
            leaver.put(&format!("/rooms/{room}/state/m.room.topic"), json!({"topic": topic})).ok();
        }
        Self { daemon, alice, leaver, room, root, said }
    }

    fn erase(&self) {
        self.leaver.post("/account/deactivate", json!({"auth": self.leaver.password("secret"), "erase": true})).ok();
        let path = format!("/rooms/{}/state/m.room.member/{}", self.room, self.leaver.id);
        eventually("they leave", || self.alice.get(&path).ok(), |content| content["membership"] == "leave");
    }

    fn member(&self, name: &str) -> User {
        let user = self.daemon.register(name);
        user.join(&self.room, &self.alice);
        user
    }

    /// The answer of each way for a client to read.
    fn reads(&self, user: &User) -> Vec<(String, Value)> {
        let (room, root, said) = (&self.room, encoded(&self.root), encoded(&self.said));
        let filter = |filter: Value| encoded(&filter.to_string());
        let gets = [
            format!("/rooms/{room}/messages?limit=50&filter={}", filter(json!({"lazy_load_members": true}))),
            format!("/rooms/{room}/event/{said}"),
            format!("/rooms/{room}/event/{root}"),
            format!("/rooms/{room}/context/{said}"),
            format!("/rooms/{room}/state"),
            format!("/rooms/{room}/members"),
            format!("/rooms/{room}/initialSync?limit=50"),
            format!("/sync?filter={}", filter(json!({"room": {"timeline": {"limit": 50}}}))),
            format!("/sync?filter={}", filter(json!({"event_format": "federation"}))),
            format!("/_matrix/client/v1/rooms/{room}/relations/{root}"),
            format!("/_matrix/client/v1/rooms/{room}/threads"),
        ];
        let search = |term: &str| json!({"search_categories": {"room_events": {"search_term": term, "event_context": {"include_profile": true}}}});
        let posts = [
            ("/search", search(SECRET)),
            ("/search", search("root")),
            (SLIDING, json!({"room_subscriptions": {room: {"timeline_limit": 50, "required_state": [["*", "*"]]}}})),
        ];
        let mut reads = Vec::from_iter(gets.map(|path| (path.clone(), user.get(&path).ok())));
        reads.extend(posts.map(|(path, body)| (path.to_owned(), user.post(path, body).ok())));
        reads.iter_mut().for_each(|(_, answer)| {
            answer.pointer_mut("/search_categories/room_events/highlights").map(Value::take);
        });
        reads
    }

    fn server_reads(&self, peer: &Peer) -> Vec<String> {
        let (room, last) = (encoded(&self.room), encoded(&self.alice.say(&self.room, "last")));
        let paths = [
            format!("/v1/event/{}", encoded(&self.said)),
            format!("/v1/backfill/{room}?v={last}&limit=50"),
            format!("/v1/state/{room}?event_id={last}"),
            format!("/v1/event_auth/{room}/{}", encoded(&self.said)),
        ];
        Vec::from_iter(paths.map(|path| peer.get(&self.daemon, &path).ok().to_string()))
    }
}

#[test]
fn erased_content_reaches_no_later_member_and_stays_for_the_earlier_ones() {
    let scene = Scene::new();
    let earlier = scene.member("earlier");
    scene.erase();
    let later = scene.member("later");
    for (path, answer) in scene.reads(&later) {
        assert!(!answer.to_string().contains(SECRET), "{path}: {answer}");
    }
    for (path, answer) in scene.reads(&scene.alice).into_iter().chain(scene.reads(&earlier)) {
        assert!(answer.to_string().contains(SECRET), "{path}: {answer}");
    }
    assert_eq!(later.get(&format!("/rooms/{}/event/{}", scene.room, encoded(&scene.said))).ok()["content"], json!({}));
    assert_eq!(later.get(&format!("/rooms/{}/state/m.room.topic", scene.room)).ok()["topic"], "the present topic");
}

#[test]
fn erased_content_reaches_no_later_server_and_stays_for_the_earlier_ones() {
    let (scene, earlier, later) = (Scene::new(), Peer::start(), Peer::start());
    earlier.join(&scene.daemon, &scene.room, "bob");
    scene.erase();
    later.join(&scene.daemon, &scene.room, "carol");
    for answer in scene.server_reads(&later) {
        assert!(!answer.contains(SECRET), "{answer}");
    }
    for answer in scene.server_reads(&earlier) {
        assert!(answer.contains(SECRET), "{answer}");
    }
    let joiner = Daemon::start();
    let dave = joiner.register("dave");
    dave.join(&scene.room, &scene.alice);
    let history = dave.history(&scene.room).to_string();
    assert!(
        history.contains("the present topic") && history.contains(&scene.said) && !history.contains(SECRET),
        "{history}"
    );
}
