//! A lane per server, with its steps, partitions and crashes on the time axis.

use std::fmt::{self, Write};

use super::escaped;
use crate::{Report, Violation, report::Kind};

const WIDTH: f64 = 1160.0;
const MARGIN: f64 = 50.0;
const LANE: usize = 38;

pub(super) fn draw(page: &mut String, report: &Report, first: Option<&Violation>) -> fmt::Result {
    let starts = || report.happenings.iter().map(|happening| happening.from.as_secs_f64());
    let lasting = report.happenings.iter().filter(|happening| matches!(happening.kind, Kind::Partition | Kind::Down));
    let end = starts().chain(lasting.map(|happening| happening.until.as_secs_f64())).fold(0.0, f64::max);
    let start = starts().fold(end, f64::min);
    let pad = ((end - start) * 0.04).max(0.05);
    let (start, end) = (start - pad, end + pad);
    let x = |seconds: f64| MARGIN + (seconds - start) / (end - start) * (WIDTH - MARGIN - 20.0);
    let bottom = report.servers * LANE;
    write!(page, "<svg viewBox='0 0 {WIDTH} {}' role=img aria-label='Servers over time'>", bottom + 20)?;

    let magnitude = 10f64.powf(((end - start) / 12.0).log10().floor());
    let gap = [1.0, 2.0, 5.0, 10.0].map(|step| step * magnitude).into_iter().find(|gap| (end - start) / gap <= 12.0);
    let gap = gap.unwrap_or(magnitude * 10.0);
    for at in (0..13).map(|index| ((start / gap).ceil() + f64::from(index)) * gap).take_while(|at| *at <= end) {
        let (x, seconds) = (x(at), (at * 100.0).round() / 100.0);
        write!(
            page,
            "<path class=grid d='M{x:.1} 0V{bottom}'/><text class=tick x={x:.1} y={}>{seconds} s</text>",
            bottom + 14
        )?;
    }
    for server in 0..report.servers {
        let (y, blamed) = (server * LANE + 26, first.is_some_and(|first| first.server == Some(server)));
        let class = if blamed { "blamed" } else { "name" };
        write!(
            page,
            "<text class={class} x=4 y={}>hs{server}</text><path class=lane d='M{MARGIN} {y}H{WIDTH}'/>",
            y + 4
        )?;
    }
    let focus = first.and_then(|first| first.event.as_deref());
    let mut happenings: Vec<_> = report.happenings.iter().collect();
    happenings.sort_by_key(|happening| !matches!(happening.kind, Kind::Partition | Kind::Down));
    let mut labelled_to = vec![0.0; report.servers];
    for happening in happenings {
        let (kind, from, y) = (happening.kind, x(happening.from.as_secs_f64()), happening.server * LANE + 26);
        let title = format!("<title>{:.2} s: {}</title>", happening.from.as_secs_f64(), escaped(&happening.label));
        if matches!(kind, Kind::Partition | Kind::Down) {
            let width = (x(happening.until.as_secs_f64()) - from).max(3.0);
            write!(
                page,
                "<rect class={kind:?} x={from:.1} y={} width={width:.1} height=18 rx=3>{title}</rect>",
                y - 9
            )?;
            continue;
        }
        if focus.is_some() && happening.event.as_deref() == focus {
            write!(page, "<circle class=focus cx={from:.1} cy={y} r=9 />")?;
        }
        write!(page, "<circle class={kind:?} cx={from:.1} cy={y} r=4.5>{title}</circle>")?;
        let verb = happening.label.split('"').nth(1).unwrap_or_default();
        if from > labelled_to[happening.server] {
            labelled_to[happening.server] = from + 6.5 * verb.len() as f64 + 6.0;
            write!(page, "<text class=verb x={:.1} y={}>{}</text>", from - 4.0, y - 13, escaped(verb))?;
        }
    }
    page.push_str(
        "</svg><p class='key dim'><i class=Action></i>done <i class=Refusal></i>refused <i class=Fault></i>fault or heal \
         <i class='Partition wide'></i>cut off <i class='Down wide'></i>down <i class=focus></i>first divergence. \
         Point at one for its step.</p>",
    );
    Ok(())
}
