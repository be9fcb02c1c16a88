//! The results, as JSON, a table and a chart.

use std::{collections::BTreeMap, fmt::Write, fs, path::Path};

use anyhow::Result;
use serde::Serialize;

use crate::{launch::Server, measure::Timing};

const CPU: &str = "ms CPU";
pub const PEOPLE: &str = "people";
/// The units of which more is better.
const GAINS: [&str; 2] = ["/s", PEOPLE];

#[derive(Default, Serialize)]
pub struct Report {
    /// The first is the one that the others are compared with.
    servers: Vec<String>,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    unit: &'static str,
    /// Each server's repeats, sorted.
    samples: BTreeMap<String, Vec<f64>>,
}

impl Row {
    fn median(&self, server: &str) -> Option<f64> {
        self.samples.get(server).map(|samples| samples[samples.len() / 2])
    }
}

/// Three significant digits, or all of the whole part.
fn figure(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) as usize)
}

impl Report {
    pub fn add(&mut self, name: &str, unit: &'static str, server: &Server, value: f64) {
        if !self.servers.contains(&server.label) {
            self.servers.push(server.label.clone());
        }
        let index = self.rows.iter().position(|row| row.name == name && row.unit == unit).unwrap_or_else(|| {
            self.rows.push(Row { name: name.to_owned(), unit, samples: BTreeMap::new() });
            self.rows.len() - 1
        });
        let samples = self.rows[index].samples.entry(server.label.clone()).or_default();
        samples.push(value);
        samples.sort_by(f64::total_cmp);
    }

    pub fn add_if(&mut self, name: &str, unit: &'static str, server: &Server, value: Option<f64>) {
        value.into_iter().for_each(|value| self.add(name, unit, server, value));
    }

    pub fn add_timing(&mut self, name: &str, server: &Server, timing: &Timing) {
        self.add_if(name, CPU, server, timing.cpu_ms);
        self.add(name, "ms p50", server, timing.percentile_ms(50));
        self.add(name, "ms p99", server, timing.percentile_ms(99));
    }

    /// Each cell is the median, the range over the repeats, and how many times better the first server is.
    fn table(&self) -> Result<String> {
        let mut table =
            format!("| Measure | Unit | {} |\n|{}\n", self.servers.join(" | "), "---|".repeat(self.servers.len() + 2));
        for row in &self.rows {
            write!(table, "| {} | {} |", row.name, row.unit)?;
            for (index, server) in self.servers.iter().enumerate() {
                if let Some((median, samples)) = row.median(server).zip(row.samples.get(server)) {
                    write!(table, " {}", figure(median))?;
                    if let [least, .., most] = samples[..] {
                        write!(table, " ({}–{})", figure(least), figure(most))?;
                    }
                    if let Some(ours) = row.median(&self.servers[0]).filter(|&ours| index > 0 && ours * median > 0.0) {
                        write!(
                            table,
                            " **{}×**",
                            figure(if GAINS.contains(&row.unit) { ours / median } else { median / ours })
                        )?;
                    }
                }
                table += " |";
            }
            table += "\n";
        }
        Ok(table)
    }

    /// Server CPU per operation, as dots on a logarithmic axis from 10 µs to 100 s.
    fn chart(&self) -> Result<String> {
        const COLOURS: [&str; 3] = ["#0b7285", "#e8590c", "#862e9c"];
        let rows: Vec<&Row> = self.rows.iter().filter(|row| row.unit == CPU).collect();
        let (x, bottom) = (|ms: f64| 260.0 + (ms.log10() + 2.0) * 70.0, 50 + rows.len() * 26);
        let mut svg = format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 790 {}" font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="#fff"/><text x="250" y="24" text-anchor="end" font-weight="bold">Server CPU per operation</text>"##,
            bottom + 30
        );
        for (power, label) in (-2..).zip(["10 µs", "100 µs", "1 ms", "10 ms", "100 ms", "1 s", "10 s", "100 s"]) {
            let at = x(10_f64.powi(power));
            writeln!(
                svg,
                r##"<path d="M{at} 40V{bottom}" stroke="#ddd"/><text x="{at}" y="{}" text-anchor="middle">{label}</text>"##,
                bottom + 18
            )?;
        }
        for (line, row) in rows.iter().enumerate() {
            writeln!(svg, r#"<text x="250" y="{}" text-anchor="end">{}</text>"#, 62 + line * 26, row.name)?;
        }
        // Only the servers that were started here have a CPU figure, and they come first.
        for (index, (server, colour)) in self.servers.iter().zip(COLOURS).enumerate() {
            let dots: Vec<_> =
                rows.iter().enumerate().filter_map(|(line, row)| Some((line, row.median(server)?))).collect();
            if !dots.is_empty() {
                writeln!(svg, r#"<text x="{}" y="24" fill="{colour}">● {server}</text>"#, 280 + index * 150)?;
            }
            for (line, ms) in dots {
                writeln!(
                    svg,
                    r#"<circle cx="{:.1}" cy="{}" r="6" fill="{colour}" opacity="0.85"/>"#,
                    x(ms),
                    58 + line * 26
                )?;
            }
        }
        Ok(svg + "</svg>\n")
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("bench.json"), serde_json::to_string_pretty(self)?)?;
        fs::write(folder.join("bench.svg"), self.chart()?)?;
        fs::write(folder.join("bench.md"), self.table()?)?;
        print!("{}", self.table()?);
        Ok(())
    }
}
