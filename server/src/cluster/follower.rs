//! Following one leader: applying the log as far as the leader has shown it, and reading from the copy.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{Either, select},
};
use http::{Response, StatusCode, request::Parts};
use parking_lot::Mutex;
use tokio::sync::watch;
use weft_actors::Homeserver;
use weft_runtime::{Head, Place};
use weft_store::plants::planted;
use weft_sync::poll::outlast_lull;

use super::{
    checkpoint,
    errands::Errands,
    line::{Asked, Line},
    link::Link,
    member::{Adrift, Applied, Member, POLL},
    progress::Progress,
    rates,
    reads::{is_long_poll, is_served_by_followers, is_timeless, listener},
    term::{Ending, Term},
};
use crate::http::{Body, Gate};

/// A follower that can't catch up in this time leaves the read to the leader.
const CATCH_UP: Duration = Duration::from_secs(1);
/// The same for a long poll, which also waits this long for a new follower to start reading. Each would hold a connection to the
/// leader, which is busiest just then.
const POLLS_CATCH_UP: Duration = Duration::from_secs(3);
/// Long polls come in crowds. One asks its question no sooner than this after the last, so that more share each.
const POLLS_ASK_EVERY: Duration = Duration::from_millis(8);
/// The same for one that has no event and nothing of its user's own to bring, until it has.
const IDLE_POLLS_ASK_EVERY: Duration = Duration::from_millis(100);

/// A homeserver on the copy. It has a term of its own, so that its end cuts no request that was passed on.
#[derive(Clone)]
pub struct Reading {
    pub term: Arc<Term>,
    pub gate: Arc<Gate>,
    _ending: Arc<Ending>,
}

pub struct Following {
    member: Arc<Member>,
    pub term: Arc<Term>,
    pub link: Arc<Link>,
    /// There once the copy can be read. Without it, every request goes to the leader.
    reading: Mutex<Option<Reading>>,
    /// True once it has been decided whether the copy can be read for now.
    is_decided: watch::Sender<bool>,
    progress: Arc<Progress>,
    pub line: Line,
}

impl Following {
    pub fn new(member: &Arc<Member>, link: Link) -> Arc<Self> {
        Arc::new(Self {
            member: member.clone(),
            term: Term::until(&member.rt.clock, Duration::MAX),
            link: Arc::new(link),
            reading: Mutex::default(),
            is_decided: watch::Sender::new(false),
            progress: Arc::default(),
            line: Line::new(member),
        })
    }

    pub fn reading(&self) -> Option<Reading> {
        self.reading.lock().clone()
    }

    /// Ends the reads that are under way, and leaves later ones to the leader.
    pub fn stop_reading(&self) {
        let reading = self.reading.lock().take();
        reading.iter().for_each(|reading| reading.term.end());
    }

    /// Keeps the copy up to date.
    pub async fn follow(&self, head: &Head) {
        select(pin!(self.line.keep_open(&self.link, &self.progress)), pin!(self.tail(head))).await;
    }

    async fn tail(&self, head: &Head) {
        let member = &self.member;
        let (mut is_open, mut answers) = (false, self.line.answer.subscribe());
        loop {
            let outcome = if is_open { self.keep_up(&mut answers).await } else { self.open().await };
            let outcome = match outcome {
                Err(error) if error.is::<Adrift>() => {
                    self.stop_reading();
                    self.is_decided.send_replace(true);
                    self.progress.show(0);
                    is_open = false;
                    checkpoint::fill(member, &self.link, &head.cluster).await
                }
                outcome => outcome.inspect(|()| is_open = true),
            };
            match outcome {
                Ok(()) => member.recover(),
                Err(error) => {
                    member.complain(&error);
                    member.rt.clock.sleep(POLL).await;
                }
            }
        }
    }

    /// Finds that the store is a copy of the leader's, and starts to read from it.
    async fn open(&self) -> anyhow::Result<()> {
        self.apply(self.line.place_after(self.line.last_asked()).await).await?;
        if let Err(error) = self.start_reading().await {
            tracing::warn!(%error, "this node passes reads on to the leader too");
        }
        self.is_decided.send_replace(true);
        tracing::info!("following {}", self.link.address);
        self.note_in_step();
        Ok(())
    }

    /// Applies the next place that is heard of. Only an answer shows that this node is in step, since news may be old.
    async fn keep_up(&self, answers: &mut watch::Receiver<(u64, Place)>) -> anyhow::Result<()> {
        let index = self.member.replica.index();
        if let Either::Right((wanted, _)) =
            select(pin!(answers.changed()), pin!(self.progress.wanted_after(index))).await
        {
            return self.apply(wanted).await;
        }
        let (_, last) = *answers.borrow_and_update();
        if last.index > index {
            self.apply(last).await?;
        }
        self.note_in_step();
        Ok(())
    }

    async fn apply(&self, last: Place) -> anyhow::Result<()> {
        let member = &self.member;
        member.heard.fetch_max(last.index, Ordering::Relaxed);
        while let Some(Applied { batch, notices }) = member.advance(last).await? {
            let Some(Reading { gate, .. }) = self.reading() else { continue };
            if notices.is_none_or(|notices| gate.hs.copied(&batch, &notices).is_err()) {
                tracing::warn!("this node passes reads on too, since it can't make out all that its leader writes");
                self.stop_reading();
            }
            self.progress.show(member.replica.index());
        }
        Ok(())
    }

    fn note_in_step(&self) {
        self.progress.show(self.member.replica.index());
        self.member.in_step.lock().replace(self.member.rt.clock.uptime());
    }

    async fn start_reading(&self) -> weft_store::Result<()> {
        let (member, term) = (&self.member, Term::until(&self.member.rt.clock, Duration::MAX));
        let (ending, rt) = (Ending(term.clone()), term.runtime(&member.rt, member.replica.clone()));
        let errands = Errands::start(&rt, &self.link, &self.progress);
        let hs = Homeserver::follow(member.config.clone(), rt, errands).await?;
        let gate = member.open_gate(&hs);
        hs.rt.tasks.spawn(rates::keep_sharing(gate.clone(), self.link.clone()));
        self.reading.lock().replace(Reading { term, gate, _ending: Arc::new(ending) });
        Ok(())
    }

    /// Has this node's homeserver `answer` a request, unless that is for the leader to do.
    pub async fn serve<F>(&self, request: &Parts, answer: impl FnOnce(Arc<Gate>) -> F) -> Option<Response<Body>>
    where
        F: Future<Output = Response<Body>>,
    {
        if is_long_poll(request) && !*self.is_decided.borrow() {
            let mut is_decided = self.is_decided.subscribe();
            drop(self.member.rt.clock.timeout(POLLS_CATCH_UP, is_decided.wait_for(|it| *it).map(drop)).await);
        }
        let reading = self.reading().filter(|_| is_served_by_followers(request))?;
        let is_fresh = is_timeless(request) || planted!("cluster_stale_follower_read");
        if !is_fresh && !self.catch_up(&reading.gate, request).await {
            return None;
        }
        // An errand may have failed.
        let response = reading.term.run(answer(reading.gate.clone())).await;
        response.filter(|response| response.status() != StatusCode::SERVICE_UNAVAILABLE)
    }

    /// Holds a long poll back for a moment, so that others can share the question after `earlier`.
    async fn await_company(&self, gate: &Gate, request: &Parts, earlier: Asked) {
        let clock = &self.member.rt.clock;
        let rest =
            |every: Duration| Some((earlier.at + every).saturating_sub(clock.uptime())).filter(|rest| !rest.is_zero());
        if let Some((rest, (token, since))) = rest(IDLE_POLLS_ASK_EVERY).zip(listener(request)) {
            drop(clock.timeout(rest, outlast_lull(&gate.hs, token, since)).await);
        }
        if let Some(rest) = rest(POLLS_ASK_EVERY) {
            clock.sleep(rest).await;
        }
    }

    /// Waits until this node shows all that the cluster had acknowledged at the call, and says whether that came soon.
    async fn catch_up(&self, gate: &Gate, request: &Parts) -> bool {
        let (earlier, can_wait) = (self.line.last_asked(), is_long_poll(request));
        let caught_up = async {
            if can_wait {
                self.await_company(gate, request, earlier).await;
            }
            self.progress.reach(self.line.place_after(earlier).await).await;
        };
        self.member.rt.clock.timeout(if can_wait { POLLS_CATCH_UP } else { CATCH_UP }, caught_up).await.is_ok()
    }
}
