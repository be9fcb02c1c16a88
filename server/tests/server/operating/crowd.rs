//! What one thing costs in a crowd, in counts and never in time, and that a crowd still hears of everything.

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{
        Arc, RwLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use serde_json::{Value, json};

use super::growth::{BYTES, LOOKS, Meter, READS};
use crate::support::{Daemon, Peer, User, encoded, eventually, request};

#[track_caller]
fn assert_flat<const N: usize>(what: [&str; N], [small, large]: [[u64; N]; 2]) {
    for (index, what) in what.into_iter().enumerate() {
        let (small, large) = (small[index], large[index]);
        assert!(small > 0 && large * 10 <= small * 13, "{what} went from {small} to {large}");
    }
}

fn public_room(user: &User) -> String {
    user.create_room(json!({"preset": "public_chat", "name": "Hall"}))
}

fn members(daemon: &Daemon, host: &User, room: &str, numbers: std::ops::Range<usize>) -> Vec<User> {
    let members = Vec::from_iter(numbers.map(|number| daemon.register(&format!("member{number}"))));
    members.iter().for_each(|member| member.join(room, host));
    members
}

fn relate(user: &User, room: &str, rel_type: &str, parent: &str, key: &str) -> String {
    let text = json!({"msgtype": "m.text", "body": "text"});
    let relation = json!({"rel_type": rel_type, "event_id": parent, "key": key});
    let content = json!({"msgtype": "m.text", "body": "text", "m.new_content": text, "m.relates_to": relation});
    user.send(room, "m.room.message", content).ok()["event_id"].as_str().unwrap().to_owned()
}

fn set_pusher(user: &User, url: &str) {
    let data = json!({"url": format!("{url}/_matrix/push/v1/notify")});
    let names = json!({"kind": "http", "app_id": "app", "pushkey": user.id, "lang": "en", "data": data,
        "app_display_name": "App", "device_display_name": "Phone"});
    user.post("/pushers/set", names).ok();
}

/// A push gateway that keeps its connections, and answers only while nobody holds `gate`.
#[derive(Default)]
struct Gateway {
    connections: AtomicUsize,
    pushes: AtomicUsize,
    /// The pushes that it took, and that were about an event.
    alerts: AtomicUsize,
    is_down: AtomicBool,
    gate: RwLock<()>,
}

impl Gateway {
    fn start() -> (Arc<Self>, String) {
        let (gateway, listener) = (Arc::new(Self::default()), TcpListener::bind("127.0.0.1:0").unwrap());
        let (this, url) = (gateway.clone(), format!("http://{}", listener.local_addr().unwrap()));
        thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                let this = this.clone();
                this.connections.fetch_add(1, SeqCst);
                thread::spawn(move || this.serve(BufReader::new(stream)));
            }
        });
        (gateway, url)
    }

    fn serve(&self, mut stream: BufReader<std::net::TcpStream>) -> Option<()> {
        loop {
            let head = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let length = head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last()?;
            let mut body = vec![0; length];
            stream.read_exact(&mut body).ok()?;
            let is_alert = serde_json::from_slice::<Value>(&body).unwrap()["notification"]["event_id"].is_string();
            let status = if self.is_down.load(SeqCst) { 503 } else { 200 };
            self.alerts.fetch_add(usize::from(is_alert && status == 200), SeqCst);
            self.pushes.fetch_add(1, SeqCst);
            drop(self.gate.read());
            stream
                .get_mut()
                .write_all(format!("HTTP/1.1 {status} -\r\ncontent-length: 2\r\n\r\n{{}}").as_bytes())
                .ok()?;
        }
    }

    #[track_caller]
    fn await_pushes(&self, count: usize) {
        eventually("the pushes arrive", || self.pushes.load(SeqCst), |pushes| *pushes == count);
    }
}

#[test]
fn ten_times_the_replies_cost_no_more_and_hide_no_edit() {
    let meter = Meter::start();
    let (alice, bob) = (meter.daemon.register("alice"), meter.daemon.register("bob"));
    let room = public_room(&alice);
    bob.join(&room, &alice);
    alice
        .put(&format!("/user/{}/account_data/m.ignored_user_list", alice.id), json!({"ignored_users": {&bob.id: {}}}))
        .ok();
    let (post, mut keys) = (alice.say(&room, "post"), 0..);
    relate(&alice, &room, "m.replace", &post, "");
    let shown = || alice.get(&format!("/rooms/{room}/event/{}", encoded(&post))).ok()["unsigned"]["m.relations"].take();
    let page = format!("/_matrix/client/v1/rooms/{room}/relations/{}?limit=5&recurse=true", encoded(&post));
    let costs = [0..70, 70..700].map(|numbers| {
        for number in numbers.clone() {
            let reply = relate([&bob, &alice][number % 2], &room, "m.thread", &post, "");
            relate(&bob, &room, ["m.annotation", "m.replace"][number % 2], [&reply, &post][number % 2], "x");
        }
        let bundle = shown();
        assert!(
            bundle["m.thread"]["count"] == numbers.end / 2 && bundle["m.replace"]["sender"] == alice.id,
            "{bundle}"
        );
        let paging = meter.cost(READS, || alice.get(&page).ok());
        let reaction = || relate(&alice, &room, "m.annotation", &post, &keys.next().unwrap().to_string());
        [meter.cost(READS, reaction), meter.cost(READS, shown), paging]
    });
    assert_flat(["a reaction", "showing the post", "a page of descendants"], costs);
}

#[test]
fn ten_times_the_people_cost_a_search_no_more() {
    let meter = Meter::start();
    let alice = meter.daemon.register("alice");
    let room = public_room(&alice);
    let costs = [0..10, 10..100].map(|numbers| {
        members(&meter.daemon, &alice, &room, numbers);
        [("zebra", 0), ("ali", 1), (alice.id.as_str(), 1)].map(|(term, count)| {
            let search = || alice.post("/user_directory/search", json!({"search_term": term})).ok();
            assert_eq!(search()["results"].as_array().unwrap().len(), count, "{term}");
            meter.cost(READS, search)
        })
    });
    assert_flat(["a search for nobody", "one for a name", "one for an ID"], costs);
}

#[test]
fn deleting_a_key_backup_leaves_everyone_s_rows_in_the_cache() {
    let meter = Meter::with("presence.enabled = false");
    let alice = meter.daemon.register("alice");
    let room = public_room(&alice);
    let backup = json!({"algorithm": "m.megolm_backup.v1.curve25519-aes-sha2", "auth_data": {"public_key": "abc"}});
    let key = json!({"first_message_index": 0, "forwarded_count": 0, "is_verified": false, "session_data": {}});
    for keys in [1, 300] {
        let version = alice.post("/room_keys/version", backup.clone()).ok()["version"].as_str().unwrap().to_owned();
        let sessions = Value::from_iter((0..keys).map(|number| (number.to_string(), key.clone())));
        alice
            .put(&format!("/room_keys/keys?version={version}"), json!({"rooms": {&room: {"sessions": sessions}}}))
            .ok();
        let misses = || {
            meter.settle();
            let before = meter.read(READS);
            alice.get(&format!("/rooms/{room}/messages?dir=b")).ok();
            meter.read(READS) - before
        };
        let warm = (misses(), misses()).1;
        alice.call("DELETE", &format!("/room_keys/version/{version}"), Value::Null).ok();
        assert!(misses() <= warm + 2, "{keys}");
    }
}

#[test]
fn ten_times_the_sibling_joins_cost_the_next_no_more() {
    let (meter, peer) = (Meter::start(), Peer::start());
    let alice = meter.daemon.register("alice");
    let room = public_room(&alice);
    let mut remote = peer.join(&meter.daemon, &room, "first");
    let parent = remote.join.clone();
    let joins = Vec::from_iter((0..500).map(|number| {
        let user = peer.user(&format!("sibling{number}"));
        let join =
            json!({"type": "m.room.member", "sender": user, "state_key": user, "content": {"membership": "join"}});
        remote.event(&[&parent], join)
    }));
    let costs = Vec::from_iter(joins.chunks(25).map(|batch| {
        let before = meter.read(READS);
        remote.push(&Vec::from_iter(batch));
        meter.read(READS) - before
    }));
    assert_flat(["25 more forks"], [[costs[1]], [costs[19]]]);
    assert_eq!(alice.get(&format!("/rooms/{room}/joined_members")).ok()["joined"].as_object().unwrap().len(), 502);
}

#[test]
fn ten_times_the_backlog_or_the_devices_cost_a_pushed_message_no_more() {
    let (meter, (gateway, url)) = (Meter::start(), Gateway::start());
    let alice = meter.daemon.register("alice");
    let (room, mut sent) = (public_room(&alice), 0);
    let bob = members(&meter.daemon, &alice, &room, 0..1).remove(0);
    set_pusher(&bob, &url);
    let mut say = || {
        sent += 1;
        alice.say(&room, "unread");
        gateway.await_pushes(sent);
        meter.settle();
    };
    let costs = [3, 27].map(|more| {
        (0..more).for_each(|_| drop(meter.daemon.log_in("member0")));
        (0..5 * more).for_each(|_| say());
        [meter.cost(READS, &mut say), meter.cost(BYTES, &mut say)]
    });
    assert_flat(["its reads", "its bytes"], costs);
}

#[test]
fn pushers_cost_typing_nothing_and_a_message_that_notifies_nobody_no_write() {
    let (mut meter, (gateway, url)) = (Meter::start(), Gateway::start());
    let alice = meter.daemon.register("alice");
    let (room, mut typing, mut all) = (public_room(&alice), false, Vec::new());
    let mute = format!("/pushrules/global/room/{}", encoded(&room));
    let costs = [0..4, 4..40].map(|numbers| {
        for member in members(&meter.daemon, &alice, &room, numbers) {
            member.put(&mute, json!({"actions": []})).ok();
            set_pusher(&member, &url);
            all.push(member);
        }
        meter.settle();
        let type_once = || {
            typing = !typing;
            alice.put(&format!("/rooms/{room}/typing/{}", alice.id), json!({"typing": typing})).ok();
            meter.settle();
        };
        [meter.cost(READS, type_once), meter.cost(BYTES, || (alice.say(&room, "muted"), meter.settle()))]
    });
    assert_flat(["a typing notice's reads", "a message's bytes"], costs);
    // What came while the room was muted is not pushed afterwards, also after a restart.
    all[0].call("DELETE", &mute, Value::Null).ok();
    // This sets the badge.
    gateway.await_pushes(1);
    meter.settle();
    meter.daemon.restart();
    meter.settle();
    assert_eq!(gateway.pushes.load(SeqCst), 1);
    alice.say(&room, "for one");
    gateway.await_pushes(2);
}

#[test]
fn a_restart_pushes_nothing_that_only_a_smaller_room_or_a_new_name_would_have_pushed() {
    for shrinks in [true, false] {
        let (mut meter, (gateway, url)) = (Meter::start(), Gateway::start());
        let alice = meter.daemon.register("alice");
        let room = public_room(&alice);
        let all = members(&meter.daemon, &alice, &room, 0..2);
        all[0].put("/pushrules/global/underride/.m.rule.message/enabled", json!({"enabled": false})).ok();
        let rule = json!({"conditions": [{"kind": "contains_display_name"}], "actions": ["notify"]});
        all[0].put("/pushrules/global/override/name", rule).ok();
        set_pusher(&all[0], &url);
        meter.settle();
        (0..5).for_each(|_| drop(alice.say(&room, "a zebra")));
        meter.settle();
        match shrinks {
            true => all[1].post(&format!("/rooms/{room}/leave"), json!({})).ok(),
            false => all[0].put(&format!("/profile/{}/displayname", all[0].id), json!({"displayname": "zebra"})).ok(),
        };
        meter.settle();
        meter.daemon.restart();
        meter.settle();
        assert_eq!(gateway.alerts.load(SeqCst), 0, "{shrinks}");
        alice.say(&room, "a zebra again");
        eventually("the push arrives", || gateway.alerts.load(SeqCst), |alerts| *alerts == 1);
    }
}

#[test]
fn what_is_said_after_an_unmuting_is_pushed_though_the_pusher_was_busy() {
    let (meter, (gateway, url)) = (Meter::start(), Gateway::start());
    let (alice, bob) = (meter.daemon.register("alice"), meter.daemon.register("bob"));
    let [busy, muted] = [(); 2].map(|()| public_room(&alice));
    [&busy, &muted].into_iter().for_each(|room| bob.join(room, &alice));
    let mute = format!("/pushrules/global/room/{}", encoded(&muted));
    let say =
        |room| alice.send(room, "m.room.message", json!({"msgtype": "m.text", "body": "text", "m.mentions": {}})).ok();
    bob.put(&mute, json!({"actions": []})).ok();
    set_pusher(&bob, &url);
    meter.settle();
    say(&muted);
    meter.settle();
    gateway.is_down.store(true, SeqCst);
    say(&busy);
    eventually("a push fails", || gateway.pushes.load(SeqCst), |pushes| *pushes > 0);
    bob.call("DELETE", &mute, Value::Null).ok();
    let tried = gateway.pushes.load(SeqCst);
    eventually("the pusher has looked again", || gateway.pushes.load(SeqCst), |pushes| *pushes > tried + 1);
    say(&muted);
    meter.settle();
    gateway.is_down.store(false, SeqCst);
    eventually("both are pushed", || gateway.alerts.load(SeqCst), |alerts| *alerts == 2);
}

#[test]
fn pushers_share_a_bounded_number_of_connections_to_their_gateway() {
    let (meter, (gateway, url)) = (Meter::start(), Gateway::start());
    let alice = meter.daemon.register("alice");
    let room = public_room(&alice);
    members(&meter.daemon, &alice, &room, 0..150).iter().for_each(|member| set_pusher(member, &url));
    for sent in 0..2 {
        let closed = gateway.gate.write();
        alice.say(&room, "to all");
        gateway.await_pushes(150 * sent + 96);
        drop(closed);
        gateway.await_pushes(150 * sent + 150);
        meter.settle();
        assert_eq!(gateway.connections.load(SeqCst), 96);
    }
}

#[test]
fn each_listener_of_a_crowd_hears_of_typing_receipts_and_presence_and_an_idle_one_is_not_woken_again() {
    let meter = Meter::with("rooms.crowd_size = 3");
    let alice = meter.daemon.register("alice");
    let room = public_room(&alice);
    let (listeners, said) = (members(&meter.daemon, &alice, &room, 0..120), alice.say(&room, "hello"));
    let sync = |user: &User, query: &str| user.get(&format!("/sync?set_presence=offline&{query}")).ok();
    let mut tokens = Vec::from_iter(listeners.iter().map(|user| sync(user, "")["next_batch"].take()));
    let ephemeral = format!("/rooms/join/{room}/ephemeral/events/0/type");
    for (method, path, body, (pointer, kind)) in [
        (
            "PUT",
            format!("/rooms/{room}/typing/{}", alice.id),
            json!({"typing": true, "timeout": 120_000}),
            (&*ephemeral, "m.typing"),
        ),
        ("POST", format!("/rooms/{room}/receipt/m.read/{}", encoded(&said)), json!({}), (&ephemeral, "m.receipt")),
        (
            "PUT",
            format!("/presence/{}/status", alice.id),
            json!({"presence": "online"}),
            ("/presence/events/0/type", "m.presence"),
        ),
    ] {
        let before = meter.read(LOOKS);
        tokens = thread::scope(|scope| {
            let polls = Vec::from_iter(listeners.iter().zip(&tokens).map(|(user, since)| {
                scope.spawn(move || sync(user, &format!("timeout=250000&since={}", since.as_str().unwrap())))
            }));
            eventually("every listener waits", || meter.read(LOOKS) - before, |looks| *looks == 120);
            alice.call(method, &path, body).ok();
            let answers = polls.into_iter().map(|poll| poll.join().unwrap());
            answers
                .inspect(|answer| assert_eq!(answer.pointer(pointer), Some(&json!(kind)), "{answer}"))
                .map(|mut answer| answer["next_batch"].take())
                .collect()
        });
        assert_eq!(meter.read(LOOKS) - before, 240);
    }
}

#[test]
fn presence_reaches_just_those_who_share_a_room_also_across_a_restart() {
    let mut daemon = Daemon::with("rooms.crowd_size = 1");
    let alice = daemon.register("alice");
    let room = public_room(&alice);
    let (all, late) = (members(&daemon, &alice, &room, 0..3), daemon.register("late"));
    let sync = |user: &User, since: &Value| {
        let since = since["next_batch"].as_str().map_or(String::new(), |token| format!("&since={token}"));
        user.get(&format!("/sync?set_presence=offline{since}")).ok()
    };
    let heard = |user: &User, since: &Value| -> BTreeSet<String> {
        let events = sync(user, since)["presence"]["events"].take();
        events.as_array().unwrap().iter().map(|event| event["sender"].as_str().unwrap().to_owned()).collect()
    };
    let set = |user: &User| user.put(&format!("/presence/{}/status", user.id), json!({"presence": "online"})).ok();
    let [stays, leaves] = [&all[0], &all[1]].map(|user| sync(user, &Value::Null));
    late.join(&room, &alice);
    [&late, &alice, &all[2]].into_iter().for_each(|user| drop(set(user)));
    [&all[1], &all[2]].into_iter().for_each(|user| drop(user.post(&format!("/rooms/{room}/leave"), json!({})).ok()));
    for _ in 0..2 {
        assert_eq!(heard(&all[0], &stays), [alice.id.clone(), late.id.clone()].into());
        assert_eq!(heard(&all[1], &leaves), BTreeSet::new());
        daemon.restart();
    }
}

#[test]
fn those_who_ask_for_one_preview_together_share_one_fetch() {
    let daemon = Daemon::with("media = { url_previews = true, preview_networks = ['127.0.0.0/8'] }");
    let site = crate::support::Site::start(|_| {
        thread::sleep(std::time::Duration::from_millis(300));
        (200, "content-type: text/html".to_owned(), b"<title>Shared</title>".to_vec())
    });
    let token = format!("Bearer {}", daemon.register("alice").token);
    let url = format!("{}/_matrix/client/v1/media/preview_url?url={}", daemon.url, encoded(&site.url));
    thread::scope(|scope| {
        let asks =
            [(); 8].map(|()| scope.spawn(|| request("GET", &url, &[("authorization", &token)], b"").unwrap().ok()));
        asks.into_iter().for_each(|ask| assert_eq!(ask.join().unwrap()["og:title"], "Shared"));
    });
    assert_eq!(site.asked().len(), 1);
}
