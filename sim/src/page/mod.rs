//! A run as one self-contained page. It has no script, and everything from the run is escaped.

mod graph;
mod lanes;

use std::fmt::{self, Write};

use html_escape::encode_quoted_attribute as escaped;

use crate::{
    Plan, Report, Violation,
    check::{Event, History},
};

pub fn render(plan: &Plan, report: &Report, plant: Option<&str>) -> String {
    let mut page = String::new();
    write_page(&mut page, plan, report, plant).expect("writing to a string can't fail");
    page
}

fn write_page(page: &mut String, plan: &Plan, report: &Report, plant: Option<&str>) -> fmt::Result {
    let Report { seed, servers, events, sim_seconds, violations, .. } = report;
    let first = violations.first();
    let verdict = first.map_or("passed".to_owned(), |first| format!("failed the {} checker", first.checker));
    let plant =
        plant.map(|plant| format!(", with the planted bug <code>{}</code>", escaped(plant))).unwrap_or_default();
    write!(
        page,
        "<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\
         <title>Seed {seed} {verdict}</title><style>{}</style>\n<h1>Seed {seed} {verdict}</h1>\
         <p class=dim>{servers} servers, {} steps, {events} events, {sim_seconds:.0} simulated seconds{plant}</p>",
        include_str!("style.css"),
        plan.size(),
    )?;
    let focus = first.and_then(|first| first.event.as_deref());
    if let Some(first) = first {
        divergence(page, report, first)?;
    }
    page.push_str("<h2>Servers over time</h2>");
    lanes::draw(page, report, first)?;
    let mut histories: Vec<_> = report.histories.iter().collect();
    histories.sort_by_key(|history| focus.and_then(|id| history.place(id)).is_none());
    for history in histories {
        write!(page, "<h2>Room {} <span class=dim>version {}</span></h2>", history.room, history.version)?;
        graph::draw(page, history, focus)?;
    }
    if violations.len() > 1 {
        page.push_str("<h2>Further violations</h2><ul>");
        violations[1..].iter().try_for_each(|violation| write!(page, "<li>{}", escaped(&violation.to_string())))?;
        page.push_str("</ul>");
    }
    page.push_str("<h2>What happened</h2><table><tr><th>Seconds<th>Server<th>What");
    for happening in &report.happenings {
        let (at, server, kind) = (happening.from.as_secs_f64(), happening.server, happening.kind);
        write!(page, "<tr class={kind:?}><td>{at:.2}<td>hs{server}<td><code>{}</code>", escaped(&happening.label))?;
    }
    writeln!(page, "</table><h2>Plan</h2><pre>{}</pre></html>", escaped(&plan.to_string()))
}

fn divergence(page: &mut String, report: &Report, first: &Violation) -> fmt::Result {
    write!(page, "<section class=first><h2>First point of divergence</h2><p>{}</p>", escaped(&first.message))?;
    if let Some(breach) = &first.breach {
        page.push_str("<table>");
        for (heading, text) in ["Rule", "Expected", "Seen"].iter().zip(breach) {
            write!(page, "<tr><th>{heading}<td><code>{}</code>", escaped(text))?;
        }
        page.push_str("</table>");
    }
    if let Some(difference) = &first.difference {
        let [left, right] = difference.holders.each_ref().map(|holder| escaped(holder));
        write!(page, "<table><tr><th>State slot<th>{left}<th>{right}")?;
        for (slot, sides) in &difference.slots {
            write!(page, "<tr><td><code>{}</code>", escaped(slot))?;
            for side in sides {
                let find = |id| report.histories.iter().find_map(|history: &History| history.event(id));
                match side.as_deref().map(|id| (id, find(id))) {
                    None => page.push_str("<td class=dim>empty"),
                    Some((id, None)) => write!(page, "<td><code>{}</code>", escaped(id))?,
                    Some((id, Some(event))) => write!(
                        page,
                        "<td><code>{}</code><br><span class=dim>by {}, <a href=\"#{id}\">{id}</a></span>",
                        escaped(&event.pdu["content"].to_string()),
                        escaped(field(event, "sender")),
                        id = escaped(id),
                    )?,
                }
            }
        }
        page.push_str("</table>");
    }
    page.push_str("</section>");
    Ok(())
}

fn field<'a>(event: &'a Event, name: &str) -> &'a str {
    event.pdu[name].as_str().unwrap_or_default()
}
