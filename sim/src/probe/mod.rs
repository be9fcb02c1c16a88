//! Probes are played one at a time, on servers of their own that come to rest after each. Nothing races, so the model
//! in `weft-oracle` knows the one right answer to every request, and any other is a violation.

pub mod account;
pub mod room;

use std::fmt;

use serde::Serialize;

use crate::{Checker, Violation};

/// A broken `rule` of the model.
pub fn broken(rule: &str, about: impl fmt::Display, expected: impl fmt::Display, seen: impl fmt::Display) -> Violation {
    let (expected, seen) = (expected.to_string(), seen.to_string());
    let violation = Checker::Model.says(format!("{rule}: {about}: expected {expected}, and saw {seen}"));
    Violation { breach: Some([rule.to_owned(), expected, seen]), ..violation }
}

/// A step or a probe as an inline TOML table.
pub fn inline(step: &impl Serialize) -> String {
    let mut line = String::new();
    step.serialize(toml::ser::ValueSerializer::new(&mut line)).expect("a step is a table");
    line
}
