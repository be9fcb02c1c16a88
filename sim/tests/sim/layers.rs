//! The shape of the source. Cargo keeps the crates of `actors` in layers, and this keeps the modules of each so.

#![expect(clippy::disallowed_methods, reason = "the test reads the source")]

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

const ACTORS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../actors");

/// What each top-level module of a crate imports.
type Graph = BTreeMap<String, BTreeSet<String>>;

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The code of a file or a folder, without its comments.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return entries(path).iter().map(|path| code(path)).collect();
    }
    fs::read_to_string(path).unwrap().lines().map(|line| format!("{}\n", line.split("//").next().unwrap())).collect()
}

/// The first segment of each path that follows `root`, also inside a group.
fn named_after(root: &str, code: &str) -> BTreeSet<String> {
    let word =
        |text: &str| String::from_iter(text.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_'));
    let mut names = BTreeSet::new();
    for rest in code.split(root).skip(1) {
        names.insert(word(rest));
        let mut depth = 0;
        for (at, c) in rest.char_indices().take_while(|_| rest.starts_with('{')) {
            depth += i32::from(c == '{') - i32::from(c == '}');
            if depth == 0 {
                break;
            }
            names.extend((depth == 1 && matches!(c, '{' | ',')).then(|| word(&rest[at + 1..])));
        }
    }
    names
}

fn graph(source: &Path) -> Graph {
    let imports = |path: PathBuf| {
        let (name, code) = (path.file_stem().unwrap().to_str().unwrap().to_owned(), code(&path));
        let head = if path.is_dir() { self::code(&path.join("mod.rs")) } else { code.clone() };
        let mut names =
            &named_after("crate::", &code) | &named_after("super::", head.split("mod tests {").next().unwrap());
        names.remove(&name);
        (name, names)
    };
    entries(source).into_iter().map(imports).filter(|(name, _)| name != "lib" && name != "main").collect()
}

/// The modules that are on a cycle, or import one that is.
fn entangled(mut graph: Graph) -> Graph {
    while let Some((leaf, _)) = graph.iter().find(|(_, names)| names.iter().all(|name| !graph.contains_key(name))) {
        graph.remove(&leaf.clone());
    }
    graph
}

/// The source folder of each crate of `actors`.
fn layers() -> Vec<PathBuf> {
    let layers = entries(Path::new(ACTORS)).into_iter().chain([ACTORS.into()]).map(|folder| folder.join("src"));
    let layers = Vec::from_iter(layers.filter(|source| source.is_dir()));
    assert!(layers.len() >= 10, "{layers:?}");
    layers
}

#[test]
fn no_top_level_modules_of_a_layer_import_each_other() {
    for source in layers()
        .into_iter()
        .chain(["server", "runtime"].map(|name| Path::new(ACTORS).join("..").join(name).join("src")))
    {
        assert_eq!(entangled(graph(&source)), Graph::new(), "in {source:?}");
    }
}

#[test]
fn no_layer_is_over_ten_thousand_lines() {
    for source in layers() {
        assert!(code(&source).lines().count() <= 10_000, "split {source:?}");
    }
}

#[test]
fn only_the_views_reach_the_tables_of_the_room_core() {
    let manifests = layers().into_iter().map(|source| source.with_file_name("Cargo.toml"));
    let manifests = manifests.chain([Path::new(ACTORS).join("../server/Cargo.toml")]);
    let users = Vec::from_iter(manifests.filter(|path| code(path).contains("weft-core.workspace")));
    assert_eq!(users, [Path::new(ACTORS).join("room/Cargo.toml")]);
}

#[test]
fn a_cycle_through_a_group_and_a_folder_is_found() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("b")).unwrap();
    let files = [
        ("a.rs", "use crate::{c::{X, d}, b};"),
        ("b/mod.rs", ""),
        ("b/deep.rs", "crate::a::f();"),
        ("c.rs", "// crate::a"),
        ("d.rs", ""),
    ];
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    assert_eq!(Vec::from_iter(entangled(graph(folder.path())).into_keys()), ["a", "b"]);
}
