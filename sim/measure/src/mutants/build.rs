//! The copy of the tree that holds the mutants, and its build.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{
    mutant::{Mutant, hash},
    rewrite::{self, Rewrite, SWITCH},
};
use crate::{
    cargo::{self, Cargo, Diagnostic},
    files,
};

/// What the last build held.
#[derive(Default, Serialize, Deserialize)]
struct Built {
    mutants: BTreeSet<String>,
    /// Those that don't compile, each with the hash that its file had.
    dropped: BTreeMap<String, String>,
}

pub struct Build<'a> {
    folder: &'a Path,
    /// The text of each source file.
    sources: &'a BTreeMap<String, String>,
    /// Every mutant, in the order of the sample.
    order: &'a [Mutant],
    built: Built,
}

impl<'a> Build<'a> {
    pub fn open(folder: &'a Path, sources: &'a BTreeMap<String, String>, order: &'a [Mutant]) -> Self {
        let stored = fs::read(folder.join("built.json")).ok();
        let mut built: Built = stored.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        built.dropped.retain(|id, old| order.iter().any(|it| it.id == *id && hash(&sources[&it.file]) == *old));
        Self { folder, sources, order, built }
    }

    /// The first `size` mutants that are not known to break the build.
    pub fn sample(&self, size: usize) -> Vec<&'a Mutant> {
        self.order.iter().filter(|mutant| !self.built.dropped.contains_key(&mutant.id)).take(size).collect()
    }

    /// Builds a simulator with the mutants that `only` names, or else with a sample of `size`.
    pub fn run(&mut self, cargo: &Cargo, size: usize, only: &BTreeSet<String>) -> Result<PathBuf> {
        let tree = self.folder.join("tree");
        loop {
            if !only.is_empty() {
                self.built.mutants.extend(only.iter().cloned());
            } else if self.sample(size).iter().any(|mutant| !self.built.mutants.contains(&mutant.id)) {
                // With spares in the build, to drop a mutant compiles no crate again that has been compiled.
                let spared = self.sample(size.saturating_add(size / 20 + 5));
                self.built.mutants = spared.iter().map(|mutant| mutant.id.clone()).collect();
            }
            self.built.mutants.retain(|id| !self.built.dropped.contains_key(id));
            let placed = self.copy(&tree)?;
            let errors = match cargo.build(&tree, Path::new("env"), self.folder)? {
                Ok(binary) => return self.save().map(|()| binary),
                Err(errors) => errors,
            };
            let known = self.built.dropped.len();
            for mutant in errors.iter().filter_map(|error| blame(error, &placed)) {
                if self.built.dropped.insert(mutant.id.clone(), hash(&self.sources[&mutant.file])).is_none() {
                    eprintln!("does not compile: {mutant}");
                }
            }
            if self.built.dropped.len() == known {
                // If an actor crate is broken with no mutant too, those that were dropped may be sound.
                if errors.iter().flat_map(|error| &error.spans).all(|span| !span.file_name.starts_with("actors/")) {
                    self.save()?;
                }
                return Err(cargo::failure(&errors));
            }
        }
    }

    fn save(&self) -> Result<()> {
        files::write(&self.folder.join("built.json"), serde_json::to_vec(&self.built)?)
    }

    /// Brings the copy up to date, and gives the range of each mutant in its file there.
    fn copy(&self, tree: &Path) -> Result<Vec<(&'a Mutant, Range<usize>)>> {
        let mut by_file = BTreeMap::<_, Vec<_>>::new();
        for mutant in self.order.iter().filter(|mutant| self.built.mutants.contains(&mutant.id)) {
            by_file.entry(&mutant.file).or_default().push(mutant);
        }
        let roots = by_file.keys().filter_map(|file| Some(format!("{}/src/lib.rs", file.split_once("/src/")?.0)));
        let (roots, all, mut placed) = (BTreeSet::from_iter(roots), files::of_workspace()?, Vec::new());
        prune(tree, tree, &all)?;
        for file in &all {
            let Some(source) = self.sources.get(file) else {
                files::write(&tree.join(file), fs::read(file).with_context(|| format!("can't read {file}"))?)?;
                continue;
            };
            let mutants = by_file.remove(file).unwrap_or_default();
            let (text, ranges) = rewrite::apply(source, &mutants);
            files::write(&tree.join(file), text + if roots.contains(file) { SWITCH } else { "" })?;
            placed.extend(mutants.into_iter().zip(ranges));
        }
        Ok(placed)
    }
}

/// Removes the files of the copy that the workspace no longer has.
fn prune(tree: &Path, folder: &Path, kept: &BTreeSet<String>) -> Result<()> {
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let path = entry?.path();
        if path.is_dir() {
            prune(tree, &path, kept)?;
        } else if !kept.contains(&*path.strip_prefix(tree)?.to_string_lossy()) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

/// The smallest mutant that the error points into, or else the nearest one in a function that it points into.
fn blame<'a>(error: &Diagnostic, placed: &[(&'a Mutant, Range<usize>)]) -> Option<&'a Mutant> {
    // A value is used after its move only if some path now goes on where it did not.
    let goes_on = |mutant: &Mutant| {
        mutant.rewrite == Rewrite::Mismatch
            || ["return", "break", "continue"].iter().any(|jump| mutant.text.starts_with(jump))
    };
    let moved = error.code.as_ref().is_some_and(|it| it.code == "E0382");
    let mut suspects = Vec::new();
    for span in error.spans.iter().chain(error.children.iter().flat_map(|child| &child.spans)) {
        for (mutant, range) in placed {
            if mutant.file == span.file_name && mutant.function_lines.contains(&span.line_start) {
                let inside = range.start <= span.byte_start && span.byte_end <= range.end;
                let distance = if inside { range.len() } else { range.start.abs_diff(span.byte_start) };
                suspects.push(((moved && !goes_on(mutant), !inside, !span.is_primary, distance), *mutant));
            }
        }
    }
    suspects.into_iter().min_by_key(|(rank, _)| *rank).map(|(_, mutant)| mutant)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::mutants::sites;

    #[test]
    fn an_error_is_blamed_on_its_mutant_and_one_of_the_tree_on_none() {
        let source = "pub fn f(a: String, b: bool, c: &mut Vec<String>) -> Result<u8, String> {
                if b { c.push(a); return Ok(1); }
                c.push(a);
                Ok(0)
            }
            pub fn g() -> u8 { true }";
        let mutants = sites::find("lib.rs", source, &BTreeSet::new()).unwrap();
        let (text, ranges) = rewrite::apply(source, &Vec::from_iter(&mutants));
        let (placed, folder) = (Vec::from_iter(mutants.iter().zip(ranges)), tempfile::tempdir().unwrap());
        files::write(&folder.path().join("lib.rs"), text + SWITCH).unwrap();
        let arguments = ["--edition=2024", "--crate-type=lib", "--emit=metadata", "--error-format=json", "lib.rs"];
        let output = Command::new("rustc").args(arguments).current_dir(&folder).output().unwrap();
        let messages = serde_json::Deserializer::from_slice(&output.stderr).into_iter::<Diagnostic>();
        let errors = messages.map(Result::unwrap).filter(|it| it.level == "error" && !it.spans.is_empty());
        let blamed = BTreeSet::from_iter(errors.map(|error| blame(&error, &placed).map(|it| it.text.as_str())));
        assert_eq!(blamed, BTreeSet::from([None, Some("return Ok(1)")]));
    }
}
