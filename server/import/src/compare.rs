//! The end of an import: holding each room against Synapse's tables, and checking the store.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use weft_room::import::Tally;
use weft_runtime::production::Shelf;
use weft_store::report::Report;

use crate::{
    Job,
    rooms::{self, Core, Plan},
    run::Run,
    source::Db,
};

/// How many of the events that two states differ in are named.
const NAMED: usize = 5;

fn some<'a>(ids: impl Iterator<Item = &'a String>) -> String {
    let ids = Vec::from_iter(ids.map(String::as_str));
    format!("{} ({})", ids.len(), ids[..ids.len().min(NAMED)].join(" "))
}

fn differences(db: &mut Db, plan: &Plan, tally: Tally) -> Result<Vec<String>> {
    let (room, mut found) = (plan.id.as_str(), Vec::new());
    let events = db.number("SELECT COUNT(*) FROM events WHERE room_id = $1", &[room])?;
    if events.cast_unsigned() != tally.events {
        found.push(format!("rooms: {room}: Synapse has {events} events, and Weft {}", tally.events));
    }
    // Synapse keeps no current state of a room that all its users have left.
    let theirs = db.all::<(String,)>("SELECT event_id FROM current_state_events WHERE room_id = $1", &[room])?;
    let theirs = BTreeSet::from_iter(theirs.into_iter().map(|(id,)| id));
    let ours = BTreeSet::from_iter(tally.state.into_iter().map(String::from));
    if !theirs.is_empty() && theirs != ours {
        let (missing, extra) = (some(theirs.difference(&ours)), some(ours.difference(&theirs)));
        found.push(format!(
            "rooms: {room}: its current state lacks {missing} of Synapse's events, and has {extra} others"
        ));
    }
    let joined =
        db.number("SELECT COUNT(*) FROM local_current_membership WHERE room_id = $1 AND membership = 'join'", &[room])?;
    if joined != i64::from(tally.local) {
        found.push(format!("rooms: {room}: Synapse has {joined} of its users joined, and Weft {}", tally.local));
    }
    Ok(found)
}

/// Gives how the store differs from Synapse and what is wrong with it, and what was checked.
pub fn compare(run: &mut Run<'_>, db: &mut Db, job: &Job<'_>) -> Result<(Vec<String>, Report)> {
    let (plans, mut core, mut found) = (rooms::plans(db)?, Core::new(job)?, Vec::new());
    for (done, plan) in (0..).zip(plans.iter().flatten()) {
        (run.progress)("comparing rooms", done, plans.len() as u64);
        if let Some(tally) = core.turn(&mut run.txn, (&plan.id, None), |room| Ok(room.tally()?))? {
            found.extend(differences(db, plan, tally)?);
        }
    }
    drop(core);
    let reader = weft_store::db::Db::open(Arc::clone(&run.folder.store) as _)?.reader();
    let shelf = Shelf::new(&job.config.data_dir, None)?;
    let digest = |name| shelf.digest(name);
    let mut progress = |what: &str, done, total| (run.progress)(&format!("checking {what}"), done, total);
    let threads = std::thread::available_parallelism()?;
    let report = weft_actors::check::check(&reader, &job.config.server_name, &digest, threads, &mut progress)?;
    found.extend(report.faults.iter().map(|fault| format!("weft check: {fault}")));
    Ok((found, report))
}
