//! Real processes under kills, a full disk, floods and time. `./x torture` runs these, and `docs/evidence/torture.md` has the
//! results. Each has a short form, and a full one under `WEFT_TORTURE=full`.

mod crowd;
mod disk;
mod flood;
mod greed;
mod handover;
mod kills;
mod nodes;
mod outsiders;
mod polls;
mod relay;
mod soak;
mod wire;

use crate::support::Daemon;

fn scaled<T>(short: T, full: T) -> T {
    if std::env::var("WEFT_TORTURE").is_ok_and(|form| form == "full") { full } else { short }
}

impl Daemon {
    /// A line of `/proc/PID/status`, such as `VmRSS`.
    fn memory_mib(&self, line: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let kib = status.lines().find_map(|text| text.strip_prefix(line)?.split_whitespace().nth(1)).unwrap();
        kib.parse::<f64>().unwrap() / 1024.0
    }

    fn cpu_seconds(&self) -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        let ticks = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
        ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
    }
}
