//! Which code is measured.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

/// The room, federation and commit code.
pub const CORE: &[&str] = &[
    "actors/core/src/log",
    "actors/event",
    "actors/room",
    "actors/federation",
    "actors/store/src/db",
    "actors/services/src/membership",
];

/// What only commands on a stopped store, and migrations, run.
const OFFLINE: &[&str] = &[
    "actors/accounts/src/e2ee/backup/import.rs",
    "actors/accounts/src/e2ee/import.rs",
    "actors/accounts/src/e2ee/remote/import.rs",
    "actors/accounts/src/user/import.rs",
    "actors/core/src/inspect",
    "actors/core/src/log/import",
    "actors/core/src/log/incomplete/tally.rs",
    "actors/media/src/import.rs",
    "actors/src/catalog.rs",
    "actors/src/check.rs",
    "actors/src/import.rs",
    "actors/src/migrations.rs",
    "actors/src/restore.rs",
    "actors/store/src/db/catalog.rs",
    "actors/store/src/db/offline.rs",
    "actors/sync/src/push/imported_rules.rs",
    "server/src/cli/backup.rs",
    "server/src/cli/room.rs",
    "server/src/cli/verify_proof.rs",
];

pub fn is_under(file: &str, paths: &[impl AsRef<Path>]) -> bool {
    paths.iter().any(|path| Path::new(file).starts_with(path))
}

pub fn is_offline(file: &str) -> bool {
    is_under(file, OFFLINE)
}

/// Whether `file` is Rust source of the daemon, and no test.
pub fn is_source(file: &str) -> bool {
    is_under(file, &["actors", "server/src"])
        && file.contains("/src/")
        && file.ends_with(".rs")
        && !file.split('/').any(|part| matches!(part, "tests" | "tests.rs" | "testing.rs"))
}

/// The names that offline code mentions, and that the other `sources` mention once, which is where they are defined.
pub fn offline_names(sources: &BTreeMap<String, String>) -> BTreeSet<&str> {
    let (mut offline, mut online) = (BTreeSet::new(), BTreeMap::<_, usize>::new());
    for (file, source) in sources {
        if is_offline(file) {
            offline.extend(words(source));
        } else {
            words(source).for_each(|word| *online.entry(word).or_default() += 1);
        }
    }
    offline.retain(|word| online.get(word) == Some(&1));
    offline
}

/// The words outside comments and imports.
fn words(source: &str) -> impl Iterator<Item = &str> {
    let mut importing = false;
    let code = source.lines().map(str::trim).filter(move |line| {
        let import = importing || ["use ", "pub use ", "pub(crate) use "].iter().any(|start| line.starts_with(start));
        importing = import && !line.ends_with(';');
        !import && !line.starts_with("//")
    });
    code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '_')).filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_path_exists() {
        let root = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
        assert_eq!(CORE.iter().chain(OFFLINE).find(|path| !root.join(path).exists()), None);
    }

    #[test]
    fn a_function_is_offline_if_nothing_else_calls_it() {
        let sources = [
            ("actors/src/restore.rs", "jump(); shared();"),
            ("actors/a/src/lib.rs", "pub use b::{\n jump,\n};\n// jump\nshared();"),
            ("actors/a/src/b.rs", "fn jump() {}\nfn shared() {}\nfn unused() {}"),
        ];
        let sources = BTreeMap::from(sources.map(|(file, text)| (file.to_owned(), text.to_owned())));
        assert_eq!(offline_names(&sources), BTreeSet::from(["jump"]));
    }
}
