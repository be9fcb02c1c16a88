//! Leading: a whole homeserver runs on the logged store for as long as the lease is renewed.

use std::{mem, sync::Arc, time::Duration};

use anyhow::Context;
use parking_lot::Mutex;
use weft_accounts::user;
use weft_actors::Homeserver;
use weft_runtime::{Place, Store};
use weft_store::{cluster::Membership, db::position_of};

use super::{
    logged::Logged,
    member::{BRIEFLY, LEASE, Member, PATIENTLY, POLL},
    term::Term,
};
use crate::http::Gate;

/// For how long a leader trusts its lease, from when it asked for it. The rest allows for clocks that run at other rates.
const TRUSTED: Duration = LEASE.saturating_sub(Duration::from_millis(300));
const RENEW_EVERY: Duration = Duration::from_millis(500);
/// A leader whose other tasks have not run for this long lets another take over.
const LONGEST_STALL: Duration = Duration::from_secs(15);
const TRIM_EVERY: Duration = Duration::from_secs(5);

pub struct Leading {
    pub term: Arc<Term>,
    pub epoch: u64,
    pub gate: Arc<Gate>,
    pub store: Arc<Logged>,
    /// The last place that was found to be shown.
    shown: Mutex<Option<Place>>,
}

/// The term of a lease that was asked for at the uptime `asked`.
pub fn term(member: &Member, asked: Duration) -> Arc<Term> {
    Term::until(&member.rt.clock, asked + TRUSTED)
}

/// Keeps `beat` at the uptime, for as long as ordinary tasks get to run.
async fn pulse(member: Arc<Member>, beat: Arc<Mutex<Duration>>) {
    loop {
        member.rt.clock.sleep(LONGEST_STALL / 5).await;
        *beat.lock() = member.rt.clock.uptime();
    }
}

/// It must not queue behind requests. They come all at once to a new leader, whose successor would get the same crowd.
async fn renew(member: Arc<Member>, term: Arc<Term>, epoch: u64, store: Arc<Logged>, beat: Arc<Mutex<Duration>>) {
    // The first renewal has to connect, so it gets the whole term.
    let (clock, mut rest, mut limit) = (&member.rt.clock, Duration::ZERO, TRUSTED);
    while !store.is_stuck() && clock.uptime() < *beat.lock() + LONGEST_STALL {
        clock.sleep(rest.min(term.left())).await;
        let asked = clock.uptime();
        match member.within(mem::replace(&mut limit, BRIEFLY).min(term.left()), member.log.renew(epoch, LEASE)).await {
            Ok(true) => {
                term.extend(asked + TRUSTED);
                rest = RENEW_EVERY;
            }
            Ok(false) => break,
            Err(error) => {
                member.complain(&error);
                rest = POLL / 2;
            }
        }
    }
    term.end();
}

async fn trim(member: Arc<Member>) {
    let age = Duration::from_secs(member.settings.log_seconds.get().into());
    loop {
        member.rt.clock.sleep(TRIM_EVERY.min(age)).await;
        if let Err(error) = member.within(PATIENTLY, member.log.trim(member.replica.synced_index(), age)).await {
            member.complain(&error.context("can't trim the log"));
        }
    }
}

impl Leading {
    /// Call this inside the term.
    pub async fn start(member: &Arc<Member>, term: &Arc<Term>, epoch: u64) -> anyhow::Result<Arc<Self>> {
        let store = Logged::new(member, term, epoch);
        let rt = term.runtime(&member.rt, store.clone());
        let beat = Arc::new(Mutex::new(rt.clock.uptime()));
        rt.tasks.spawn(pulse(member.clone(), beat.clone()));
        rt.tasks.spawn_punctual(Box::pin(renew(member.clone(), term.clone(), epoch, store.clone(), beat)));
        rt.tasks.spawn(trim(member.clone()));
        // This empty entry shows that the disk works, and gives followers a place of this epoch to reach.
        store.write(Vec::new()).await?;
        let hs = Homeserver::start(member.config.clone(), rt).await?;
        if hs.needs_first_account()?
            && let Some(token) = user::first_run_token(&hs).await?
        {
            tracing::warn!("register the first account, an admin, with this one-use registration token: {token}");
        }
        Ok(Arc::new(Self { term: term.clone(), epoch, gate: member.open_gate(&hs), store, shown: None.into() }))
    }

    /// A place that has all that was acknowledged so far, and nothing that this node does not show yet.
    pub async fn place(&self, member: &Member) -> anyhow::Result<Place> {
        if let Some(at) = member.replica.at().filter(|at| *self.shown.lock() == Some(*at)) {
            return Ok(at);
        }
        let snapshot = self.gate.hs.rt.store.snapshot();
        let position = position_of(&*snapshot)?;
        // The committer publishes a write as soon as it hears of it.
        while self.gate.hs.reader().position < position {
            tokio::task::yield_now().await;
        }
        let at = Membership::of(&*snapshot)?.and_then(|member| member.at).context("the store is not whole")?;
        Ok(*self.shown.lock().insert(at))
    }
}
