//! Puts each mutant behind a switch. Text is only inserted, and never a line, so a panic names the line of the original.

use std::{cmp::Reverse, ops::Range};

use super::mutant::Mutant;

/// Defines `mutant::on!`, at the root of a crate.
pub const SWITCH: &str = include_str!("switch.rs.in");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rewrite {
    /// A `bool` is turned round.
    Negate,
    /// A pattern that matches is taken not to.
    Mismatch,
    /// A statement is not run.
    Skip,
    /// A check runs, and its error is ignored.
    Waive,
    /// `Err(..)` becomes `Ok(())`.
    Allow,
}

impl Rewrite {
    /// What goes before and after the expression. The switch is asked only where it makes a difference.
    fn around(self, id: &str) -> (String, String) {
        let on = format!("crate::mutant::on!(\"{id}\")");
        match self {
            Self::Negate => ("((".into(), format!(") != {on})")),
            Self::Mismatch => (String::new(), format!(" && !{on}")),
            Self::Skip => (format!("if !{on} {{ "), "; }".into()),
            Self::Waive => ("(match (".into(), format!(") {{ Err(_) if {on} => Ok(()), it => it.map(|_| ()) }})")),
            Self::Allow => (format!("(if {on} {{ Ok(()) }} else {{ "), " })".into()),
        }
    }
}

/// Gives the new text, and the range of each of the `mutants` in it.
pub fn apply(source: &str, mutants: &[&Mutant]) -> (String, Vec<Range<usize>>) {
    // At one offset, what ends comes before what starts, and the inner of two mutants stays inside.
    let mut insertions = Vec::new();
    for (index, Mutant { id, range, rewrite, .. }) in mutants.iter().enumerate() {
        let (before, after) = rewrite.around(id);
        insertions.push((range.start, true, Reverse(range.end), index, before));
        insertions.push((range.end, false, Reverse(range.start), index, after));
    }
    insertions.sort();
    let (mut text, mut ranges, mut copied) = (String::new(), vec![0..0; mutants.len()], 0);
    for (offset, starts, _, index, insertion) in insertions {
        text.push_str(&source[copied..offset]);
        if starts {
            ranges[index].start = text.len();
        }
        text.push_str(&insertion);
        (ranges[index].end, copied) = (text.len(), offset);
    }
    (text + &source[copied..], ranges)
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, process::Command};

    use super::*;
    use crate::{files, mutants::sites};

    const PROGRAM: &str = r#"
        fn check_small(n: u8) -> Result<(), char> { match n { 9 => Err('é'), _ => Ok(()) } }
        fn add(n: u8, seen: &mut Vec<u8>) -> Result<(), char> {
            check_small(n)?;
            if n == 0 { return Err('0'); }
            if let Some(last) = seen.last() && *last > n { seen.clear() }
            (n < 5).then(|| seen.push(n));
            Ok(())
        }
        fn main() {
            let mut seen = Vec::new();
            let errors = [2, 1, 3, 9, 0].map(|n| add(n, &mut seen).err().unwrap_or('-'));
            print!("{} {seen:?}", String::from_iter(errors));
        }"#;

    #[test]
    fn each_mutant_of_one_build_does_its_own_damage_and_none_is_on_by_default() {
        let mutants = sites::find("main.rs", PROGRAM, &BTreeSet::new()).unwrap();
        let (text, ranges) = apply(PROGRAM, &Vec::from_iter(&mutants));
        assert_eq!(text.lines().count(), PROGRAM.lines().count());
        assert!(mutants.iter().zip(ranges).all(|(mutant, range)| text[range].contains(&mutant.id)));

        let folder = tempfile::tempdir().unwrap();
        files::write(&folder.path().join("main.rs"), text + SWITCH).unwrap();
        files::output(Command::new("rustc").args(["--edition=2024", "main.rs"]).current_dir(&folder)).unwrap();
        let program = || Command::new(folder.path().join("main"));
        let run = |id: &str| files::output(program().env("WEFT_MUTANT", id)).unwrap();
        assert_eq!(run(""), "---é0 [1, 3]");
        let expected = [
            "Err('é'): ----0 [1, 3]",
            "check_small(n): ----0 [1, 3]",
            "n == 0: 000é- [0]",
            "return Err('0'): ---é- [0]",
            "let Some(last) = seen.last(): ---é0 [2, 1, 3]",
            "*last > n: ---é0 [3]",
            "seen.clear(): ---é0 [2, 1, 3]",
            "(n < 5): ---é0 []",
            "(n < 5).then(|| seen.push(n)): ---é0 []",
        ];
        assert_eq!(Vec::from_iter(mutants.iter().map(|it| format!("{}: {}", it.text, run(&it.id)))), expected);

        let reached = String::from_utf8(program().env("WEFT_REACH", "1").output().unwrap().stderr).unwrap();
        assert!(mutants.iter().all(|it| reached.matches(&format!("reached mutant {}\n", it.id)).count() == 1));
    }
}
