//! A server does not ask again for what it has just been told, and keeps nothing for work that is done.

use std::collections::BTreeSet;

use ruma::OwnedServerName;
use weft_actors::catalog::table_of;
use weft_federation::contact::next_attempt_ms;
use weft_runtime::{Direction, Snapshot};

use crate::{Checker, cluster::server_name, play::Stage};

/// The tables whose rows stand for work that is left to do.
const WORK: [&str; 6] = ["duties", "outbox", "parked", "partial_joins", "placed", "waiting"];

/// Those of [`WORK`] that have rows.
fn work_in(rows: &dyn Snapshot) -> anyhow::Result<BTreeSet<&'static str>> {
    let mut found = BTreeSet::new();
    rows.scan(&[1], &[u8::MAX], Direction::Forward, &mut |key, value| {
        if WORK.iter().any(|name| key.windows(name.len()).any(|part| part == name.as_bytes())) {
            found.extend(table_of(key, value).map(|table| table.name).ok().filter(|name| WORK.contains(name)));
        }
        true
    })?;
    Ok(found)
}

/// Call this while the servers are at rest.
pub fn check(stage: &Stage) -> anyhow::Result<()> {
    let cluster = &stage.cluster;
    // A write that failed may have been the one that records a dead server. A dead or lying one leaves work for good.
    let has_written = cluster.journal.marked("failed_write") == 0;
    let can_finish = cluster.dead().next().is_none() && !stage.world.rogue && cluster.stranded.borrow().is_empty();
    for machine in cluster.machines.iter().filter(|machine| !machine.is_dead()) {
        let (server, [_, rows]) = (machine.number, machine.hardware.disk.past_and_present());
        let report =
            |what: String| cluster.journal.violation(Checker::Thrift.says(format!("hs{server} {what}")).on(server));
        for dead in cluster.dead().filter(|dead| has_written && machine.has_found_dead(&cluster.machines[*dead])) {
            if next_attempt_ms(&rows, &OwnedServerName::try_from(server_name(dead))?).is_none() {
                report(format!("has found hs{dead} dead, and would try it at once after a restart"));
            }
        }
        let mut work = if can_finish && server < stage.world.homes { work_in(&rows)? } else { BTreeSet::new() };
        // A server that has left an incomplete room keeps it so, for its next visit.
        if stage.rooms.borrow().values().any(|room| !room.is_home(server))
            && (work.remove("partial_joins") | work.remove("waiting"))
        {
            work.remove("placed");
        }
        if !work.is_empty() {
            report(format!("is at rest, and still has rows in {work:?}"));
        }
    }
    Ok(())
}
