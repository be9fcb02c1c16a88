//! How often a run reached each shape and each merge path, in each room version.

use std::{collections::BTreeMap, fmt};

use weft_oracle::generate::Shape;
use weft_store::{metrics::MergeCase, version::SUPPORTED};

use crate::replay::Replay;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    Dags,
    Events,
    /// Counts DAGs.
    Shape(Shape),
    /// Counts merges.
    Path(MergeCase),
}

#[derive(Default)]
pub struct Coverage(BTreeMap<Mark, [u64; SUPPORTED.len()]>);

impl Coverage {
    pub fn add(&mut self, replay: &Replay<'_>) {
        let dag = replay.dag;
        let version = SUPPORTED.iter().position(|version| *version == dag.author.version).unwrap();
        let shapes = Shape::ALL.map(|shape| (Mark::Shape(shape), shape.is_in(dag).into()));
        let paths = MergeCase::ALL.map(Mark::Path).into_iter().zip(replay.merges());
        for (mark, count) in paths.chain(shapes).chain([(Mark::Dags, 1), (Mark::Events, dag.events.len() as u64)]) {
            self.0.entry(mark).or_default()[version] += count;
        }
    }

    pub fn assert_complete(&self) {
        assert!(!self.0.is_empty(), "no DAG was run");
        for (mark, counts) in &self.0 {
            for (version, count) in SUPPORTED.iter().zip(counts) {
                let rules = version.rules().unwrap();
                let impossible = matches!(mark, Mark::Shape(shape) if !shape.is_possible(&rules));
                assert!(*count > 0 || impossible, "{mark:?} was never reached in room version {version}\n{self}");
            }
        }
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let versions: String = SUPPORTED.iter().map(|version| format!("{:>9}", format!("v{version}"))).collect();
        writeln!(out, "{:24}{:>10}{versions}", "", "all")?;
        for (mark, counts) in &self.0 {
            let each: String = counts.iter().map(|count| format!("{count:>9}")).collect();
            writeln!(out, "{:24}{:>10}{each}", format!("{mark:?}"), counts.iter().sum::<u64>())?;
        }
        Ok(())
    }
}
