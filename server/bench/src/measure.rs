//! What a server spends: CPU time, memory and disk, as the kernel counts them.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use crate::{client::Client, launch::Server};

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Write-ahead logs are left out: they are bounded, and say nothing of what an event takes for good.
fn bytes_under(path: &Path) -> u64 {
    match path.file_name().and_then(|name| name.to_str()).unwrap_or_default() {
        "pg_wal" | "synapse.db-wal" => 0,
        name if name.ends_with(".log") => 0,
        _ if path.is_dir() => entries(path).map(|path| bytes_under(&path)).sum(),
        _ => fs::metadata(path).map_or(0, |file| file.len()),
    }
}

/// The unit of the times in `/proc/PID/stat`.
const TICK_NS: u64 = 10_000_000;

/// Time on a CPU so far.
pub struct CpuClock {
    /// Nanoseconds, of each living thread.
    threads: BTreeMap<PathBuf, u64>,
    /// Ticks, of each process. This count is coarse, but it keeps the time of threads that have ended.
    processes: BTreeMap<PathBuf, u64>,
}

/// A user time and the system time that follows it, so many fields after the process's name.
fn ticks_at(process: &Path, offset: usize) -> Option<u64> {
    let stat = fs::read_to_string(process.join("stat")).ok()?;
    stat.rsplit_once(") ")?.1.split(' ').skip(offset).take(2).map(|field| field.parse::<u64>().ok()).sum()
}

fn ticks(process: &Path) -> Option<u64> {
    ticks_at(process, 11)
}

/// The CPU time of those children of a process that have ended, and that it has waited for.
pub fn ended_children_cpu_ms(pid: u32) -> Result<f64> {
    let ticks = ticks_at(&Path::new("/proc").join(pid.to_string()), 13).context("the process has ended")?;
    Ok((ticks * TICK_NS) as f64 / 1e6)
}

/// The most resident memory that a living process has had.
pub fn peak_memory_mb(pid: u32) -> Option<f64> {
    megabytes(&Path::new("/proc").join(pid.to_string()), "status", "VmHWM:")
}

/// The CPU time of the load generator itself so far.
pub fn own_cpu_ms() -> f64 {
    (ticks(Path::new("/proc/self")).unwrap_or_default() * TICK_NS) as f64 / 1e6
}

fn gains(now: &BTreeMap<PathBuf, u64>, before: &BTreeMap<PathBuf, u64>) -> impl Iterator<Item = u64> {
    now.iter().map(|(path, spent)| spent.saturating_sub(*before.get(path).unwrap_or(&0)))
}

/// A field of `/proc/PID/FILE` that is in KiB, in MB.
fn megabytes(process: &Path, file: &str, field: &str) -> Option<f64> {
    let text = fs::read_to_string(process.join(file)).ok()?;
    let kib: f64 = text.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().next()?.parse().ok()?;
    Some(kib * 1024.0 / 1e6)
}

impl Server {
    /// The `/proc` folders of the server's processes and their children.
    fn proc_folders(&self) -> Vec<PathBuf> {
        let with_children = |pid: u32| {
            let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
            format!("{pid} {children}").split_whitespace().map(|pid| Path::new("/proc").join(pid)).collect::<Vec<_>>()
        };
        self.processes.iter().flat_map(|process| with_children(process.id())).collect()
    }

    pub fn cpu_clock(&self) -> CpuClock {
        let spent = |task: &Path| fs::read_to_string(task.join("schedstat")).ok()?.split(' ').next()?.parse().ok();
        let folders = self.proc_folders();
        let tasks = folders.iter().flat_map(|process| entries(&process.join("task")));
        CpuClock {
            threads: tasks.filter_map(|task| Some((task.clone(), spent(&task)?))).collect(),
            processes: folders.iter().filter_map(|process| Some((process.clone(), ticks(process)?))).collect(),
        }
    }

    pub fn cpu_ms_since(&self, before: &CpuClock) -> f64 {
        let now = self.cpu_clock();
        let of_living: u64 = gains(&now.threads, &before.threads).sum();
        // User and system time are each rounded to a tick, so a process has spent at least this.
        let of_all: u64 = gains(&now.processes, &before.processes).map(|ticks| ticks.saturating_sub(2) * TICK_NS).sum();
        of_living.max(of_all) as f64 / 1e6
    }

    /// Waits for the work that a server does after it has answered, then gives its CPU time since `before`.
    pub async fn settled_cpu_ms(&self, before: &CpuClock) -> Option<f64> {
        for _ in 0..1200 {
            let lately = self.cpu_clock();
            tokio::time::sleep(Duration::from_millis(100)).await;
            if self.cpu_ms_since(&lately) < 3.0 {
                break;
            }
        }
        (!self.processes.is_empty()).then(|| self.cpu_ms_since(before))
    }

    /// Resident memory, with shared pages split between the processes that share them.
    pub fn memory_mb(&self) -> Option<f64> {
        self.proc_folders().iter().filter_map(|process| megabytes(process, "smaps_rollup", "Pss:")).reduce(|a, b| a + b)
    }

    /// The most resident memory that the homeserver's own process has had. PostgreSQL's is not counted.
    pub fn peak_memory_mb(&self) -> Option<f64> {
        peak_memory_mb(self.processes.last()?.id())
    }

    /// The sum of a Weft's counter over all of its labels.
    pub async fn counter(&self, name: &str) -> Result<f64> {
        let address = self.metrics.as_deref().context("only Weft has metrics")?;
        let page = Client::anonymous(address).fetch("GET", "/metrics", &serde_json::Value::Null).await?;
        let series = str::from_utf8(&page)?.lines().filter(|line| line.starts_with(name));
        series.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum()
    }

    /// A Weft is restarted first, which moves all that its write-ahead log holds into its tables.
    pub async fn disk_bytes(&mut self) -> Result<Option<f64>> {
        if self.is_weft() {
            self.restart().await?;
            self.settled_cpu_ms(&self.cpu_clock()).await;
        }
        Ok(self.folder.as_ref().map(|folder| bytes_under(&folder.join("data")) as f64))
    }
}

pub struct Timing {
    /// Server CPU per operation.
    pub cpu_ms: Option<f64>,
    /// Sorted.
    latencies_ms: Vec<f64>,
}

impl Timing {
    pub fn new(cpu_ms: Option<f64>, mut latencies_ms: Vec<f64>) -> Self {
        latencies_ms.sort_by(f64::total_cmp);
        Self { cpu_ms, latencies_ms }
    }

    pub fn percentile_ms(&self, percent: usize) -> f64 {
        self.latencies_ms[(self.latencies_ms.len() - 1) * percent / 100]
    }
}

/// Runs `operation` `count` times, one after another, and gives its answers too.
pub async fn time<T>(
    server: &Server,
    count: usize,
    mut operation: impl AsyncFnMut(usize) -> Result<T>,
) -> Result<(Timing, Vec<T>)> {
    server.settled_cpu_ms(&server.cpu_clock()).await;
    let (before, mut latencies_ms, mut answers) = (server.cpu_clock(), Vec::new(), Vec::new());
    for index in 0..count {
        let started = Instant::now();
        answers.push(operation(index).await?);
        latencies_ms.push(started.elapsed().as_secs_f64() * 1e3);
    }
    let cpu_ms = server.settled_cpu_ms(&before).await.map(|total| total / count as f64);
    Ok((Timing::new(cpu_ms, latencies_ms), answers))
}
