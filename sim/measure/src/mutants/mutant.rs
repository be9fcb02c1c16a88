//! A mutant, and the order in which a seed draws them.

use std::{
    fmt,
    ops::{Range, RangeInclusive},
};

use serde::Serialize;
use sha2::{Digest, Sha256};

use super::rewrite::Rewrite;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Condition,
    Statement,
    Refusal,
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Mutant {
    /// A hash of the file, the function, the kind, the text, and how many such come before it.
    pub id: String,
    pub file: String,
    pub line: usize,
    pub function: String,
    pub kind: Kind,
    pub text: String,
    #[serde(skip)]
    pub range: Range<usize>,
    #[serde(skip)]
    pub rewrite: Rewrite,
    #[serde(skip)]
    pub function_lines: RangeInclusive<usize>,
}

impl fmt::Display for Mutant {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, file, line, function, kind, text, .. } = self;
        write!(out, "{id} {file}:{line} {function}, {kind}: {text:.160}")
    }
}

pub fn hash(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(bytes)[..5])
}

/// A sample is the start of this order. Each mutant's rank is its own, so a change elsewhere leaves it in the sample.
pub fn shuffle(mutants: &mut [Mutant], seed: u64) {
    mutants.sort_by_cached_key(|mutant| hash(format!("{seed} {}", mutant.id)));
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::mutants::sites;

    /// The numbers of the statements, in the order of `seed`.
    fn order(statements: Range<u32>, seed: u64) -> Vec<u32> {
        let body = String::from_iter(statements.map(|number| format!("a = {number};")));
        let mut mutants = sites::find("a.rs", &format!("fn f() {{ {body} }}"), &BTreeSet::new()).unwrap();
        shuffle(&mut mutants, seed);
        mutants.iter().map(|mutant| mutant.text[4..].parse().unwrap()).collect()
    }

    #[test]
    fn a_seed_decides_the_order_and_new_code_does_not_disturb_it() {
        let mut grown = order(0..150, 1);
        grown.retain(|number| *number >= 50);
        assert_eq!(order(50..150, 1), grown);
        assert_ne!(order(50..150, 2), grown);
    }

    #[test]
    fn every_place_is_drawn_about_as_often() {
        let mut counts = [0; 10];
        (0..200).flat_map(|seed| order(0..10, seed).into_iter().take(5)).for_each(|it| counts[it as usize] += 1);
        assert!(counts.iter().all(|count| (70..130).contains(count)), "{counts:?}");
    }
}
