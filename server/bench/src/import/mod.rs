//! Importing a Synapse from PostgreSQL. `docs/evidence/import.md` has the method.

mod history;
mod room;
mod tables;

use std::{
    fs::{self, File},
    path::Path,
    process::{self, Command},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::value_parser;

use self::{
    history::{Expected, TOKEN},
    tables::Psql,
};
use crate::{
    Arguments,
    client::Client,
    launch::{DormantSynapse, Lab, Server},
    measure::{ended_children_cpu_ms, peak_memory_mb},
    report::Report,
    resident::signer::Signer,
};

#[derive(clap::Args)]
#[command(next_help_heading = "The import")]
pub struct Sizes {
    /// How many events each of the imported databases has
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "100000,1000000",
        value_parser = value_parser!(u32).range(1000..)
    )]
    events: Vec<u32>,
    /// How many members the largest room has, up to a fifth of the events
    #[arg(long, default_value_t = 20_000, value_parser = value_parser!(u32).range(10..))]
    members: u32,
}

pub async fn run(arguments: &Arguments, report: &mut Report) -> Result<()> {
    let needed = arguments.synapse.as_deref().zip(arguments.postgres.as_deref());
    let (python, postgres) = needed.context("the import needs --synapse and --postgres")?;
    for &events in &arguments.import.events {
        let members = arguments.import.members.min(events / 5);
        eprintln!("loading {events} events into Synapse's database");
        let lab = Lab::new()?;
        let synapse = lab.dormant_synapse(python, Some(postgres))?;
        let expected = load(&synapse, postgres, events as usize, members as usize)?;
        for _ in 0..arguments.repeats {
            eprintln!("importing {events} events");
            let mut weft = lab.dormant_weft("Weft", &arguments.weft, Some(&synapse.name), "")?;
            import(&arguments.weft, &synapse, &weft, events, report).await?;
            weft.restart().await?;
            check(&weft, &expected).await?;
            let folder = weft.folder.clone().context("Weft has no folder")?;
            drop(weft);
            fs::remove_dir_all(folder)?;
        }
        // This shows that the rows are ones that Synapse can use.
        check(&synapse.start().await?, &expected).await?;
    }
    Ok(())
}

fn load(synapse: &DormantSynapse, postgres: &Path, events: usize, members: usize) -> Result<Vec<Expected>> {
    let (home, key_file) = Signer::with_key_file(&synapse.name)?;
    fs::write(synapse.folder.join("signing.key"), key_file)?;
    let update = "synapse._scripts.update_synapse_database";
    synapse.run(&[update, "--database-config", "synapse.yaml", "--run-background-updates"])?;
    history::write(&Psql { bin: postgres, port: synapse.postgres_port }, &home, events, members)
}

async fn import(binary: &Path, from: &DormantSynapse, into: &Server, events: u32, report: &mut Report) -> Result<()> {
    let folder = into.folder.as_deref().context("Weft has no folder")?;
    let log = File::create(folder.join("import.log"))?;
    let mut command = Command::new(binary);
    command.args(["import", "synapse"]).arg(from.folder.join("synapse.yaml"));
    command.arg("--config").arg(folder.join("weft.toml")).stdout(log.try_clone()?).stderr(log);

    // Each connection to PostgreSQL is a child of its first process.
    let postgres = from.server.processes.first().context("PostgreSQL is not running")?.id();
    let spent = || anyhow::Ok((ended_children_cpu_ms(process::id())?, ended_children_cpu_ms(postgres)?));
    from.server.settled_cpu_ms(&from.server.cpu_clock()).await;
    let (before, started, mut peak_mb) = (spent()?, Instant::now(), None);
    let mut importer = command.spawn()?;
    let status = loop {
        peak_mb = peak_memory_mb(importer.id()).or(peak_mb);
        if let Some(status) = importer.try_wait()? {
            break status;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    };
    let seconds = started.elapsed().as_secs_f64();
    ensure!(status.success(), "the import ended with {status}:\n{}", fs::read_to_string(folder.join("import.log"))?);
    from.server.settled_cpu_ms(&from.server.cpu_clock()).await;

    let (after, name, events) = (spent()?, format!("import of {events} events"), f64::from(events));
    report.add(&format!("{name}: events"), "/s", into, events / seconds);
    report.add(&format!("{name}: per event"), "µs CPU", into, (after.0 - before.0) * 1e3 / events);
    report.add(&format!("{name}: PostgreSQL, per event"), "µs CPU", into, (after.1 - before.1) * 1e3 / events);
    report.add_if(&format!("{name}: peak memory"), "MB", into, peak_mb);
    Ok(())
}

async fn check(server: &Server, expected: &[Expected]) -> Result<()> {
    let mut owner = Client::with_token(&server.address, TOKEN);
    for room in expected {
        let joined = owner.get(&format!("v3/rooms/{}/joined_members", room.id)).await?;
        let members = joined["joined"].as_object().map_or(0, |members| members.len());
        ensure!(members == room.members, "{} has {members} members in {}", server.label, room.id);
        let last = owner.recent(&room.id, 1).await?;
        ensure!(last == [room.last_message.as_str()], "{} has {last:?} last in {}", server.label, room.id);
    }
    Ok(())
}
