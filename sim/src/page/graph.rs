//! A room's DAG, oldest event first, drawn as a commit graph is.

use std::fmt::{self, Write};

use super::{escaped, field};
use crate::check::{Event, History};

const ROW: usize = 21;
const COLUMN: usize = 16;
/// How many events before the point of divergence are shown without unfolding.
const CONTEXT: usize = 12;

/// A column for each event. An event holds its column until its last child, so no edge runs through another event.
fn columns(events: &[Event]) -> Vec<usize> {
    let mut last_child: Vec<usize> = (0..events.len()).collect();
    for (place, event) in events.iter().enumerate() {
        event.parents.iter().for_each(|parent| last_child[*parent] = place);
    }
    let (mut held_until, mut columns) = (Vec::<usize>::new(), Vec::new());
    for (place, until) in last_child.into_iter().enumerate() {
        let column = held_until.iter().position(|held| *held <= place).unwrap_or(held_until.len());
        held_until.resize(held_until.len().max(column + 1), 0);
        held_until[column] = until;
        columns.push(column);
    }
    columns
}

pub(super) fn draw(page: &mut String, history: &History, focus: Option<&str>) -> fmt::Result {
    let (events, columns) = (&history.events, columns(&history.events));
    let focus = focus.and_then(|id| history.place(id));
    let cut = focus.unwrap_or(events.len()).saturating_sub(CONTEXT);
    let text_x = (columns.iter().max().unwrap_or(&0) + 2) * COLUMN;
    let point = |place: usize| (columns[place] * COLUMN + 12, place * ROW + ROW / 2);
    for (rows, folded) in [(0..cut, true), (cut..events.len(), false)].into_iter().filter(|(rows, _)| !rows.is_empty())
    {
        if folded {
            write!(page, "<details><summary>{cut} earlier events</summary>")?;
        }
        write!(page, "<svg viewBox='0 {} 1160 {}' role=img aria-label='Events'>", rows.start * ROW, rows.len() * ROW)?;
        if let Some(place) = focus.filter(|place| rows.contains(place)) {
            write!(page, "<rect class=row y={} width=1160 height={ROW} />", place * ROW)?;
        }
        for (place, event) in events.iter().enumerate().skip(rows.start) {
            for &parent in event.parents.iter().filter(|parent| **parent < rows.end) {
                let ((x0, y0), (x1, y1)) = (point(parent), point(place));
                let (turn, half) = (y1 - ROW, y1 - ROW / 2);
                write!(page, "<path class=edge d='M{x0} {y0}V{turn}C{x0} {half} {x1} {half} {x1} {y1}'/>")?;
            }
        }
        for place in rows {
            let (event, (x, y)) = (&events[place], point(place));
            let (id, sender, content) = (escaped(&event.id), field(event, "sender"), event.pdu["content"].to_string());
            let server = sender.split_once(":hs").and_then(|(_, rest)| rest.chars().next()).unwrap_or('x');
            let kind = format!("{} {}", field(event, "type").trim_start_matches("m.room."), field(event, "state_key"));
            let note = if history.is_rejected(&event.id) { "rejected " } else { "" };
            let clip = |text: &str, length| escaped(&text.chars().take(length).collect::<String>()).into_owned();
            write!(
                page,
                "<g id=\"{id}\"><title>{id}\n{}</title><circle class='s{}' cx={x} cy={y} r=5 /><text y={}>\
                 <tspan class=id x={text_x}>{}</tspan><tspan x={}>{}</tspan><tspan x={}>{note}{}</tspan>\
                 <tspan class=id x={}>{}</tspan></text></g>",
                escaped(&content),
                escaped(&server.to_string()),
                y + 4,
                clip(&event.id, 9),
                text_x + 85,
                clip(sender, 20),
                text_x + 240,
                clip(&kind, 34),
                text_x + 500,
                clip(&content, 80),
            )?;
        }
        page.push_str(if folded { "</svg></details>" } else { "</svg>" });
    }
    Ok(())
}
