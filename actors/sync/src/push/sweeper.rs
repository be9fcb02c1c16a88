//! One worker per room with pushers, which judges its new events for each of them, and wakes only those with work.
//!
//! In a large room most members are not notified of most events. Their pushers then take no step and write nothing.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use ruma::{OwnedRoomId, OwnedUserId};
use weft_room::{LogPos, News};
use weft_store::{
    Result,
    db::Position,
    shell::{Progress, Work},
};

use super::{
    counter::{as_member, tally_of},
    facts::Facts,
};
use crate::SyncLayer;

const MEMBERS_AT_ONCE: usize = 256;
const LONGEST_STEP: Duration = Duration::from_millis(1);
/// The most events that a pass judges by their facts alone.
const MAX_NEWS: usize = 64;
/// A member who is further behind than this, or whose rows are slow to read, is left to their pushers.
const ENTRIES: usize = 2000;

pub(super) struct Sweeper {
    room: OwnedRoomId,
    /// The last member that this pass has dealt with.
    last: Option<OwnedUserId>,
    news: Option<News<Facts>>,
    /// Where the news of the last pass ended.
    swept: Option<LogPos>,
}

impl Sweeper {
    /// The news up to `position`. Every change of rules before that has been heard of, which a later snapshot's may not.
    fn read_news(&self, hs: &SyncLayer, position: Position) -> Option<News<Facts>> {
        let member = hs.push.audience.lock().members_after(&self.room, None, 1).pop()?;
        let since = self.swept;
        let news = || as_member(hs, &member, &self.room, |view| view.news(&hs.push.gists, position, since, MAX_NEWS));
        hs.if_light(news)?.ok()?
    }
}

#[async_trait]
impl Work for Sweeper {
    type Layer = SyncLayer;
    type Key = OwnedRoomId;

    fn new(room: OwnedRoomId) -> Self {
        Self { room, last: None, news: None, swept: None }
    }

    async fn step(&mut self, hs: &Arc<SyncLayer>) -> Result<Progress> {
        let (_turn, began) = (hs.push.take_turn().await?, hs.rt.clock.uptime());
        if self.last.is_none() {
            self.swept = self.news.take().map(|news| news.range.end).or(self.swept);
            let Some(position) = hs.push.audience.lock().begin_pass(&self.room) else { return Ok(Progress::Idle) };
            self.news = self.read_news(hs, position);
        }
        let members = hs.push.audience.lock().members_after(&self.room, self.last.as_ref(), MEMBERS_AT_ONCE);
        let is_last = members.len() < MEMBERS_AT_ONCE;
        for user in members {
            let skips = |news| hs.if_light(|| hs.push.audience.lock().skips(&user, &self.room, news));
            if self.news.as_ref().and_then(skips) != Some(true) {
                let tally = hs.if_light(|| tally_of(hs, &user, &self.room, ENTRIES)).and_then(Result::ok).flatten();
                hs.push.audience.lock().settle(
                    hs,
                    &user,
                    &self.room,
                    tally.as_deref().filter(|tally| tally.is_complete()),
                );
            }
            self.last = Some(user);
            if hs.rt.clock.uptime() > began + LONGEST_STEP {
                return Ok(Progress::More);
            }
        }
        self.last.take_if(|_| is_last);
        Ok(Progress::More)
    }
}
