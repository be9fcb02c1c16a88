//! A server does not ask again for what it has just been told, and keeps nothing for work that is done.

use ruma::OwnedServerName;
use weft_actors::catalog::table_of;
use weft_federation::contact::next_attempt_ms;
use weft_runtime::{Direction, Snapshot};

use crate::{Checker, cluster::server_name, play::Stage};

/// The tables whose rows stand for work that is left to do.
const WORK: [&str; 5] = ["duties", "outbox", "parked", "placed", "waiting"];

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
        if can_finish && server < stage.world.homes {
            // A server that has left a room keeps what waits there, for its next visit.
            let stays = stage.rooms.borrow().values().all(|room| room.is_home(server));
            let work = &WORK[..if stays { WORK.len() } else { WORK.len() - 1 }];
            rows.scan(&[1], &[u8::MAX], Direction::Forward, &mut |key, value| {
                let is_work = work.iter().any(|name| key.windows(name.len()).any(|part| part == name.as_bytes()))
                    && table_of(key, value).is_ok_and(|table| work.contains(&table.name));
                if is_work {
                    report(format!("is at rest, and still has the row {}", key.escape_ascii()));
                }
                !is_work
            })?;
        }
    }
    Ok(())
}
