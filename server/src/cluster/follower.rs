//! Following one leader: applying the log as far as the leader has shown it, and reading from the copy.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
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

use super::{
    checkpoint,
    errands::Errands,
    link::{Link, Question},
    member::{Adrift, Applied, Member, POLL},
    progress::Progress,
    rates,
    reads::{is_long_poll, is_served_by_followers},
    term::{Ending, Term},
};
use crate::http::{Body, Gate};

/// How long the leader holds a question for the next entry.
pub const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// A follower that can't catch up in this time leaves the read to the leader.
const CATCH_UP: Duration = Duration::from_secs(1);
/// The same for a long poll, which also waits this long for a new follower to start reading. Each would hold a connection to the
/// leader, which is busiest just then.
const POLLS_CATCH_UP: Duration = Duration::from_secs(3);
/// Long polls come in crowds. One asks its question no sooner than this after the last, so that more share each.
const POLLS_ASK_EVERY: Duration = Duration::from_millis(8);
/// The tail asks no more often, so that under load it reads several entries at once.
const TAIL_ASKS_EVERY: Duration = Duration::from_millis(6);
/// A leader that has not answered for this long is out of this node's reach.
const LONGEST_SILENCE: Duration = LONGEST_WAIT.saturating_add(Duration::from_millis(500));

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
    /// How many times the leader has been asked for its place.
    questions: AtomicU64,
    /// The number of the last question that was answered, and the place that it gave.
    answer: tokio::sync::Mutex<(u64, Place)>,
    /// The uptime at which the last of them was asked.
    asked: Mutex<Duration>,
    /// Since when the tail has been asking with no answer.
    unanswered: Mutex<Option<Duration>>,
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
            questions: 0.into(),
            answer: Default::default(),
            asked: Mutex::default(),
            unanswered: Mutex::default(),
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

    /// The uptime of the first question that the leader has left unanswered, if that is long ago.
    pub fn unheard_since(&self) -> Option<Duration> {
        self.unanswered.lock().filter(|since| self.member.rt.clock.uptime() > *since + LONGEST_SILENCE)
    }

    /// Keeps the copy up to date.
    pub async fn tail(&self, head: &Head) {
        let member = &self.member;
        let mut is_open = false;
        loop {
            let outcome = if is_open { self.keep_up().await } else { self.open().await };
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

    async fn ask(&self, question: Question) -> anyhow::Result<Place> {
        self.unanswered.lock().get_or_insert(self.member.rt.clock.uptime());
        let last = self.link.place(&question, 2 * LONGEST_WAIT).await?;
        self.unanswered.lock().take();
        Ok(last)
    }

    /// Finds that the store is a copy of the leader's, and starts to read from it.
    async fn open(&self) -> anyhow::Result<()> {
        self.apply(self.ask(Question::Place).await?).await?;
        if let Err(error) = self.start_reading().await {
            tracing::warn!(%error, "this node passes reads on to the leader too");
        }
        self.is_decided.send_replace(true);
        tracing::info!("following {}", self.link.address);
        self.note_in_step();
        Ok(())
    }

    /// Applies the leader's next news, and meanwhile what readers wait for.
    async fn keep_up(&self) -> anyhow::Result<()> {
        let (replica, clock) = (&self.member.replica, &self.member.rt.clock);
        let (began, mut news) = (clock.uptime(), pin!(self.ask(Question::PlaceAfter(replica.index()))));
        let last = loop {
            match select(news.as_mut(), pin!(self.progress.wanted_after(replica.index()))).await {
                Either::Left((last, _)) => break last?,
                Either::Right((wanted, _)) => self.apply(wanted).await?,
            }
        };
        if last.index > replica.index() {
            self.apply(last).await?;
        }
        self.note_in_step();
        let rest = (began + TAIL_ASKS_EVERY).saturating_sub(clock.uptime());
        if !rest.is_zero()
            && let Ok(wanted) = clock.timeout(rest, self.progress.wanted_after(replica.index())).await
        {
            self.apply(wanted).await?;
        }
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
        if !planted!("cluster_stale_follower_read") && !self.catch_up(is_long_poll(request)).await {
            return None;
        }
        // An errand may have failed.
        let response = reading.term.run(answer(reading.gate.clone())).await;
        response.filter(|response| response.status() != StatusCode::SERVICE_UNAVAILABLE)
    }

    /// Waits until this node shows all that the cluster had acknowledged at the call, and says whether that came soon.
    async fn catch_up(&self, can_wait: bool) -> bool {
        let (clock, earlier) = (&self.member.rt.clock, self.questions.load(Ordering::SeqCst));
        let rest = (*self.asked.lock() + POLLS_ASK_EVERY).saturating_sub(clock.uptime());
        let caught_up = async {
            if can_wait && !rest.is_zero() {
                clock.sleep(rest).await;
            }
            // One question serves all the requests that came before it was asked.
            let mut answer = self.answer.lock().await;
            if answer.0 <= earlier {
                let number = self.questions.fetch_add(1, Ordering::SeqCst) + 1;
                *self.asked.lock() = clock.uptime();
                *answer = (number, self.link.place(&Question::Place, CATCH_UP).await.ok()?);
            }
            let place = answer.1;
            drop(answer);
            self.progress.reach(place).await;
            Some(())
        };
        matches!(clock.timeout(if can_wait { POLLS_CATCH_UP } else { CATCH_UP }, caught_up).await, Ok(Some(())))
    }
}
