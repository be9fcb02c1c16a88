//! Synapse's config, as Synapse reads it: several YAML files, of which a later one replaces whole top-level keys.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use ruma::OwnedServerName;
use serde_json::{Map, Value};

use crate::source::Address;

pub struct Settings {
    pub(crate) root: Value,
    /// The files that were read, in order.
    pub files: Vec<PathBuf>,
    folder: PathBuf,
}

/// The text of a file, without a byte order mark.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("can't read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// A file itself, or a folder's `.yaml` files by name.
fn files_in(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.with_context(|| format!("can't read {}", path.display()))?;
    files.retain(|file| file.is_file() && file.extension().is_some_and(|extension| extension == "yaml"));
    files.sort();
    Ok(files)
}

/// Synapse's YAML is of version 1.1, which has more words for these.
pub(crate) fn as_flag(value: &Value) -> Option<bool> {
    match value.as_str().map(str::to_lowercase).as_deref() {
        Some("yes" | "on" | "true") => Some(true),
        Some("no" | "off" | "false") => Some(false),
        _ => value.as_bool(),
    }
}

pub(crate) fn as_text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or(value.as_number().map(ToString::to_string)).filter(|text| !text.is_empty())
}

impl Settings {
    /// Reads `main`, then a `conf.d` folder beside it, and then `more` files and folders.
    pub fn load(main: &Path, more: &[PathBuf]) -> Result<Self> {
        let main = std::path::absolute(main)?;
        let folder = if main.is_dir() { main.clone() } else { main.with_file_name("") };
        let conf_d = Some(folder.join("conf.d")).filter(|conf_d| conf_d.is_dir());
        let (mut root, mut files) = (Map::new(), Vec::new());
        for path in [&main].into_iter().chain(&conf_d).chain(more) {
            files.extend(files_in(path)?);
        }
        for file in &files {
            let text = read_text(file)?;
            let hint = if text.contains('\u{a0}') { " has a no-break space, which is no space in YAML" } else { "" };
            match serde_norway::from_str(&text).with_context(|| format!("{}{hint}", file.display()))? {
                Value::Object(keys) => root.extend(keys),
                Value::Null => {}
                _ => bail!("{} holds no settings: it is no map of keys to values", file.display()),
            }
        }
        Ok(Self { root: root.into(), files, folder })
    }

    /// The value at a dotted path, or null.
    pub(crate) fn get(&self, path: &str) -> &Value {
        path.split('.').fold(&self.root, |value, key| &value[key])
    }

    pub(crate) fn text(&self, path: &str) -> Option<String> {
        as_text(self.get(path))
    }

    pub(crate) fn flag(&self, path: &str) -> Option<bool> {
        as_flag(self.get(path))
    }

    pub(crate) fn list(&self, path: &str) -> &[Value] {
        self.get(path).as_array().map_or(&[], Vec::as_slice)
    }

    /// Synapse starts a relative path at its working directory, which is usually the config's folder.
    pub(crate) fn locate(&self, path: &str) -> PathBuf {
        let beside = self.folder.join(path);
        let here = std::path::absolute(path).ok().filter(|here| !beside.exists() && here.exists());
        here.unwrap_or(beside)
    }

    /// The secret `key`, or the content of the file that `key_path` names.
    pub(crate) fn secret(&self, key: &str) -> Result<Option<String>> {
        let Some(path) = self.text(&format!("{key}_path")) else { return Ok(self.text(key)) };
        Ok(Some(read_text(&self.locate(&path)).with_context(|| format!("{key}_path"))?.trim().to_owned()))
    }

    pub fn server_name(&self) -> Result<OwnedServerName> {
        let name = self
            .text("server_name")
            .context("Synapse's config has no server_name; name its other files with --also")?;
        name.as_str().try_into().with_context(|| format!("Synapse's server_name {name:?}"))
    }

    /// The lines of the signing key's file. Synapse signs with the first.
    pub(crate) fn signing_keys(&self) -> Result<Vec<String>> {
        let path = self.text("signing_key_path").unwrap_or(format!("{}.signing.key", self.server_name()?));
        let text =
            self.text("signing_key").map_or_else(|| read_text(&self.locate(&path)).context("the signing key"), Ok)?;
        Ok(text.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect())
    }

    /// The media store, and then the folders of any storage providers that are on a disk.
    pub(crate) fn media_folders(&self) -> Vec<PathBuf> {
        let others = self.list("media_storage_providers").iter().filter_map(|it| as_text(&it["config"]["directory"]));
        let main = self.text("media_store_path").unwrap_or_else(|| "media_store".to_owned());
        let all = [main].into_iter().chain(others).chain(self.text("backup_media_store_path"));
        all.map(|folder| self.locate(&folder)).collect()
    }

    /// The setting by which an outside service has the passwords, the tokens and who is an admin. Synapse then ignores its own.
    pub(crate) fn outside_auth(&self) -> Option<&'static str> {
        let keys = ["matrix_authentication_service.enabled", "experimental_features.msc3861.enabled"];
        keys.into_iter().find(|key| self.flag(key) == Some(true))
    }

    /// Whether Synapse checks passwords against the hashes that it stores.
    pub(crate) fn uses_passwords(&self) -> bool {
        let by_reauth_only = self.text("password_config.enabled").is_some_and(|text| text == "only_for_reauth");
        !by_reauth_only
            && self.outside_auth().is_none()
            && ["enabled", "localdb_enabled"]
                .iter()
                .all(|key| self.flag(&format!("password_config.{key}")) != Some(false))
    }

    pub(crate) fn database(&self) -> Result<Address> {
        self.database_of("main")
    }

    /// Synapse can keep its `main` tables and those of `state` in separate databases.
    pub(crate) fn database_of(&self, tables: &str) -> Result<Address> {
        let mut several = self.get("databases").as_object().into_iter().flat_map(Map::values);
        let holds = |one: &&Value| one["data_stores"].as_array().is_none_or(|stores| stores.contains(&tables.into()));
        let database = several.find(holds).unwrap_or(self.get("database"));
        let args = database["args"].as_object().cloned().unwrap_or_default();
        match database["name"].as_str().unwrap_or("sqlite3") {
            "sqlite3" => {
                let path = self.text("database_path").or(args.get("database").and_then(as_text));
                Ok(Address::Sqlite(self.locate(&path.context("Synapse's config names no database")?)))
            }
            "psycopg2" | "psycopg" => {
                let mut args =
                    Vec::from_iter(args.iter().filter_map(|(key, value)| Some((key.clone(), as_text(value)?))));
                for (_, path) in args.iter_mut().filter(|(key, _)| ["passfile", "sslrootcert"].contains(&key.as_str()))
                {
                    *path = self.locate(path).to_string_lossy().into_owned();
                }
                Ok(Address::Postgres(args.into_iter().collect()))
            }
            other => Err(anyhow!("Synapse's database is of the kind {other:?}, which is neither sqlite3 nor psycopg2")),
        }
    }
}
