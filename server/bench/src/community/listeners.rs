//! The desktops on `/sync` and the phones on sliding sync. They search an answer's bytes, and never parse it.

use std::{
    cell::RefCell,
    rc::Rc,
    sync::LazyLock,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use memchr::{memchr, memmem::Finder};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::{sync::Semaphore, task::JoinSet};

use super::{
    ledger::{Inbox, Ledger},
    wire::{JSON, Wire},
    world::{PARALLEL, Person, World, for_all},
};

/// What a client takes to handle an answer, before it polls again.
pub const PAUSE: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(600);
const LONG_POLL: &str = "30000";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
static NEXT_BATCH: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""next_batch""#));
static POS: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""pos""#));

/// Element X's list and extensions, up to where the to-device extension has its token.
const SLIDING: &str = concat!(
    r#"{"conn_id":"room-list","lists":{"all_rooms":{"ranges":[[0,19]],"timeline_limit":10,"required_state":["#,
    r#"["m.room.name",""],["m.room.encryption",""],["m.room.member","$LAZY"],["m.room.member","$ME"],"#,
    r#"["m.room.topic",""],["m.room.avatar",""],["m.room.canonical_alias",""],["m.room.power_levels",""],"#,
    r#"["org.matrix.msc3401.call.member","*"],["m.room.join_rules",""],["m.room.tombstone",""],["m.room.create",""],"#,
    r#"["m.room.history_visibility",""],["io.element.functional_members",""]]}},"#,
    r#""extensions":{"account_data":{"enabled":true},"receipts":{"enabled":true,"rooms":["*"]},"#,
    r#""typing":{"enabled":true},"e2ee":{"enabled":true},"to_device":{"enabled":true"#,
);

/// The string that follows the first `key` in a JSON text.
fn string_after<'a>(key: &Finder, json: &'a [u8]) -> Option<&'a str> {
    let rest = &json[key.find(json)? + key.needle().len()..];
    let rest = rest.trim_ascii_start().strip_prefix(b":")?.trim_ascii_start().strip_prefix(b"\"")?;
    str::from_utf8(&rest[..memchr(b'"', rest)?]).ok()
}

fn keep_token(person: &Person, answer: &[u8]) -> Result<()> {
    string_after(&NEXT_BATCH, answer).context("a sync has no next_batch")?.clone_into(&mut person.since.borrow_mut());
    Ok(())
}

#[derive(Clone, Copy)]
enum Device {
    Desktop(usize),
    Phone(usize),
    /// The desktop of the first user of the other server.
    Guest,
}

struct Listener {
    world: Rc<World>,
    device: Device,
    wire: Wire,
    path: String,
    body: String,
    /// A phone's tokens. A desktop's outlives its listener, and so is the person's.
    pos: String,
    to_device: String,
}

impl Device {
    fn owner(self, world: &World) -> &Person {
        match self {
            Self::Desktop(index) | Self::Phone(index) => &world.people[index],
            Self::Guest => &world.guests[0],
        }
    }
}

impl Listener {
    fn new(world: &Rc<World>, device: Device) -> Self {
        let owner = device.owner(world);
        let wire = if matches!(device, Device::Phone(_)) { owner.phone.wire() } else { owner.desktop.wire() };
        let [path, body, pos, to_device] = Default::default();
        Self { world: world.clone(), device, wire, path, body, pos, to_device }
    }

    async fn poll(&mut self, timeout: &str) -> Result<&[u8]> {
        if matches!(self.device, Device::Phone(_)) { self.slide(timeout).await } else { self.sync(timeout).await }
    }

    async fn sync(&mut self, timeout: &str) -> Result<&[u8]> {
        let person = self.device.owner(&self.world);
        let presence = if person.away.get() { "&set_presence=unavailable" } else { "" };
        self.path.clear();
        self.path.extend(["client/v3/sync?filter=", &person.filter, presence, "&timeout=", timeout, "&since="]);
        self.path.extend(utf8_percent_encode(&person.since.borrow(), RESERVED));
        let answer = self.wire.exchange("GET", &self.path, JSON, &[]).await?;
        keep_token(person, answer)?;
        Ok(answer)
    }

    async fn slide(&mut self, timeout: &str) -> Result<&[u8]> {
        self.path.clear();
        self.path.extend(["client/unstable/org.matrix.simplified_msc3575/sync?timeout=", timeout]);
        if !self.pos.is_empty() {
            self.path.push_str("&pos=");
            self.path.extend(utf8_percent_encode(&self.pos, RESERVED));
        }
        SLIDING.clone_into(&mut self.body);
        if !self.to_device.is_empty() {
            self.body.extend([r#","since":""#, &self.to_device, "\""]);
        }
        self.body.push_str("}}}");
        let answer = self.wire.exchange("POST", &self.path, JSON, self.body.as_bytes()).await?;
        string_after(&POS, answer).context("a sliding sync has no pos")?.clone_into(&mut self.pos);
        if let Some(token) = string_after(&NEXT_BATCH, answer) {
            token.clone_into(&mut self.to_device);
        }
        Ok(answer)
    }

    /// Ends only with an error.
    async fn listen(mut self, mut inbox: Inbox, ledger: &RefCell<Ledger>) -> Result<()> {
        loop {
            tokio::time::sleep(PAUSE).await;
            let answer = self.poll(LONG_POLL).await?;
            ledger.borrow_mut().receive(&mut inbox, answer)?;
        }
    }
}

/// The initial sync of each desktop that has had none.
pub async fn sync_newcomers(world: &World) -> Result<()> {
    let newcomers = world.people.iter().chain(world.guests.first()).filter(|person| person.since.borrow().is_empty());
    let sync = async |person: &Person| {
        let path = format!("v3/sync?set_presence=offline&filter={}", person.filter);
        keep_token(person, person.desktop.wire().call("GET", &path, &Value::Null).await?)
    };
    for_all(newcomers, sync).await.map(drop)
}

/// Gives every desktop a token for now, so that a spell does not start with the news of its set-up.
pub async fn skip_ahead(world: &World) -> Result<()> {
    let none = json!({"not_types": ["*"]});
    let filter = json!({"room": {"rooms": []}, "presence": none, "account_data": none}).to_string();
    let path = format!("v3/sync?filter={}", utf8_percent_encode(&filter, RESERVED));
    let sync =
        async |person: &Person| keep_token(person, person.desktop.wire().call("GET", &path, &Value::Null).await?);
    for_all(world.people.iter().chain(world.guests.first()), sync).await.map(drop)
}

/// Has each device make a first request, with at most `at_once` under way, and keep its connection.
async fn connect(world: &Rc<World>, devices: impl Iterator<Item = Device>, at_once: usize) -> Result<Vec<Listener>> {
    let (turns, mut tasks) = (Rc::new(Semaphore::new(at_once)), JoinSet::new());
    for device in devices {
        let (mut listener, turns) = (Listener::new(world, device), turns.clone());
        tasks.spawn_local(async move {
            let _turn = turns.acquire().await?;
            listener.poll("0").await?;
            anyhow::Ok(listener)
        });
    }
    let (deadline, mut listeners) = (Instant::now() + PATIENCE, Vec::new());
    let late = |_| anyhow!("some listeners' first requests got no answer");
    while let Some(listener) = tokio::time::timeout_at(deadline.into(), tasks.join_next()).await.map_err(late)? {
        listeners.push(listener??);
    }
    Ok(listeners)
}

/// Puts every listener into its long polls.
pub async fn start(world: &Rc<World>, ledger: &Rc<RefCell<Ledger>>) -> Result<JoinSet<()>> {
    let everyone = 0..world.people.len();
    let phones = everyone.clone().filter(|&index| world.people[index].habits.phone_in_foreground).map(Device::Phone);
    let devices = everyone.map(Device::Desktop).chain(phones).chain(world.guests.first().map(|_| Device::Guest));
    let mut tasks = JoinSet::new();
    for listener in connect(world, devices, PARALLEL).await? {
        let places = match listener.device {
            Device::Guest => world.rooms.keys().copied().filter(|place| place.is_federated()).collect(),
            device => device.owner(world).habits.places.to_vec(),
        };
        let (inbox, ledger) = (ledger.borrow_mut().inbox(places), ledger.clone());
        tasks.spawn_local(async move {
            if let Err(error) = listener.listen(inbox, &ledger).await {
                ledger.borrow_mut().fault(error);
            }
        });
    }
    Ok(tasks)
}

/// Has all desktops sync at once, from their last tokens. Gives when the last was served.
pub async fn reconnect(world: &Rc<World>) -> Result<Instant> {
    let _open = connect(world, (0..world.people.len()).map(Device::Desktop), world.people.len()).await?;
    Ok(Instant::now())
}
