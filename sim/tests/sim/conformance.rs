//! The conformance commitments, and the catalog of tables that they rest on.

#![expect(clippy::disallowed_methods, reason = "these read the checkout")]

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use weft_actors::catalog;

const ROOT: &str = "..";

fn conformance(file: &Path, more: &[&str]) -> (i32, Value) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weft-sim"));
    let output = command.args(["conformance", "-o", "json", "--file"]).arg(file).args(more).output().unwrap();
    (output.status.code().unwrap(), serde_json::from_slice(&output.stdout).unwrap())
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

#[test]
fn nothing_has_drifted_from_the_commitments() {
    let (code, summary) = conformance(&Path::new(ROOT).join("fixtures/conformance.toml"), &[]);
    assert!(code == 0, "{summary:#}\nIf that is meant, run `./x conformance-update`.");
}

#[test]
fn every_table_is_in_the_catalog_under_a_name_of_its_own() {
    let (tables, mut declared) = (catalog::tables(), 0);
    for path in ["actors", "server/src"].iter().flat_map(|folder| sources(&Path::new(ROOT).join(folder))) {
        if path.extension().is_none_or(|extension| extension != "rs") || path.ends_with("tests.rs") {
            continue;
        }
        let source = fs::read_to_string(&path).unwrap();
        let found = |text| source.split("#[cfg(test)]\nmod tests {").next().unwrap().matches(text).count();
        // `Flows::new` makes a table of the name that it is given.
        let count = found("Table::new(") + found("Flows::new(") - found("Table::new(name)");
        let listed =
            Vec::from_iter(tables.iter().filter(|table| path.ends_with(table.file)).map(|table| table.title()));
        assert!(count == listed.len(), "{path:?} has {count} tables, but its `catalog!(..)` lists {listed:?}");
        declared += count;
    }
    assert_eq!(declared, tables.len());
    let mut titles = BTreeSet::new();
    for table in tables {
        assert!(titles.insert(table.title()), "two tables are called {}, so their rows mix", table.title());
    }
}

#[test]
fn a_row_that_is_cut_padded_or_in_no_table_is_refused() {
    let table = catalog::tables().iter().find(|table| table.title() == "room.head").unwrap();
    let (key, value) = table.sample(0).unwrap();
    assert_eq!(catalog::table_of(&key, &value).unwrap().name, "head");
    let padded = |bytes: &[u8]| [bytes, &[0]].concat();
    for (key, value, fault) in [
        (key.clone(), value[..value.len() - 1].to_vec(), "is not a row of room.head"),
        (key.clone(), padded(&value), "is not a row of room.head"),
        (padded(&key), value.clone(), "is not a row of room.head"),
        (b"rowner\0unheard_of\0".to_vec(), value.clone(), "is in no table"),
    ] {
        let error = catalog::table_of(&key, &value).err().unwrap().to_string();
        assert!(error.contains(fault), "{error}");
    }
}

#[test]
fn drift_is_named_with_its_label_and_leaves_the_file_alone() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("conformance.toml");
    assert_eq!(conformance(&file, &[]).0, 2);
    assert_eq!(conformance(&file, &["--update"]).1["status"], "updated");
    let text = fs::read_to_string(&file).unwrap().replace("\"token.sync\"", "\"token.old\"");
    let text = text
        .replace("\"store.room.head\" = { cases = 64, sha256 = \"", "\"store.room.head\" = { cases = 64, sha256 = \"0");
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    fs::write(&file, &text).unwrap();
    let (code, summary) = conformance(&file, &[]);
    let drift = json!([
        {"name": "store.room.head", "how": "changed", "label": "breaking-format"},
        {"name": "token.old", "how": "gone", "label": "breaking-api"},
        {"name": "token.sync", "how": "new", "label": null},
    ]);
    assert_eq!((code, &summary["drift"], fs::read_to_string(&file).unwrap()), (1, &drift, text));
}
