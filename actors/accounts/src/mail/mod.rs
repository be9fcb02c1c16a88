//! The workers that send the queued letters. A letter is deleted once the mail server has taken it, or after a day.

mod smtp;
mod wording;

use std::{
    collections::BTreeMap,
    ops::Bound,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use weft_store::{
    Result, StoreLayer,
    db::{Global, Notice, Seq},
    plants::planted,
    shell::{Progress, Pumps, Work},
};

use self::smtp::Connection;
use crate::{
    AccountLayer,
    letters::{LANES, Letter, QUEUE},
};

const PATIENCE: Duration = Duration::from_secs(86_400);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// While the mail server is down.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

struct Lane {
    name: &'static str,
    /// The last letter that this pass has been through.
    last: Option<Seq>,
    /// The letters that the mail server has refused, and the uptime at which each is tried again.
    refused: BTreeMap<Seq, Duration>,
}

impl Lane {
    async fn finish(&mut self, hs: &AccountLayer, seq: Seq) -> Result<Progress> {
        let deleted = hs.db.write(|txn| {
            QUEUE.of(&Global).within(self.name).delete(txn, seq);
            Ok(())
        });
        deleted.await?;
        self.refused.remove(&seq);
        Ok(Progress::More)
    }

    async fn send(&mut self, hs: &AccountLayer, seq: Seq, letter: Letter) -> Result<Progress> {
        let age = Duration::from_millis(hs.now_ms().saturating_sub(letter.since_ms));
        let Some(settings) = hs.config.email.as_ref().filter(|_| age < PATIENCE) else {
            tracing::warn!("gave up one of the {}, which could not be sent", self.name);
            return self.finish(hs, seq).await;
        };
        let connection = Connection::open(hs, settings).await;
        hs.mail.is_down.store(connection.is_err(), Ordering::Relaxed);
        let connection = match connection {
            Ok(connection) => connection,
            Err(_) if planted!("mail_dropped_when_down") => return self.finish(hs, seq).await,
            Err(cause) => {
                tracing::warn!(host = settings.host, cause, "can't use the mail server, so mail waits");
                return Ok(Progress::Blocked((age / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)));
            }
        };
        let Some(message) = wording::message(hs, settings, letter).await? else { return self.finish(hs, seq).await };
        // Even a final refusal is tried again, since it may be of a setting that the operator will mend.
        let Err(cause) = connection.send(hs, &message).await else { return self.finish(hs, seq).await };
        tracing::warn!(
            host = settings.host,
            cause,
            "the mail server did not take a letter, which is tried again later"
        );
        self.refused.insert(seq, hs.rt.clock.uptime() + age.max(SHORTEST_PAUSE) * 2);
        self.last = self.last.max(Some(seq));
        Ok(Progress::More)
    }
}

#[async_trait]
impl Work for Lane {
    type Layer = AccountLayer;
    type Key = &'static str;

    fn new(name: &'static str) -> Self {
        Self { name, last: None, refused: BTreeMap::new() }
    }

    async fn step(&mut self, hs: &Arc<AccountLayer>) -> Result<Progress> {
        let now = hs.rt.clock.uptime();
        let due = self.refused.iter().find(|(_, at)| **at <= now).map(|(seq, _)| *seq);
        let rest = (self.last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let (rows, reader) = (QUEUE.of(&Global).within(self.name), hs.reader());
        let next = match (rows.first(&reader, rest)?, due) {
            (None, Some(seq)) => Some((seq, rows.require(&reader, seq)?)),
            (next, _) => next,
        };
        match next {
            Some((seq, letter)) => self.send(hs, seq, letter).await,
            None => Ok(self.refused.values().min().map_or(Progress::Idle, |at| Progress::IdleFor(*at - now))),
        }
    }
}

pub struct Mail {
    lanes: Pumps<Lane>,
    is_down: AtomicBool,
}

impl Mail {
    pub(crate) fn new(hs: &StoreLayer) -> Self {
        Self { lanes: Pumps::new(hs.idle()), is_down: AtomicBool::new(false) }
    }

    /// Whether the mail server could not be used when it was last tried.
    pub fn is_down(hs: &AccountLayer) -> bool {
        hs.mail.is_down.load(Ordering::Relaxed)
    }

    pub fn resume(hs: &Arc<AccountLayer>) {
        LANES.iter().for_each(|lane| hs.mail.lanes.wake(hs, lane));
    }

    pub fn hear(hs: &Arc<AccountLayer>, notice: &Notice) {
        if *notice == Notice::Mail {
            Self::resume(hs);
            hs.mail.lanes.nudge(&LANES[0]);
        }
    }
}
