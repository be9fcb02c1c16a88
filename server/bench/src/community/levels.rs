//! One server's climb: a set-up and a spell at each level, and the single costs at the last.

use std::{
    cell::RefCell,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use tokio::{
    task::JoinSet,
    time::{sleep, sleep_until, timeout},
};

use super::{
    Options, actions,
    ledger::Ledger,
    listeners,
    model::{self, Act, Place, Step, TYPING},
    probe,
    world::{World, for_all},
};
use crate::{
    launch::Server,
    measure::{CpuClock, Timing, own_cpu_ms},
    report::{PEOPLE, Report},
};

/// The p99 from send to delivery that a level may have.
const LIMIT_MS: f64 = 250.0;
/// How long acts and deliveries may take after the last act has begun.
const DRAIN: Duration = Duration::from_secs(30);
/// How long a server may take to fall idle.
const SETTLING: Duration = Duration::from_secs(20);

pub async fn climb(server: &mut Server, other: Option<&Server>, options: &Options, report: &mut Report) -> Result<()> {
    let mut world = Rc::new(World::new(options.seed, server, other).await?);
    let (ladder, mut carried, mut carrying) = (options.ladder(), 0, true);
    let outcome = async {
        for &people in &ladder {
            eprintln!("{}, {people} people", server.label);
            stage("set-up", Rc::get_mut(&mut world).context("an earlier level still runs")?.grow(people)).await?;
            let mut level = Level::open(server, &world).await?;
            let passed = level.spell(Duration::from_secs(options.spell), report).await?;
            carrying &= passed;
            if carrying {
                carried = people;
            }
            if ladder.last() == Some(&people) || !(passed || options.climb_on) {
                level.single_costs(passed, report).await?;
                return reconnect(server, &world, report).await;
            }
            level.listeners.shutdown().await;
        }
        Ok(())
    };
    let outcome = outcome.await;
    report.add("people carried", PEOPLE, server, carried as f64);
    outcome.with_context(|| format!("the community on {}", server.label))
}

async fn reconnect(server: &mut Server, world: &Rc<World>, report: &mut Report) -> Result<()> {
    if server.is_weft() {
        let starting = server.restart().await?;
        let answering = Instant::now();
        let took = starting + (listeners::reconnect(world).await? - answering);
        report.add(
            &format!("{} people: all served after a restart", world.people.len()),
            "s",
            server,
            took.as_secs_f64(),
        );
    }
    Ok(())
}

/// Says how long a part of the preparation took.
async fn stage<T>(name: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let started = Instant::now();
    let outcome = work.await.with_context(|| name.to_owned())?;
    eprintln!("  {name}: {:.1} s", started.elapsed().as_secs_f64());
    Ok(outcome)
}

/// The server's CPU since `before`, once it is idle or has had its time to become so.
async fn settle(server: &Server, before: &CpuClock) -> f64 {
    let _ = timeout(SETTLING, server.settled_cpu_ms(before)).await;
    server.cpu_ms_since(before)
}

/// A world with everyone online.
struct Level<'a> {
    server: &'a Server,
    world: &'a Rc<World>,
    ledger: Rc<RefCell<Ledger>>,
    listeners: JoinSet<()>,
}

impl<'a> Level<'a> {
    async fn open(server: &'a Server, world: &'a Rc<World>) -> Result<Self> {
        stage("initial syncs", listeners::sync_newcomers(world)).await?;
        settle(server, &server.cpu_clock()).await;
        stage("coming online", for_all(&world.people, async |person| actions::set_away(person, false).await)).await?;
        stage("fresh tokens", listeners::skip_ahead(world)).await?;
        let ledger = Rc::new(RefCell::new(Ledger::new(world.people.len())));
        let listeners = stage("first polls", listeners::start(world, &ledger)).await?;
        settle(server, &server.cpu_clock()).await;
        Ok(Self { server, world, ledger, listeners })
    }

    fn add(&self, report: &mut Report, name: &str, unit: &'static str, value: Option<f64>) {
        report.add_if(&format!("{} people: {name}", self.world.people.len()), unit, self.server, value);
    }

    /// Begins each step on time, whatever became of the earlier ones, and then waits for them and their deliveries.
    async fn play(&self, start: Instant, steps: Vec<Step>) {
        let mut acts = JoinSet::new();
        for step in steps {
            sleep_until((start + step.at).into()).await;
            let (world, ledger) = (self.world.clone(), self.ledger.clone());
            acts.spawn_local(async move {
                if let Err(error) = actions::perform(&world, &ledger, step).await {
                    ledger.borrow_mut().fault(error);
                }
            });
        }
        let drained = async {
            while acts.join_next().await.is_some() {}
            while self.ledger.borrow().missing() > 0 {
                sleep(Duration::from_millis(10)).await;
            }
        };
        if timeout(DRAIN, drained).await.is_err() && !acts.is_empty() {
            self.ledger.borrow_mut().fault(anyhow!("{} acts did not end", acts.len()));
        }
        acts.shutdown().await;
    }

    /// Reports what is spent from `start` for `length`.
    async fn watch(&self, start: Instant, length: Duration, report: &mut Report) -> Result<()> {
        let (server, world) = (self.server, self.world);
        sleep_until(start.into()).await;
        let (before, own, pushes, started) = (server.cpu_clock(), own_cpu_ms(), world.gateway.pushes(), Instant::now());
        let probe = probe::start(world.server.numbered(world.people.len()), start + length);
        sleep_until((start + length).into()).await;
        let elapsed_ms = started.elapsed().as_secs_f64() * 1e3;
        let cores = (!server.processes.is_empty()).then(|| server.cpu_ms_since(&before) / elapsed_ms);
        self.add(report, "server CPU", "cores", cores);
        self.add(report, "load generator CPU", "cores", Some((own_cpu_ms() - own) / elapsed_ms));
        self.add(report, "pushes", "in the spell", Some((world.gateway.pushes() - pushes) as f64));
        self.add(report, "memory", "MB", server.memory_mb());
        self.add(report, "peak memory", "MB", server.peak_memory_mb());
        let waits = probe.await??;
        self.add(report, "/versions", "ms p99", Some(waits.percentile_ms(99)));
        self.add(report, "/versions", "ms at worst", Some(waits.percentile_ms(100)));
        Ok(())
    }

    /// Gives whether the level passed.
    async fn spell(&self, length: Duration, report: &mut Report) -> Result<bool> {
        let (world, people) = (self.world, self.world.people.len());
        let (plan, start) = (model::plan(world.seed, people, length, !world.guests.is_empty()), Instant::now());
        let ((), watched) = tokio::join!(self.play(start, plan), self.watch(start + TYPING, length, report));
        watched?;

        let ledger = self.ledger.borrow();
        let (sent, deliveries) = (ledger.sent(), ledger.latencies.len());
        if deliveries == 0 {
            return Err(ledger.check().err().unwrap_or_else(|| anyhow!("nothing was sent")));
        }
        let timing = Timing::new(None, ledger.latencies.iter().map(|latency| latency.as_secs_f64() * 1e3).collect());
        let (p50, p99) = (timing.percentile_ms(50), timing.percentile_ms(99));
        self.add(report, "send to delivery", "ms p50", Some(p50));
        self.add(report, "send to delivery", "ms p99", Some(p99));
        self.add(report, "deliveries", "/s", Some(deliveries as f64 / length.as_secs_f64()));
        eprintln!("  {sent} messages, {deliveries} deliveries, p50 {p50:.1} ms, p99 {p99:.1} ms");
        self.judge(p99 <= LIMIT_MS).map(|()| p99 <= LIMIT_MS)
    }

    /// A fault or a missing message is an error, unless the server is known to be overloaded.
    fn judge(&self, passed: bool) -> Result<()> {
        match self.ledger.borrow().check() {
            Err(error) if passed => return Err(error.context(format!("with {} people", self.world.people.len()))),
            Err(error) => eprintln!("  {error:#}"),
            Ok(()) => {}
        }
        Ok(())
    }

    /// What a message and a typing notice in the everyone room cost, while all else is quiet. Stops the listeners.
    async fn single_costs(mut self, passed: bool, report: &mut Report) -> Result<()> {
        let (server, world) = (self.server, self.world);
        if server.processes.is_empty() {
            return Ok(());
        }
        let audience = self.ledger.borrow().audience(Place::Everyone) as f64;
        let step = Step { at: Duration::ZERO, person: 0, place: Place::Everyone, act: Act::Announcement };
        // The first round is not counted. It renews every long poll, so that none times out in the others.
        for round in 0..4 {
            let (before, missing) = (server.cpu_clock(), self.ledger.borrow().missing());
            self.play(Instant::now(), vec![step]).await;
            if self.ledger.borrow().missing() > missing {
                break;
            }
            sleep(listeners::PAUSE).await;
            let each = settle(server, &before).await * 1e3 / audience;
            self.add(report, "a message to everyone, per listener", "µs CPU", (round > 0).then_some(each));
        }
        self.judge(passed)?;

        self.listeners.shutdown().await;
        settle(server, &server.cpu_clock()).await;
        let (person, room) = (&world.people[0], &world.rooms[&Place::Everyone]);
        let mut wire = person.desktop.wire();
        for typing in [true, false, true] {
            let before = server.cpu_clock();
            actions::set_typing(&mut wire, person, room, typing).await?;
            let cpu_us = settle(server, &before).await * 1e3;
            self.add(report, "a typing notice to everyone, with only pushers", "µs CPU", Some(cpu_us));
        }
        Ok(())
    }
}
