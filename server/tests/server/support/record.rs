//! The record of the tests' exchanges that `./x schema-check` reads: one JSON object a line, after a list of the routes.

use std::{
    fs::File,
    io::Write,
    sync::{LazyLock, Mutex},
};

use serde_json::{Value, json, value::RawValue};

use super::Reply;

/// Larger bodies are those that test a limit, and no event can come of them.
const LARGEST_REQUEST: usize = 200_000;

static RECORD: LazyLock<Option<Mutex<File>>> = LazyLock::new(|| {
    let mut file = File::create(std::env::var_os("WEFT_EXCHANGES")?).unwrap();
    let routes: Vec<_> = weft_server::routes().iter().map(|(method, path, _)| (method.as_str(), path)).collect();
    writeln!(file, "{}", json!({"routes": routes})).unwrap();
    Some(Mutex::new(file))
});

pub fn exchange(method: &str, url: &str, body: &[u8], reply: &Reply) {
    let Some(file) = &*RECORD else { return };
    let request: Option<Value> = (body.len() <= LARGEST_REQUEST).then(|| serde_json::from_slice(body).ok()).flatten();
    let line = json!({
        "test": std::thread::current().name(),
        "method": method,
        "url": url,
        "request": request,
        "status": reply.status,
        "type": reply.headers.get("content-type").and_then(|value| value.to_str().ok()),
    });
    let mut bytes = reply.bytes.clone();
    if reply.headers.contains_key("content-encoding") {
        bytes = std::io::read_to_string(flate2::read::GzDecoder::new(&reply.bytes[..])).unwrap().into_bytes();
    }
    // The answer goes in as it came, since it may hold a number that `Value` can't.
    let response = serde_json::from_slice(&bytes).unwrap_or(RawValue::NULL).get().replace('\n', " ");
    let line = format!("{{\"response\":{response},{}\n", &line.to_string()[1..]);
    file.lock().unwrap().write_all(line.as_bytes()).unwrap();
}

/// Content that the daemon gets in a peer's answer, and that the spec's schemas don't cover.
pub fn supplied(content: &Value) {
    RECORD.iter().for_each(|file| {
        file.lock().unwrap().write_all(format!("{}\n", json!({"request": content})).as_bytes()).unwrap()
    });
}
