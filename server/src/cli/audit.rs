//! `weft room audit`.

use std::{
    io::{self, Write, stdout},
    process::ExitCode,
};

use anyhow::ensure;
use http::Method;
use ruma::{OwnedEventId, OwnedRoomOrAliasId, OwnedServerName};
use weft_federation::audit::{Audit, Comparison, Difference, Reason, Repair};

use super::{
    Output,
    daemon::{Place, segment},
    plain,
};

#[derive(clap::Args)]
#[command(after_help = "Exits with 0 if all who answered agree, 1 if one differs, and 2 if nothing could be compared.")]
pub struct Arguments {
    /// The room's ID or alias
    room: OwnedRoomOrAliasId,
    /// First fetch what this server lacks, and judge again what it rejected
    #[arg(long)]
    repair: bool,
    /// Ask this server, instead of five of the room's. May be repeated
    #[arg(long, value_name = "NAME")]
    server: Vec<OwnedServerName>,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,
    #[command(flatten)]
    place: Place,
}

pub fn run(arguments: &Arguments) -> ExitCode {
    audit(arguments).unwrap_or_else(|error| {
        eprintln!("weft: {error:#}");
        ExitCode::from(2)
    })
}

fn audit(Arguments { room, repair, server, output, place }: &Arguments) -> anyhow::Result<ExitCode> {
    let daemon = place.running()?;
    let (method, action) = if *repair { (Method::POST, "repair") } else { (Method::GET, "audit") };
    let query = serde_html_form::to_string(Vec::from_iter(server.iter().map(|server| ("server", server))))?;
    let target = format!("v1/rooms/{}/{action}?{query}", segment(room.as_str()));
    let audit: Audit = daemon.ask(method, target.trim_end_matches('?'), None)?;
    let mut out = stdout().lock();
    match output {
        Output::Json => writeln!(out, "{}", serde_json::to_string_pretty(&audit)?)?,
        Output::Text => print(&mut out, &audit)?,
    }
    let asked = audit.servers.is_empty() || audit.servers.iter().any(|server| server.error.is_none());
    ensure!(asked, "no server could be asked; name others with --server");
    Ok(u8::from(audit.servers.iter().any(|server| count(server) > 0)).into())
}

fn count(comparison: &Comparison) -> usize {
    comparison.differences.len() + comparison.unlisted
}

fn print(out: &mut impl Write, audit: &Audit) -> io::Result<()> {
    if let Some(Repair { fetched, accepted, changed }) = audit.repair {
        writeln!(out, "Events fetched: {fetched}. No longer rejected: {accepted}. State slots changed: {changed}.")?;
    }
    if audit.partial_state {
        writeln!(out, "The room's members are still being fetched after a join.")?;
    }
    if audit.waiting > 0 {
        writeln!(out, "Events that wait for a key or for their history: {}.", audit.waiting)?;
    }
    if audit.servers.is_empty() {
        writeln!(out, "No other server is known to be in the room. To ask one anyway, name it with --server.")?;
    }
    for comparison in &audit.servers {
        let Comparison { server, error, differences, unlisted, .. } = comparison;
        match (error, count(comparison)) {
            (Some(error), _) => writeln!(out, "{server} could not be asked: {}", plain(error))?,
            (None, 0) => writeln!(out, "{server} agrees.")?,
            (None, 1) => writeln!(out, "{server} has 1 difference:")?,
            (None, count) => writeln!(out, "{server} has {count} differences:")?,
        }
        let shown = |id: &Option<OwnedEventId>| id.as_ref().map_or_else(|| "none".to_owned(), |id| plain(id.as_str()));
        for difference @ Difference { kind, state_key, ours, theirs, .. } in differences {
            match kind.as_ref().zip(state_key.as_ref()) {
                Some((kind, key)) => writeln!(out, "  {} {key:?}\n    ours:   {}", plain(kind), shown(ours))?,
                None => writeln!(out, "  an event")?,
            }
            writeln!(out, "    theirs: {}\n    {}", shown(theirs), plain(&explanation(difference)))?;
        }
        if *unlisted > 0 {
            writeln!(out, "  and {unlisted} more")?;
        }
    }
    Ok(())
}

fn explanation(Difference { theirs, reason, .. }: &Difference) -> String {
    match reason {
        Reason::Lacking => "We lack their event.".to_owned(),
        Reason::AwaitsKey { server } => format!("Their event waits for a key of {server}."),
        Reason::AwaitsHistory => "Their event waits for events that it cites.".to_owned(),
        Reason::Rejected { cause, rule } => {
            let what = match theirs {
                Some(theirs) if theirs == cause => "We rejected their event".to_owned(),
                _ => format!("Their event rests on {cause}, which we rejected"),
            };
            match rule {
                Some(rule) => format!("{what}: {rule}."),
                None => format!("{what}, but no rule forbids it now. Run with --repair."),
            }
        }
        Reason::SoftFailed { rule: Some(rule) } => format!("We soft-failed their event: {rule}."),
        Reason::SoftFailed { rule: None } => {
            "We soft-failed their event. It counts once a later one follows it.".to_owned()
        }
        Reason::LeftOut => "We have their event, but it was left out of our state.".to_owned(),
        Reason::Behind => "They are behind, and lack our event.".to_owned(),
        Reason::TheyLack => "They lack our event, or rejected it.".to_owned(),
        Reason::Fork => "The room has a fork that is not merged yet.".to_owned(),
        Reason::Diverged => "We come to different states after the same events.".to_owned(),
    }
}
