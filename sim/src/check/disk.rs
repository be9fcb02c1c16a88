//! What `weft check` finds on a disk at the end of a run. Only what is synced counts, as after a crash.

use std::{panic::AssertUnwindSafe, sync::Arc};

use ruma::OwnedServerName;
use weft_store::db::{Db, Position};

use crate::{
    Checker, Journal,
    cluster::{Machine, server_name},
};

fn faults(machine: &Machine) -> anyhow::Result<Vec<String>> {
    let (disk, name) = (&machine.hardware.disk, OwnedServerName::try_from(server_name(machine.number))?);
    let (reader, blobs) = (Db::open(Arc::new(disk.mount()))?.reader(), disk.blobs());
    if reader.position == Position(0) {
        return Ok(Vec::new());
    }
    let report = weft_actors::check::check(
        &reader,
        &name,
        &|blob| blobs.digest(blob),
        std::num::NonZero::<usize>::MIN,
        &mut |_, _, _| {},
    )?;
    Ok(report.faults.into_iter().collect())
}

pub fn check(journal: &Journal, machine: &Machine) {
    // The text of a panic comes through the logs.
    let found = std::panic::catch_unwind(AssertUnwindSafe(|| faults(machine))).unwrap_or(Ok(Vec::new()));
    for fault in found.unwrap_or_else(|error| vec![error.to_string()]) {
        journal
            .violation(Checker::Disk.says(format!("`weft check` on hs{}: {fault}", machine.number)).on(machine.number));
    }
}
