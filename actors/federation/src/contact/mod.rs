//! A record for each other server of whether it answers. Every request consults and updates it.
//!
//! The records are in memory, and each change is written to the store afterwards. A server that keeps answering costs
//! no write.

pub(crate) mod backoff;

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use ruma::{OwnedServerName, ServerName};
use serde::{Deserialize, Serialize};
use weft_runtime::Clock;
use weft_store::{
    PeerFault, Result,
    db::{Durable, Notice, Reader, Snapshot, Table, Writer, owners},
};

use self::backoff::{LONGEST_MS, Outage, Pause};
use crate::FederationLayer;

const CONTACT: Table<ServerName, (), Contact> = Table::new("contact");
/// Anyone can make this server try a name, so the records are bounded. Past this many, the tenth of them that were
/// tried longest ago are forgotten.
const MAX_RECORDS: usize = 100_000;
const CLOCK_NOISE_MS: u64 = 250;
const MAX_CAUSE_CHARS: usize = 300;
/// A server that has shown life within this time counts as slow, and not as down.
const LATELY: Duration = Duration::from_secs(10);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Contact {
    /// Whether it has ever granted a request, or sent one.
    pub met: bool,
    /// The server does not answer, which holds back every request to it.
    pub down: Option<Outage>,
    /// The server answers but takes no transaction, which holds back only its link.
    pub refusing: Option<Outage>,
    /// The pauses that the server has asked for, by kind of request. A sign of life from it does not end them.
    pub asked: BTreeMap<Traffic, Pause>,
}

/// The kinds of request that a server can ask for a pause in. Its rate limits are per endpoint, and often per user, so a
/// pause in one kind says nothing of the others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Traffic {
    Transactions,
    ServerKeys,
    DeviceKeys,
    History,
    Media,
}

impl Contact {
    /// How long the server's link must still wait.
    pub fn delivery_wait(&self, now_ms: u64) -> Duration {
        let outages = self.down.iter().chain(&self.refusing).map(|outage| outage.pause);
        let pauses = outages.chain(self.asked.get(&Traffic::Transactions).copied());
        Duration::from_millis(pauses.map(|pause| pause.left_ms(now_ms)).max().unwrap_or(0))
    }

    pub fn outage(&self) -> Option<&Outage> {
        self.down.as_ref().or(self.refusing.as_ref())
    }

    fn end_waits(&mut self) {
        self.down.iter_mut().chain(&mut self.refusing).for_each(|outage| outage.pause.length_ms = 0);
    }
}

#[derive(Default)]
struct Entry {
    contact: Contact,
    /// The uptime at its last sign of life.
    alive: Option<Duration>,
    /// When this process started, by the wall clock as it was when the pauses were set.
    epoch_ms: Option<u64>,
}

impl Entry {
    /// Moves the pauses with a wall clock that has fallen behind, so that they last as long as they were meant to.
    fn follow_clock(&mut self, clock: &dyn Clock) {
        let epoch_ms = clock.now_ms().saturating_sub(clock.uptime().as_millis() as u64);
        let old = self.epoch_ms.get_or_insert(epoch_ms);
        if old.abs_diff(epoch_ms) > CLOCK_NOISE_MS {
            let Contact { down, refusing, asked, .. } = &mut self.contact;
            for pause in down.iter_mut().chain(refusing).map(|outage| &mut outage.pause).chain(asked.values_mut()) {
                pause.from_ms = pause.from_ms.saturating_sub(old.saturating_sub(epoch_ms));
            }
            *old = epoch_ms;
        }
    }
}

pub(crate) struct Contacts(Mutex<BTreeMap<OwnedServerName, Entry>>);

impl Contacts {
    pub fn load(reader: &Reader) -> Result<Self> {
        let mut entries = BTreeMap::new();
        for server in servers(reader)? {
            entries.extend(
                CONTACT.of(&server).get(reader, ())?.map(|contact| (server, Entry { contact, ..Entry::default() })),
            );
        }
        Ok(Self(Mutex::new(entries)))
    }
}

pub(crate) fn of(hs: &FederationLayer, server: &ServerName) -> Contact {
    let mut entries = hs.contacts.0.lock();
    let Some(entry) = entries.get_mut(server) else { return Contact::default() };
    entry.follow_clock(&*hs.rt.clock);
    entry.contact.clone()
}

/// Changes a record. The write is queued under the lock, so the store ends on the last change.
fn change(hs: &FederationLayer, server: &ServerName, edit: impl FnOnce(&mut Entry)) -> Option<Durable> {
    let mut entries = hs.contacts.0.lock();
    let entry = entries.entry(server.to_owned()).or_default();
    entry.follow_clock(&*hs.rt.clock);
    let old = entry.contact.clone();
    edit(entry);
    let new = entry.contact.clone();
    if new == old {
        if new == Contact::default() {
            entries.remove(server);
        }
        return None;
    }
    let mut writer = Writer::default();
    let mut txn = writer.begin(&hs.db);
    CONTACT.of(server).put(&mut txn, (), &new);
    if old.down.is_some() && new.down.is_none() {
        txn.notify(Notice::Returned(server.to_owned()));
    }
    if entries.len() > MAX_RECORDS {
        let age = |contact: &Contact| (contact.met, contact.outage().map_or(u64::MAX, |outage| outage.pause.from_ms));
        let mut oldest: Vec<_> = entries.iter().map(|(name, entry)| (age(&entry.contact), name.clone())).collect();
        oldest.sort_unstable();
        for (_, name) in oldest.into_iter().take(MAX_RECORDS / 10) {
            CONTACT.of(&name).delete(&mut txn, ());
            entries.remove(&name);
        }
    }
    let (done, durable) = Durable::channel();
    writer.submit(&hs.db, txn, None, done);
    drop(entries);
    if new.met != old.met || new.delivery_wait(hs.now_ms()) < old.delivery_wait(hs.now_ms()) {
        hs.links.nudge(server);
    }
    Some(durable)
}

/// Waits for a record's write. A failure is ignored, since the record still holds in memory.
async fn written(write: Option<Durable>) {
    if let Some(write) = write {
        drop(write.wait().await);
    }
}

fn brief(cause: &str) -> String {
    cause.chars().take(MAX_CAUSE_CHARS).collect()
}

/// The wall-clock time before which `server` is not tried, if it is failing. It may have passed.
pub fn next_attempt_ms(reader: &dyn Snapshot, server: &ServerName) -> Option<u64> {
    CONTACT.of(server).get(reader, ()).ok()??.down.map(|down| down.pause.end_ms())
}

fn require_over(clock: &dyn Clock, server: &ServerName, pause: Pause, cause: &str) -> Result<()> {
    match pause.left_ms(clock.now_ms()).div_ceil(1000) {
        0 => Ok(()),
        left => Err(PeerFault::Unreachable(format!("{cause} (it is left alone for {left} s more)")).of(server)),
    }
}

/// Fails while `server` is in back-off.
pub fn require_due(hs: &FederationLayer, server: &ServerName) -> Result<()> {
    of(hs, server).down.map_or(Ok(()), |down| require_over(&*hs.rt.clock, server, down.pause, &down.cause))
}

/// Fails while `server` wants no such request.
pub(crate) fn require_welcome(hs: &FederationLayer, server: &ServerName, traffic: Traffic) -> Result<()> {
    let asked = of(hs, server).asked.remove(&traffic);
    asked.map_or(Ok(()), |pause| require_over(&*hs.rt.clock, server, pause, "it has asked for a pause"))
}

/// Records a failure, unless the server has shown life since the attempt `began`, which is an uptime.
fn fail(hs: &FederationLayer, server: &ServerName, began: Duration, cause: &str) -> Option<Durable> {
    hs.metrics.link_failures.inc();
    change(hs, server, |Entry { contact, alive, .. }| {
        if alive.is_none_or(|alive| alive <= began) {
            contact.down = Some(Outage::after(contact.down.as_ref(), hs.now_ms(), !contact.met, brief(cause)));
        }
    })
}

/// Records that no answer came from `server`, or only one from a proxy that can't reach it either.
pub(crate) async fn note_failure(hs: &FederationLayer, server: &ServerName, began: Duration, cause: &str) {
    written(fail(hs, server, began, cause)).await;
}

/// Records that a caller's own deadline ran out before `server` answered.
pub fn note_silence(hs: &FederationLayer, server: &ServerName) {
    drop(fail(hs, server, hs.rt.clock.uptime().saturating_sub(LATELY), "no answer came in time"));
}

/// Records that `server` answered. A refusal shows that it is up as well as a success does.
pub(crate) fn note_answer(hs: &FederationLayer, server: &ServerName, granted: bool) {
    drop(change(hs, server, |Entry { contact, alive, .. }| {
        *alive = Some(hs.rt.clock.uptime());
        (contact.met, contact.down) = (contact.met || granted, None);
        contact.asked.retain(|_, asked| asked.left_ms(hs.now_ms()) > 0);
    }));
}

/// Records that `server` asked for no such request until `wait` has passed.
pub(crate) async fn note_pause(hs: &FederationLayer, server: &ServerName, traffic: Traffic, wait: Duration) {
    let length_ms = u64::try_from(wait.as_millis()).unwrap_or(u64::MAX).min(LONGEST_MS);
    let pause = Pause { from_ms: hs.now_ms(), length_ms };
    written(change(hs, server, |entry| entry.contact.asked.extend([(traffic, pause)]))).await;
}

/// Records that an authenticated request came from `server`.
pub(crate) fn note_request(hs: &FederationLayer, server: &ServerName) {
    drop(change(hs, server, |Entry { contact, alive, .. }| {
        *alive = Some(hs.rt.clock.uptime());
        (contact.met, contact.down) = (true, None);
        contact.end_waits();
    }));
}

/// Records that `server` took a transaction, or else the answer with which it refused one.
pub(crate) fn note_delivery(hs: &FederationLayer, server: &ServerName, refusal: Option<&str>) {
    hs.metrics.link_failures.inc_by(refusal.is_some().into());
    drop(change(hs, server, |Entry { contact, .. }| {
        contact.refusing =
            refusal.map(|cause| Outage::after(contact.refusing.as_ref(), hs.now_ms(), false, brief(cause)));
    }));
}

/// Ends every wait. If the next attempt fails, the back-off goes on from where it was.
pub(crate) fn reset(hs: &FederationLayer, server: &ServerName) {
    drop(change(hs, server, |Entry { contact, .. }| {
        contact.asked.clear();
        contact.end_waits();
    }));
}

/// Every server that has a row.
pub(crate) fn servers(read: &dyn Snapshot) -> Result<Vec<OwnedServerName>> {
    Ok(owners::<ServerName>(read)?.into_iter().filter_map(|name| name.try_into().ok()).collect())
}

weft_store::catalog!(CONTACT);
