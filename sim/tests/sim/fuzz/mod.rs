//! Fuzz targets. `cargo test` replays each one's corpus, and `./x fuzz` grows it under libFuzzer.

#![expect(clippy::disallowed_methods, reason = "the sandbox is a runtime of its own, on a paused clock")]

mod sandbox;
mod world;

use std::{cell::RefCell, fs, panic, path::Path, sync::Once};

use ruma::serde::{Base64, base64::Standard};
use serde_json::{Value, json};
use weft_sim::dag::Dag;

use self::world::{ALICE, BOB, PEER, Server, WORLD, encoded, faults, ok, signed, visit};

const SLIDING: &str = "/unstable/org.matrix.simplified_msc3575/sync";

thread_local!(static PANICS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) });

/// Fails on any panic in `target`, even one that the server contains.
fn strictly(target: fn(&[u8]), input: &[u8]) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            PANICS.with_borrow_mut(|panics| panics.push(panic.to_string()));
            previous(panic);
        }));
    });
    PANICS.take();
    target(input);
    assert_eq!(PANICS.take(), [""; 0], "the server contained a panic");
}

/// Runs `target` on each input of `fixtures/fuzz/NAME.corpus` and `NAME.crashes`, which hold one to a line in base64.
fn replay(name: &str, target: fn(&[u8])) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../fixtures/fuzz/{name}.corpus"));
    let crashes = Some(corpus.with_extension("crashes")).filter(|file| file.exists());
    for file in crashes.into_iter().chain([corpus]) {
        let text = fs::read_to_string(&file).unwrap();
        assert!(!text.is_empty(), "{} is empty", file.display());
        for (index, line) in text.lines().enumerate() {
            let input = Base64::<Standard, Vec<u8>>::parse(line).unwrap().into_inner();
            let outcome = panic::catch_unwind(|| strictly(target, &input));
            assert!(outcome.is_ok(), "the input on line {} of {} fails", index + 1, file.display());
        }
    }
}

/// Makes a test that replays a target's kept inputs. Built by `fuzz.sh`, it is the fuzzer's entry point instead.
macro_rules! fuzz {
    ($($name:ident: $target:path),*) => {$(
        #[test]
        fn $name() {
            if cfg!(fuzzing) {
                bolero::check!().for_each(|input| {
                    strictly($target, input);
                });
            } else {
                replay(stringify!($name), $target);
            }
        }
    )*};
}
fuzz!(tokens: try_token, filters: try_filter, pdus: try_pdus, records: try_record, dags: try_dag);

/// Runs `script` on a sound store, where nothing may break an invariant.
fn soundly(script: impl AsyncFnOnce(&Server)) {
    let visited = visit(WORLD.rows.clone(), &WORLD.token, async |server| {
        script(&server).await;
        assert_eq!(server.hs.metrics.broken_invariants.get(), 0);
    });
    visited.unwrap();
}

/// The first byte picks a request, and `{}` in it stands for the rest.
fn try_request(input: &[u8], requests: &[(String, &str)]) {
    let Some((pick, text)) = input.split_first() else { return };
    let (path, body) = &requests[usize::from(*pick) % requests.len()];
    let (path, body) = (path.replace("{}", &encoded(text)), body.replace("{}", &String::from_utf8_lossy(text)));
    soundly(async |server| {
        let (status, answer) = server.client(if body.is_empty() { "GET" } else { "POST" }, &path, body).await;
        assert!(status < 500, "{path}: {answer}");
    });
}

fn try_token(input: &[u8]) {
    let (room, root) = (&WORLD.rooms[2].id, encoded(WORLD.rooms[2].events.iter().nth_back(1).unwrap()));
    let requests = [
        ("/v3/sync?since={}".to_owned(), ""),
        ("/v3/events?timeout=0&from={}".to_owned(), ""),
        ("/v3/keys/changes?from={}&to={}".to_owned(), ""),
        ("/v3/notifications?from={}".to_owned(), ""),
        ("/v3/publicRooms?limit=1&since={}".to_owned(), ""),
        ("/v3/search?next_batch={}".to_owned(), r#"{"search_categories":{"room_events":{"search_term":"warp"}}}"#),
        (format!("/v3/rooms/{room}/messages?dir=b&from={{}}"), ""),
        (format!("/v3/rooms/{room}/messages?dir=f&from={{}}"), ""),
        (format!("/v3/rooms/{room}/messages?dir=b&to={{}}"), ""),
        (format!("/v3/rooms/{room}/members?at={{}}"), ""),
        (format!("/v1/rooms/{room}/relations/{root}?from={{}}"), ""),
        (format!("/v1/rooms/{room}/threads?from={{}}"), ""),
        (format!("/v1/rooms/{room}/hierarchy?from={{}}"), ""),
        (format!("{SLIDING}?pos={{}}"), "{ }"),
        (SLIDING.to_owned(), r#"{"extensions":{"to_device":{"enabled":true,"since":"{}"}}}"#),
        (format!("/v3/room_keys/keys?version={{}}&room={room}"), ""),
    ];
    try_request(input, &requests);
}

fn try_filter(input: &[u8]) {
    let (room, root) = (&WORLD.rooms[2].id, encoded(WORLD.rooms[2].events.iter().nth_back(1).unwrap()));
    let requests = [
        ("/v3/sync?filter={}".to_owned(), ""),
        ("/v3/sync?since=s20&filter={}".to_owned(), ""),
        (format!("/v3/user/{ALICE}/filter"), "{}"),
        (format!("/v3/rooms/{room}/messages?dir=b&filter={{}}"), ""),
        (format!("/v3/rooms/{room}/context/{root}?filter={{}}"), ""),
        ("/v3/search".to_owned(), r#"{"search_categories":{"room_events":{}}}"#),
        ("/v3/publicRooms".to_owned(), "{}"),
        (SLIDING.to_owned(), "{}"),
    ];
    try_request(input, &requests);
}

/// The first byte picks a room. Each line after it is laid over an honest event of Bob's, which the peer then signs.
/// `"$N"` stands for the ID of the Nth event from the end, and what is under `"!"` is laid over the signed event.
fn try_pdus(input: &[u8]) {
    let Some((pick, text)) = input.split_first() else { return };
    let room = &WORLD.rooms[usize::from(*pick) % WORLD.rooms.len()];
    let (mut ids, mut pdus) = (room.events.clone(), Vec::new());
    for line in String::from_utf8_lossy(text).lines().take(8) {
        let named = ids.iter().rev().enumerate();
        let line =
            named.fold(line.to_owned(), |line, (back, id)| line.replace(&format!("${back}\""), &format!("{id}\"")));
        let Ok(Value::Object(mut fields)) = serde_json::from_str(&line) else { continue };
        let tampering = fields.remove("!");
        let mut event = json!({
            "room_id": room.id, "sender": BOB, "type": "m.room.message", "content": {}, "depth": ids.len() + 1,
            "origin_server_ts": sandbox::NOW_MS + ids.len() as u64, "prev_events": [ids.last()], "auth_events": room.auth,
        });
        event.as_object_mut().unwrap().extend(fields);
        let (id, mut pdu) = signed(&event, room.version).unwrap_or((String::new(), event));
        pdu.as_object_mut().unwrap().extend(
            tampering.iter().filter_map(Value::as_object).flatten().map(|(name, value)| (name.clone(), value.clone())),
        );
        ids.push(id);
        pdus.push(pdu);
    }
    if pdus.is_empty() {
        return;
    }
    soundly(async |server| {
        let transaction = json!({"origin": PEER, "origin_server_ts": 0, "pdus": pdus});
        assert!(server.peer("PUT", "/v1/send/1", transaction).await.0 < 500);
        // No event may jam what comes after it.
        let (status, answer) = server.client("PUT", &format!("/v3/rooms/{}/send/weft.next/1", room.id), "{}").await;
        assert!([200, 403].contains(&status), "{answer}");
        ok(server
            .client(
                "GET",
                &format!("/v3/sync?filter={}", encoded(json!({"room": {"rooms": [room.id]}}).to_string())),
                "",
            )
            .await);
        assert_eq!(faults(server.rows()).unwrap(), [""; 0]);
    });
}

/// Two bytes pick a record, the third a place in it, and the fourth how much to cut out there. The rest goes in.
fn try_record(input: &[u8]) {
    let [high, low, place, cut, new @ ..] = input else { return };
    let mut rows = WORLD.rows.clone();
    let (key, value) = WORLD.rows.0.iter().nth(usize::from(u16::from_be_bytes([*high, *low])) % rows.0.len()).unwrap();
    // An event's JSON fills the middle of its record, so places count from either end.
    let from_end = value.len().saturating_sub(usize::from(!place));
    let place = if *place < 128 { usize::from(*place).min(value.len()) } else { from_end };
    let damaged = [&value[..place], new, value.get(place + usize::from(*cut)..).unwrap_or_default()].concat();
    rows.0.insert(key.clone(), damaged.into());

    // Any answer will do, but for a panic.
    drop(faults(rows.clone()));
    let room = WORLD.rooms.iter().find(|room| key[1..].starts_with(room.id.as_bytes())).unwrap_or(&WORLD.rooms[2]);
    visit(rows, &WORLD.token, async |server| {
        server.client("GET", "/v3/sync", "").await;
        server.client("PUT", &format!("/v3/rooms/{}/state/m.room.topic", room.id), r#"{"topic":"new"}"#).await;
        server.client("POST", "/v3/search", r#"{"search_categories":{"room_events":{"search_term":"warp"}}}"#).await;
    });
}

fn try_dag(input: &[u8]) {
    if let Ok(Ok(dag)) = str::from_utf8(input).map(Dag::parse) {
        drop(dag.answer(&Default::default()));
    }
}
