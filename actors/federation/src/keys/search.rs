//! Getting keys: from their owners and, beside them and in batches, from the notaries.
//!
//! A search runs in the background. Its caller waits until the keys are in or its own patience ends, and what comes
//! later is stored all the same.

use std::{cmp::Reverse, collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use futures_util::{
    StreamExt,
    future::{Either, join_all, select},
    stream,
};
use parking_lot::Mutex;
use ruma::{
    MilliSecondsSinceUnixEpoch, OwnedServerName, ServerName, UInt,
    api::federation::discovery::{
        get_remote_server_keys_batch::v2::{self as query, QueryCriteria},
        get_server_keys,
    },
    serde::Base64,
};
use serde_json::value::RawValue;
use tokio::sync::{Semaphore, mpsc, watch};
use weft_store::{Error, PeerFault, Result, shell::KeyedLock};

use super::keyring::{MAX_DOCUMENTS, Need, Published, check_signature, is_met, known, parse_document, signatures};
use crate::{
    FederationLayer, contact,
    request::{request_fields, request_now},
};

/// A server is asked at most this often, however many unknown keys are cited in its name.
pub(crate) const ASK_INTERVAL: Duration = Duration::from_secs(2);
const MAX_REMEMBERED: usize = 10_000;
/// How many owners are newly asked at once. One that is silent gives up its slot after [`SLOT_TIME`].
const OWNER_SLOTS: usize = 64;
const SLOT_TIME: Duration = Duration::from_secs(1);
const OWNER_TIME: Duration = Duration::from_secs(15);
/// A notary does not learn whom we talk to, if they answer within this time.
const HEAD_START: Duration = Duration::from_millis(250);
const SERVERS_PER_BATCH: usize = 100;
const CONCURRENT_BATCHES: usize = 4;
/// How long a request that names an unknown key waits for it.
pub(crate) const REQUEST_PATIENCE: Duration = Duration::from_secs(20);

/// Whose keys are asked for, and who is asked.
type Question = (OwnedServerName, OwnedServerName);

#[derive(Clone)]
struct Asked {
    began: Duration,
    at: Duration,
    outcome: Result<()>,
}

pub struct Keyring {
    asking: KeyedLock<OwnedServerName>,
    asked: Mutex<BTreeMap<Question, Asked>>,
    slots: Arc<Semaphore>,
    stored: watch::Sender<()>,
}

impl Default for Keyring {
    fn default() -> Self {
        let slots = Arc::new(Semaphore::new(OWNER_SLOTS));
        Self { asking: KeyedLock::default(), asked: Mutex::default(), slots, stored: watch::Sender::new(()) }
    }
}

impl Keyring {
    /// The answer to `question`, if it was given a moment ago.
    fn lately(&self, question: &Question, now: Duration) -> Option<Asked> {
        self.asked.lock().get(question).filter(|last| now < last.at + ASK_INTERVAL).cloned()
    }

    fn remember(&self, question: Question, answer: Asked) {
        let mut asked = self.asked.lock();
        if asked.len() >= MAX_REMEMBERED {
            asked.pop_first();
        }
        asked.insert(question, answer);
    }
}

/// Whether an owner that is in back-off is asked.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BackoffUse {
    Routine,
    /// For a server that has just spoken, and for what a user is waiting for by name.
    Insistent,
}

#[derive(Clone, Default)]
struct WantedKeys {
    needs: Vec<Need>,
    /// How many events depend on it.
    weight: usize,
}

/// The keys that a search is for.
#[derive(Clone, Default)]
pub(crate) struct Wanted(BTreeMap<OwnedServerName, WantedKeys>);

impl Wanted {
    pub fn add(&mut self, server: &ServerName, need: &Need) {
        let keys = self.0.entry(server.to_owned()).or_default();
        keys.weight += 1;
        match keys.needs.iter().position(|old| (&old.ids, old.for_event) == (&need.ids, need.for_event)) {
            Some(index) => keys.needs[index].at_ms = keys.needs[index].at_ms.max(need.at_ms),
            None if keys.needs.len() < MAX_DOCUMENTS && !need.ids.is_empty() => keys.needs.push(need.clone()),
            None => {}
        }
    }
}

/// For each server whose keys could not be had, why. One that answered without them is not listed.
pub(crate) type Causes = BTreeMap<OwnedServerName, Error>;

struct Search {
    hs: Arc<FederationLayer>,
    /// The weightiest first.
    wanted: Vec<(OwnedServerName, WantedKeys)>,
    /// How each owner's turn ended, if it has.
    outcomes: Mutex<BTreeMap<OwnedServerName, Result<()>>>,
}

fn are_met(hs: &FederationLayer, (server, keys): &(OwnedServerName, WantedKeys)) -> bool {
    server == hs.name() || keys.needs.iter().all(|need| is_met(hs, server, need))
}

fn silent(server: &ServerName) -> Error {
    PeerFault::Unreachable("its keys did not come in time".to_owned()).of(server)
}

/// Looks for `wanted`, and waits for at most `patience`.
pub(crate) async fn search(
    hs: &Arc<FederationLayer>,
    wanted: Wanted,
    patience: Duration,
    backoff: BackoffUse,
) -> Causes {
    let mut stored = hs.keyring.stored.subscribe();
    let mut wanted = Vec::from_iter(wanted.0.into_iter().filter(|keys| !are_met(hs, keys)));
    if wanted.is_empty() {
        return Causes::new();
    }
    wanted.sort_by_key(|(_, keys)| Reverse(keys.weight));
    let search = Arc::new(Search { hs: hs.clone(), wanted, outcomes: Mutex::default() });
    let (running, mut ended) = mpsc::channel::<()>(1);
    let background = search.clone();
    hs.rt.tasks.spawn(async move {
        let _running = running;
        background.run(backoff).await;
    });
    let mut pending = search.wanted.iter().peekable();
    let wait = async {
        while let Either::Left(_) = select(pin!(stored.changed()), pin!(ended.recv())).await {
            while pending.next_if(|keys| are_met(hs, keys)).is_some() {}
            if pending.peek().is_none() {
                break;
            }
        }
    };
    let _ = hs.rt.clock.timeout(patience, wait).await;
    let outcomes = search.outcomes.lock().clone();
    let cause = |server| outcomes.get(server).map_or_else(|| Some(silent(server)), |outcome| outcome.clone().err());
    let unmet = pending.filter(|keys| !are_met(hs, keys));
    unmet.filter_map(|(server, _): &(OwnedServerName, _)| Some((server.clone(), cause(server)?))).collect()
}

/// Looks for one server's key. If that fails, gives the likeliest cause.
pub(crate) async fn obtain(hs: &Arc<FederationLayer>, server: &ServerName, need: &Need) -> Result<()> {
    if is_met(hs, server, need) {
        return Ok(());
    }
    let mut wanted = Wanted::default();
    wanted.add(server, need);
    search(hs, wanted, REQUEST_PATIENCE, BackoffUse::Insistent).await.remove(server).map_or(Ok(()), Err)
}

/// The key `id` of `server`, whether or not it is still in use.
pub async fn key_of(hs: &Arc<FederationLayer>, server: &ServerName, id: &str) -> Result<Base64> {
    let need = Need { ids: vec![id.to_owned()], at_ms: 0, for_event: true };
    obtain(hs, server, &need).await?;
    known(hs, server, &need)?.remove(id).ok_or_else(|| Error::forbidden(format!("{server} does not publish that key.")))
}

impl Search {
    async fn run(self: Arc<Self>, backoff: BackoffUse) {
        let hs = &self.hs;
        let mut owners = pin!(self.clone().ask_owners(backoff));
        let ended = hs.rt.clock.timeout(HEAD_START, &mut owners).await.is_ok();
        let notaries = hs.config.federation.notaries.iter().filter(|notary| *notary != hs.name());
        let notaries = join_all(notaries.map(|notary| self.ask_in_batches(notary)).collect::<Vec<_>>());
        futures_util::future::join(notaries, async {
            if !ended {
                owners.await
            }
        })
        .await;
    }

    async fn ask_owners(self: Arc<Self>, backoff: BackoffUse) {
        let (hs, (running, mut ended)) = (&self.hs, mpsc::channel::<()>(1));
        for (index, keys) in self.wanted.iter().enumerate() {
            let due = if backoff == BackoffUse::Routine { contact::require_due(hs, &keys.0) } else { Ok(()) };
            if due.is_err() {
                self.outcomes.lock().insert(keys.0.clone(), due);
                continue;
            }
            let queued = backoff == BackoffUse::Routine || index >= OWNER_SLOTS;
            let slot = if queued { hs.keyring.slots.clone().acquire_owned().await.ok() } else { None };
            if are_met(hs, keys) {
                continue;
            }
            let (search, running) = (self.clone(), running.clone());
            hs.rt.tasks.spawn(async move {
                let (_running, hs, (server, keys)) = (running, &search.hs, &search.wanted[index]);
                let mut ask = pin!(ask_owner(hs, server, &keys.needs));
                let early = hs.rt.clock.timeout(SLOT_TIME, &mut ask).await;
                drop(slot);
                let outcome = if let Ok(outcome) = early { outcome } else { ask.await };
                search.outcomes.lock().insert(server.clone(), outcome);
            });
        }
        drop(running);
        ended.recv().await;
    }

    async fn ask_in_batches(&self, notary: &ServerName) {
        let batches: Vec<_> =
            self.wanted.chunks(SERVERS_PER_BATCH).map(|it| ask_notary(&self.hs, notary, it)).collect();
        let mut outcomes = stream::iter(batches).buffer_unordered(CONCURRENT_BATCHES);
        while let Some(outcome) = outcomes.next().await {
            if let Err(error) = outcome {
                self.hs.metrics.note(&error);
                tracing::info!(%notary, %error, "a notary gave no keys");
            }
        }
    }
}

/// Fetches the keys of `server` from itself, unless that was just done. A key that an event `needs` may be newer than
/// that answer, so then the question waits its turn instead.
pub(crate) async fn ask_owner(hs: &FederationLayer, server: &ServerName, needs: &[Need]) -> Result<()> {
    let (since, question) = (hs.rt.clock.uptime(), (server.to_owned(), server.to_owned()));
    let _asking = hs.keyring.asking.lock(server.to_owned()).await;
    if let Some(last) = hs.keyring.lately(&question, hs.rt.clock.uptime()) {
        let is_pressing = |need: &Need| need.for_event && !is_met(hs, server, need);
        if last.outcome.is_err() || last.began >= since || !needs.iter().any(is_pressing) {
            return last.outcome;
        }
        hs.rt.clock.sleep((last.at + ASK_INTERVAL).saturating_sub(hs.rt.clock.uptime())).await;
    }
    let (began, outcome, at) = (hs.rt.clock.uptime(), fetch_from_owner(hs, server).await, hs.rt.clock.uptime());
    hs.keyring.remember(question, Asked { began, at, outcome: outcome.clone() });
    outcome
}

async fn fetch_from_owner(hs: &FederationLayer, server: &ServerName) -> Result<()> {
    let ask = request_now(hs, server, get_server_keys::v2::Request::new());
    let Ok(answer) = hs.rt.clock.timeout(OWNER_TIME, ask).await else {
        contact::note_silence(hs, server);
        return Err(silent(server));
    };
    let document = parse_document(answer?.server_key.json());
    let document =
        document.ok_or_else(|| Error::bad_answer(server, "its document of keys is too large, or no object"))?;
    let published = Published::read(document, server, hs.now_ms())?;
    if published.server != server {
        return Err(Error::bad_answer(server, "its keys are another server's"));
    }
    store(hs, &[published], true).await
}

async fn store(hs: &FederationLayer, documents: &[Published], from_owner: bool) -> Result<()> {
    if !documents.is_empty() {
        hs.db.write(|txn| documents.iter().try_for_each(|document| document.store(txn, from_owner))).await?;
        hs.keyring.stored.send_replace(());
    }
    Ok(())
}

async fn ask_notary(hs: &FederationLayer, notary: &ServerName, batch: &[(OwnedServerName, WantedKeys)]) -> Result<()> {
    let (began, mut wanted) = (hs.rt.clock.uptime(), BTreeMap::new());
    for (server, keys) in batch.iter().filter(|(server, _)| server != notary) {
        if hs.keyring.lately(&(server.clone(), notary.to_owned()), began).is_some() {
            continue;
        }
        let unmet = keys.needs.iter().filter(|need| !is_met(hs, server, need));
        let ids =
            unmet.flat_map(|need| need.ids.iter().filter_map(|id| Some((id.as_str().try_into().ok()?, need.at_ms))));
        for (id, at_ms) in ids.take(MAX_DOCUMENTS) {
            let keys: &mut BTreeMap<_, QueryCriteria> = wanted.entry(server.clone()).or_default();
            let until = &mut keys.entry(id).or_default().minimum_valid_until_ts;
            *until = (*until).max(Some(MilliSecondsSinceUnixEpoch(UInt::new_saturating(at_ms))));
        }
    }
    if wanted.is_empty() {
        return Ok(());
    }
    contact::require_due(hs, notary)?;
    let servers = Vec::from_iter(wanted.keys().cloned());
    let outcome = async {
        let mut documents = request_fields(hs, notary, query::Request::new(wanted)).await?.list("server_keys");
        documents.truncate(servers.len() * MAX_DOCUMENTS);
        let mut published = vouched(hs, notary, documents).await?;
        published.retain(|document| servers.contains(&document.server));
        store(hs, &published, false).await
    };
    let (outcome, at) = (outcome.await, hs.rt.clock.uptime());
    for server in servers {
        hs.keyring.remember((server, notary.to_owned()), Asked { began, at, outcome: Ok(()) });
    }
    outcome
}

/// Those of `documents` that both `notary` and their owners have signed.
async fn vouched(hs: &FederationLayer, notary: &ServerName, documents: Vec<Box<RawValue>>) -> Result<Vec<Published>> {
    let documents: Vec<_> = documents.iter().filter_map(|json| parse_document(json)).collect();
    let mut ids: Vec<_> = documents.iter().flat_map(|it| signatures(it, notary)).map(|(id, _)| id.clone()).collect();
    ids.sort_unstable();
    ids.dedup();
    let need = Need { ids, at_ms: hs.now_ms(), for_event: false };
    if known(hs, notary, &need)?.len() < need.ids.len() {
        ask_owner(hs, notary, &[]).await?;
    }
    let (keys, notary, now_ms) = (known(hs, notary, &need)?, notary.to_owned(), hs.now_ms());
    let check = move |object| {
        let published =
            check_signature(&object, &notary, &keys).and_then(|()| Published::read(object, &notary, now_ms));
        published.inspect_err(|error| tracing::info!(%notary, %error, "dropped a notary's document")).ok()
    };
    let checked = hs.rt.tasks.blocking(move || documents.into_iter().filter_map(check).collect());
    checked.await.ok_or_else(|| Error::invariant("a check of keys panicked"))
}
