//! Rooms. A second thread reads and parses their events, while this one stores them.

mod ending;
pub mod fetch;
mod filling;
mod redactions;

use std::{
    sync::{Arc, mpsc},
    thread,
};

use anyhow::{Context, Result};
use ruma::{OwnedRoomId, RoomId, RoomVersionId, room_version_rules::RoomVersionRules};
use weft_event::Signer;
use weft_room::{
    Room,
    import::{Env, RoomCache, Turn},
};
use weft_store::db::Txn;

use self::{fetch::Page, filling::Filler};
use crate::{Job, run::Run, source::Db};

/// Enough for the latest states of a room with a million members.
const STATE_NODES: usize = 200_000;
const PAGES_AHEAD: usize = 2;

/// A room that can be imported.
pub struct Plan {
    pub id: OwnedRoomId,
    pub version: RoomVersionId,
    pub rules: RoomVersionRules,
    /// Its create event. Without one, Synapse knows the room only from invites and knocks.
    pub create: Option<String>,
}

/// Each of Synapse's rooms, or why it can't be imported.
pub fn plans(db: &mut Db) -> Result<Vec<Result<Plan, String>>> {
    let sql = "SELECT room_id, room_version, (SELECT event_id FROM events e
            WHERE e.room_id = rooms.room_id AND type = 'm.room.create'
                AND NOT EXISTS (SELECT 1 FROM rejections r WHERE r.event_id = e.event_id)
            ORDER BY topological_ordering, stream_ordering LIMIT 1)
        FROM rooms ORDER BY room_id";
    let mut plans = Vec::new();
    for (name, mut version, create) in db.all::<(String, Option<String>, Option<String>)>(sql, &[])? {
        if let (None, Some(create)) = (&version, &create) {
            let json = db.all::<(String,)>("SELECT json FROM event_json WHERE event_id = $1", &[create])?.pop();
            let event = weft_store::json::loosely(&json.unwrap_or_default().0);
            version = event["content"]["room_version"].as_str().map(str::to_owned);
        }
        let plan = || -> Result<Plan> {
            let version = RoomVersionId::try_from(version.as_deref().unwrap_or("1"))?;
            Ok(Plan { id: name.as_str().try_into()?, rules: weft_store::version::rules(&version)?, version, create })
        };
        plans.push(plan().map_err(|cause| format!("rooms: {name}: {cause}")));
    }
    Ok(plans)
}

/// The room core, with no feature to act on what it stores.
pub struct Core {
    env: Env,
    cache: RoomCache,
}

impl Core {
    pub fn new(job: &Job<'_>) -> Result<Self> {
        let signer = Arc::new(Signer::new(job.config.server_name.clone(), "0", &[0; 32])?);
        Ok(Self { env: Env::new(signer, Arc::default(), &job.config.rooms, STATE_NODES), cache: RoomCache::default() })
    }

    /// Runs `work` on a room. An unknown one starts empty if there is a `version` for it, and is `None` otherwise.
    pub fn turn<T>(
        &mut self,
        txn: &mut Txn,
        (id, version): (&RoomId, Option<&RoomVersionId>),
        work: impl FnOnce(&mut Room<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.cache = RoomCache::default();
        let turn = Turn { txn, env: &self.env, cache: &mut self.cache, now_ms: 0 };
        turn.run(id, version.cloned(), |room| Ok(work(room)))?.transpose()
    }
}

pub fn import(run: &mut Run<'_>, db: &mut Db, job: &Job<'_>, events: u64) -> Result<()> {
    logs(run, db, job, events)?;
    redactions::import(run, db, &mut Core::new(job)?)
}

fn logs(run: &mut Run<'_>, db: &mut Db, job: &Job<'_>, events: u64) -> Result<()> {
    run.stage(|run| {
        let plans = Vec::from_iter(plans(db)?.into_iter().flatten().skip(usize::try_from(run.cursor.done)?));
        let addresses = (job.settings.database()?, job.settings.database_of("state")?);
        let open =
            || Ok::<_, anyhow::Error>((Db::open_for_lookups(&addresses.0)?, Db::open_for_lookups(&addresses.1)?));
        let (mut core, mut dbs, resumed) = (Core::new(job)?, open()?, run.cursor.event);
        thread::scope(|scope| {
            let (sender, pages) = mpsc::sync_channel::<Result<Page>>(PAGES_AHEAD);
            let plans = &plans;
            scope.spawn(move || {
                if let Err(error) = open().and_then(|dbs| fetch::read_ahead(dbs, plans, resumed, &sender)) {
                    drop(sender.send(Err(error)));
                }
            });
            for plan in plans {
                let (mut filler, room) = (Filler::new(plan, &mut dbs, run.now_ms), (&*plan.id, Some(&plan.version)));
                loop {
                    let page = pages.recv().context("the reader of events has died")??;
                    let (is_last, last) = (page.is_last, page.events.last().map(|event| event.order));
                    let stored = core.turn(&mut run.txn, room, |room| filler.take(room, page));
                    let stored = stored.with_context(|| format!("in the room {}", plan.id))?.unwrap_or(0);
                    run.count("events", stored);
                    run.cursor.event = last;
                    if is_last {
                        core.turn(&mut run.txn, room, |room| ending::end(room, &mut filler))
                            .with_context(|| format!("at the end of the room {}", plan.id))?;
                        weft_actors::import::enrol_servers(&mut run.txn, &plan.id, &job.config.server_name)?;
                        run.count("rooms", 1);
                        (run.cursor.done, run.cursor.event) = (run.cursor.done + 1, None);
                    }
                    filler.losses.drain(..).for_each(|loss| run.lose(&loss));
                    run.commit()?;
                    (run.progress)("events", run.cursor.brought["events"], events);
                    if is_last {
                        break;
                    }
                }
            }
            Ok(())
        })
    })
}
