//! Sends a client's query about many users to all of their servers at once, under one deadline.

use std::{collections::BTreeMap, time::Duration};

use futures_util::{StreamExt, stream};
use ruma::{OwnedServerName, OwnedUserId};
use serde::Serialize;
use serde_json::{Value, json};
use weft_federation::{FederationLayer, contact};
use weft_store::{PeerFault, Result};

const USUAL_WAIT: Duration = Duration::from_secs(10);
/// A server is put into back-off for its silence only if the client gave it at least this long.
const FAIR_WAIT: Duration = Duration::from_secs(5);
/// This is high so that the many silent servers of an old room can't keep the live ones from being asked.
pub const SERVERS_AT_ONCE: usize = 2048;

pub(super) type Failures = BTreeMap<String, Value>;

/// The spec leaves a failure's form open. This is Synapse's.
#[derive(Serialize)]
struct Failure {
    status: u16,
    message: String,
}

/// Asks each other server about its own users. One that fails or is late is listed, and holds up no other's answer.
pub(super) async fn ask_each<Q, A, F: Future<Output = Result<A>>>(
    hs: &FederationLayer,
    questions: BTreeMap<OwnedUserId, Q>,
    wait: Option<Duration>,
    ask: impl Fn(OwnedServerName, BTreeMap<OwnedUserId, Q>) -> F,
) -> (Vec<A>, Failures) {
    let mut by_server = BTreeMap::<OwnedServerName, BTreeMap<_, _>>::new();
    for (user, question) in questions {
        by_server.entry(user.server_name().to_owned()).or_default().insert(user, question);
    }
    let (clock, wait) = (&hs.rt.clock, wait.unwrap_or(USUAL_WAIT));
    let (deadline, mut pending) = (clock.uptime().saturating_add(wait), Vec::new());
    for (server, questions) in by_server {
        let answer = ask(server.clone(), questions);
        pending.push(async move {
            let left = deadline.saturating_sub(clock.uptime());
            let outcome = if left.is_zero() { None } else { clock.timeout(left, answer).await.ok() };
            if outcome.is_none() && left >= FAIR_WAIT {
                contact::note_silence(hs, &server);
            }
            (outcome, server)
        });
    }
    let (mut answers, mut failures) = (Vec::new(), Failures::new());
    let mut pending = stream::iter(pending).buffer_unordered(SERVERS_AT_ONCE);
    while let Some((outcome, server)) = pending.next().await {
        let late = || Err(PeerFault::Unreachable(format!("no answer came within {wait:?}")).of(&server));
        match outcome.unwrap_or_else(late) {
            Ok(answer) => answers.push(answer),
            Err(error) => {
                hs.metrics.note(&error);
                let status = error.peer_refusal().map_or(503, |refusal| refusal.status.as_u16());
                failures.insert(server.to_string(), json!(Failure { status, message: error.to_string() }));
            }
        }
    }
    (answers, failures)
}
