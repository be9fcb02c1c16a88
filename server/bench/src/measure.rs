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

/// Nanoseconds on a CPU so far, by thread.
pub struct CpuClock(BTreeMap<PathBuf, u64>);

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
        let tasks = self.proc_folders().into_iter().flat_map(|process| entries(&process.join("task")));
        CpuClock(tasks.filter_map(|task| Some((task.clone(), spent(&task)?))).collect())
    }

    fn cpu_ms_since(&self, before: &CpuClock) -> f64 {
        let spent =
            self.cpu_clock().0.into_iter().map(|(task, now)| now.saturating_sub(*before.0.get(&task).unwrap_or(&0)));
        spent.sum::<u64>() as f64 / 1e6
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
        let kib = |process: &PathBuf| -> Option<f64> {
            let rollup = fs::read_to_string(process.join("smaps_rollup")).ok()?;
            rollup.lines().find_map(|line| line.strip_prefix("Pss:"))?.split_whitespace().next()?.parse().ok()
        };
        self.proc_folders().iter().filter_map(kib).reduce(|a, b| a + b).map(|kib| kib * 1024.0 / 1e6)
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
