//! Every node of a cluster ends with exactly what its log has made, and with no homeserver left from an ended term.

use std::{collections::BTreeMap, time::Duration};

use weft_runtime::{Direction, Snapshot};
use weft_store::cluster::Membership;

use crate::{Checker, cluster::Cluster, runtime::Disk};

const LONGEST_LAG: Duration = Duration::from_secs(30);

fn rows(disk: &Disk) -> anyhow::Result<BTreeMap<Vec<u8>, Vec<u8>>> {
    let ([_, present], mut rows) = (disk.past_and_present(), BTreeMap::new());
    present
        .scan(&[], &[u8::MAX], Direction::Forward, &mut |key, value| rows.insert(key.into(), value.into()).is_none())?;
    rows.remove(Membership::KEY);
    Ok(rows)
}

pub async fn check(cluster: &Cluster) -> anyhow::Result<()> {
    for machine in &cluster.machines {
        let (Some(rack), server) = (&machine.rack, machine.number) else { continue };
        let report = |checker: Checker, what: String| {
            cluster.journal.violation(checker.says(format!("hs{server} {what}")).on(server))
        };
        let are_level = async || rack.copies().all(|(at, _)| at == rack.database.head().map(|head| head.last));
        if !cluster.within(LONGEST_LAG, are_level).await {
            report(Checker::Disk, "has a node that does not catch up with the log".to_owned());
            continue;
        }
        let logged = rows(&machine.hardware.disk)?;
        for (node, (_, disk)) in rack.copies().enumerate() {
            let copy = rows(&disk)?;
            if let Some(key) = logged.keys().chain(copy.keys()).find(|key| logged.get(*key) != copy.get(*key)) {
                report(
                    Checker::Disk,
                    format!("has a node, {node}, that differs from the log at {}", key.escape_ascii()),
                );
            }
        }
        if rack.leaked() > 0 {
            report(Checker::Health, format!("keeps {} homeservers in memory whose terms have ended", rack.leaked()));
        }
    }
    Ok(())
}
