//! Backups of room keys.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{
    Ask, Model, Subject, Who,
    pattern::{all, not, same},
    people::Open,
    probe::{BackupEdit, Scope},
    step::{INVALID, NOT_FOUND},
};

const ALGORITHM: &str = "m.megolm_backup.v1.curve25519-aes-sha2";

pub(super) struct Backup {
    version: String,
    etag: String,
    auth_data: Value,
    /// By session. A session's room is [`room_of`] it.
    keys: BTreeMap<u16, Value>,
    pub deleted: bool,
}

fn room_of(session: u16) -> String {
    format!("!r{}:hs0.test", session % 3)
}

fn covers(scope: Scope, named: u16, session: u16) -> bool {
    scope == Scope::All || session == named || scope == Scope::Room && room_of(session) == room_of(named)
}

fn path(scope: Scope, session: u16) -> String {
    match scope {
        Scope::All => "/room_keys/keys".to_owned(),
        Scope::Room => format!("/room_keys/keys/{}", room_of(session)),
        Scope::Session => format!("/room_keys/keys/{}/s{session}", room_of(session)),
    }
}

/// Those of `keys` that the scope covers, as they are sent and fetched.
fn wrapped(keys: &BTreeMap<u16, Value>, scope: Scope, named: u16) -> Value {
    let mut whole = json!({"rooms": Map::new()});
    for (session, key) in keys.iter().filter(|(session, _)| covers(scope, named, **session)) {
        whole["rooms"][room_of(*session)]["sessions"][format!("s{session}")] = key.clone();
    }
    match scope {
        Scope::All => whole,
        Scope::Room => whole["rooms"][room_of(named)].take(),
        Scope::Session => keys.get(&named).cloned().unwrap_or_default(),
    }
}

/// The spec's order: a verified key, then the earlier first index, then the fewer forwardings.
fn is_better(new: &Value, old: &Value) -> bool {
    let rank = |key: &Value| {
        (key["is_verified"] != true, key["first_message_index"].as_u64(), key["forwarded_count"].as_u64())
    };
    rank(new) < rank(old)
}

impl Model {
    fn backup_at(&self, user: Who, back: u8) -> Option<usize> {
        self[user].backups.len().checked_sub(usize::from(back) + 1)
    }

    fn latest_backup(&self, user: Who) -> Option<&Backup> {
        self[user].backups.iter().rfind(|backup| !backup.deleted)
    }

    pub(super) fn edit_backup(&mut self, user: Who, back: u8, what: BackupEdit) {
        let auth_data = json!({"public_key": format!("k{}", self.serial()), "signatures": {}});
        let algorithm = if what == BackupEdit::ChangeAlgorithm { "x.other" } else { ALGORITHM };
        let body = json!({"algorithm": algorithm, "auth_data": auth_data});
        if what == BackupEdit::Create {
            let (version, etag) = (self.name("version"), self.name("etag"));
            let unlike = self[user].backups.iter().map(|old| not(json!(old.version)));
            let new = json!({"version": all(unlike.chain([json!(version)]))});
            if self.ask("backup", self.by(user, Open::Suspended, "POST /room_keys/version").with(body).gives(new)) {
                self[user].backups.push(Backup { version, etag, auth_data, keys: BTreeMap::new(), deleted: false });
            }
        } else {
            let Some(at) = self.backup_at(user, back) else { return };
            let (backup, deletes) = (&self[user].backups[at], what == BackupEdit::Delete);
            let line = format!("{} /room_keys/version/{}", if deletes { "DELETE" } else { "PUT" }, backup.version);
            let ask = self.by(user, Open::Suspended, line).with(body).needs(algorithm == ALGORITHM, INVALID);
            if self.ask("backup", ask.needs(deletes || !backup.deleted, NOT_FOUND)) {
                let backup = &mut self[user].backups[at];
                (backup.auth_data, backup.deleted) = (auth_data, deletes);
            }
        }
        self.touch(Subject::Backup(user));
    }

    /// Has `ask` leave a backup with `keys`. Its etag changes if they do, and only then.
    fn change_keys(&mut self, user: Who, at: usize, ask: Ask, keys: BTreeMap<u16, Value>) {
        let (new, backup) = (self.name("etag"), &self[user].backups[at]);
        let (etag, pattern) = match keys == backup.keys {
            true => (backup.etag.clone(), json!(backup.etag)),
            false => (new.clone(), all([not(json!(backup.etag)), json!(new)])),
        };
        let ask = ask.query("version", &backup.version).needs(!backup.deleted, NOT_FOUND);
        if self.ask("backup_keys", ask.gives(json!({"count": keys.len(), "etag": pattern}))) {
            let backup = &mut self[user].backups[at];
            (backup.keys, backup.etag) = (keys, etag);
        }
        self.touch(Subject::Backup(user));
    }

    pub(super) fn back_up(&mut self, user: Who, back: u8, (scope, named): (Scope, u8), rank: u8, more: u8) {
        let Some(at) = self.backup_at(user, back) else { return };
        let key = json!({
            "is_verified": rank & 1 > 0, "first_message_index": rank >> 1 & 1, "forwarded_count": rank >> 2,
            "session_data": {"ciphertext": self.serial().to_string()},
        });
        let (named, backup) = (u16::from(named), &self[user].backups[at]);
        let sessions = (named..=named + u16::from(more)).filter(|session| covers(scope, named, *session));
        let sent = BTreeMap::from_iter(sessions.map(|session| (session, key.clone())));
        let mut ask =
            self.by(user, Open::Suspended, format!("PUT {}", path(scope, named))).with(wrapped(&sent, scope, named));
        if let Some(latest) = self.latest_backup(user).filter(|latest| latest.version != backup.version) {
            ask = ask.refused(403, json!({"errcode": "M_WRONG_ROOM_KEYS_VERSION", "current_version": latest.version}));
        }
        let mut keys = backup.keys.clone();
        keys.extend(sent.into_iter().filter(|(id, new)| backup.keys.get(id).is_none_or(|old| is_better(new, old))));
        self.change_keys(user, at, ask, keys);
        self.fetch_keys(user, at, scope, named);
    }

    pub(super) fn drop_keys(&mut self, user: Who, back: u8, scope: Scope, named: u8) {
        let Some(at) = self.backup_at(user, back) else { return };
        let mut keys = self[user].backups[at].keys.clone();
        keys.retain(|session, _| !covers(scope, named.into(), *session));
        self.change_keys(
            user,
            at,
            self.by(user, Open::Suspended, format!("DELETE {}", path(scope, named.into()))),
            keys,
        );
        self.fetch_keys(user, at, scope, named.into());
    }

    fn fetch_keys(&mut self, user: Who, at: usize, scope: Scope, named: u16) {
        let backup = &self[user].backups[at];
        let keys = Some(wrapped(&backup.keys, scope, named)).filter(|keys| !keys.is_null());
        let ask =
            self.by(user, Open::Suspended, format!("GET {}", path(scope, named))).query("version", &backup.version);
        let ask = ask.needs(!backup.deleted && (scope != Scope::Session || keys.is_some()), NOT_FOUND);
        let allowed = self.allowed;
        self.ask("backup_keys", ask.gives(same(&keys.unwrap_or(json!({"sessions": {}})))));
        self.allowed = allowed;
    }

    pub(super) fn look_at_backup(&mut self, user: Who) {
        let latest = self.latest_backup(user).map(|it| {
            json!({
                "version": it.version, "algorithm": ALGORITHM, "auth_data": same(&it.auth_data),
                "count": it.keys.len(), "etag": it.etag,
            })
        });
        let ask = self.by(user, Open::Suspended, "GET /room_keys/version").needs(latest.is_some(), NOT_FOUND);
        self.ask("backup", ask.gives(latest.unwrap_or_default()));
        for at in (0..self[user].backups.len()).rev().take(2) {
            self.fetch_keys(user, at, Scope::All, 0);
        }
    }
}
