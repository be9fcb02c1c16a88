//! The hosts of a run, and the loop that steps them.

use std::{
    cell::{Cell, RefCell},
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    rc::Rc,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use ruma::serde::{Base64, base64::Standard};
use sha2::{Digest, Sha256};
use weft_actors::{config::Config, metrics::Metrics, room::MergeCase};

use crate::{
    Journal, Plan, Report, driver,
    runtime::{Disk, simulated},
};

pub const PORT: u16 = 8448;
const EPOCH: Duration = Duration::from_secs(1_800_000_000);

pub fn server_name(server: usize) -> String {
    format!("hs{server}.test")
}

fn derive(seed: u64, purpose: &str) -> [u8; 32] {
    Sha256::digest(format!("{seed} {purpose}")).into()
}

fn derive_seed(seed: u64, purpose: &str) -> u64 {
    derive(seed, purpose).iter().take(8).fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// The auditor knows each server's key, so that it can ask one server in another's name.
pub fn signing_key(plan: &Plan, server: usize) -> String {
    format!("ed25519 sim {}", Base64::<Standard, _>::new(derive(plan.seed, &format!("key {server}"))))
}

fn config(plan: &Plan, server: usize) -> anyhow::Result<Config> {
    let (name, key, idle) = (server_name(server), signing_key(plan, server), plan.idle_seconds);
    let text = format!(
        "server_name = '{name}'
        signing_key = '{key}'
        listeners = [{{ address = '0.0.0.0:{PORT}' }}]
        registration.open = true
        passwords = {{ memory_kib = 8, iterations = 1 }}
        federation.allow_networks = ['0.0.0.0/0']
        cache.idle_seconds = {idle}
        rate_limits.enabled = false"
    );
    Ok(weft_server::config::parse(&text, Path::new(""))?)
}

/// Servers that the driver wants crashed. Only the loop outside the hosts can do that.
pub type Crashes = Rc<RefCell<Vec<usize>>>;

pub fn run(plan: &Plan) -> Report {
    let journal = Journal::default();
    let mut sim = turmoil::Builder::new()
        .rng_seed(plan.seed)
        .epoch(UNIX_EPOCH + EPOCH)
        .simulation_duration(Duration::from_secs(3600))
        .tick_duration(Duration::from_millis(5))
        .max_message_latency(Duration::from_millis(40))
        .ephemeral_ports(10_000..=65_535)
        .tcp_capacity(4096)
        .build();
    let disk = |name: &str| Disk::new(derive_seed(plan.seed, &format!("disk {name}")), journal.clone());
    let disks: Vec<Disk> = (0..plan.servers).map(|server| disk(&server_name(server))).collect();
    let lives: Rc<RefCell<Vec<Arc<Metrics>>>> = Rc::default();
    for (server, disk) in disks.clone().into_iter().enumerate() {
        let (life, lives) = (Cell::new(0), lives.clone());
        sim.host(server_name(server), move || {
            let seed = derive_seed(plan.seed, &format!("entropy {server} {}", life.replace(life.get() + 1)));
            let (config, disk, lives) = (config(plan, server), disk.clone(), lives.clone());
            async move {
                let running = weft_server::start(config?, simulated(seed, &disk)).await?;
                lives.borrow_mut().push(running.hs.metrics.clone());
                std::future::pending().await
            }
        });
    }
    let crashes = Crashes::default();
    let (seed, scratch) = (derive_seed(plan.seed, "driver"), disk("driver"));
    let (steps, log, wanted) = (plan.clone(), journal.clone(), crashes.clone());
    sim.client("driver", async move { Ok(driver::play(steps, simulated(seed, &scratch), log, wanted).await?) });

    let outcome = catch_unwind(AssertUnwindSafe(|| {
        while !sim.step()? {
            for server in crashes.take() {
                disks[server].cut_power();
                sim.crash(server_name(server));
                sim.bounce(server_name(server));
            }
        }
        turmoil::Result::Ok(())
    }));
    match outcome {
        Ok(Ok(())) => {}
        Ok(Err(error)) => journal.violation(format!("the run stopped: {error}")),
        Err(_) => journal.violation("a host panicked"),
    }
    for metrics in lives.take() {
        for (case, mark) in
            MergeCase::ALL.into_iter().zip(["fork_case_1", "fork_case_2", "fork_case_3", "fork_overflow"])
        {
            journal.mark(mark, metrics.merges(case).get());
        }
        if metrics.broken_invariants.get() > 0 {
            journal.violation("a server broke an invariant");
        }
    }
    journal.report(plan.seed, plan.servers, sim.elapsed().as_secs_f64())
}
