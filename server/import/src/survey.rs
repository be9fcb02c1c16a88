//! What can be said before an import: whether it can run, what will come, what can't, and what it will take.

use std::{os::unix::fs::MetadataExt, path::Path};

use anyhow::{Context, Result, bail, ensure};
use weft_event::Signer;
use weft_runtime::production::Importing;

use crate::{Job, Settings, rooms, signing::own_keys, source::Db};

/// The versions of Synapse's schema that are understood.
const SCHEMAS: std::ops::RangeInclusive<i64> = 84..=94;
/// These are from `./x bench --only import`, with a margin.
const ROWS_A_SECOND: u64 = 3500;
const BYTES_A_ROW: u64 = 1000;
const MEDIA_BYTES_A_SECOND: u64 = 50 << 20;

/// What is counted for the estimates, by its table.
const COUNTED: [(&str, &str); 11] = [
    ("accounts", "users"),
    ("devices", "devices WHERE NOT COALESCE(hidden, FALSE)"),
    ("access tokens", "access_tokens"),
    ("one-time keys", "e2e_one_time_keys_json"),
    ("backed-up room keys", "e2e_room_keys"),
    ("to-device messages", "device_inbox"),
    ("rooms", "rooms"),
    ("events", "events"),
    ("receipts", "receipts_linearized"),
    ("uploads", "local_media_repository WHERE url_cache IS NULL"),
    ("files of other servers", "remote_media_cache"),
];

/// What Weft has no place for: a table, a column that names each row, which rows, and why.
const UNSUPPORTED: [(&str, &str, &str, &str); 6] = [
    (
        "scheduled_tasks",
        "resource_id",
        "status IN ('scheduled', 'active') AND resource_id IS NOT NULL AND (action LIKE '%purge%' OR action LIKE '%redact%')",
        "an admin's purges, deletions of rooms and redactions that Synapse had not finished",
    ),
    ("pushers", "user_name", "kind NOT IN ('http', 'email')", "pushers of an unknown kind"),
    ("pushers", "user_name", "NOT enabled", "pushers that are switched off"),
    ("delayed_events", "user_localpart", "TRUE", "delayed events, which will not be sent"),
    ("event_expiry", "event_id", "TRUE", "timers of self-destructing messages, which will stay"),
    (
        "partial_state_rooms",
        "room_id",
        "TRUE",
        "rooms that will lack members for good, unless Synapse first runs until it has fetched them",
    ),
];

const OIDC: &str =
    "each provider needs an [oidc.ID] section, which --write-config writes, and must be told of Weft's redirect URI";

/// Settings that change who may do or see what, and that Weft does not follow.
const CAUTIONS: [(&str, &str); 13] = [
    ("session_lifetime", "a session that can be refreshed no longer ends"),
    ("modules", "Weft runs no modules, so whatever they check or add ends"),
    ("spam_checker", "Weft runs no modules, so whatever they check or add ends"),
    (
        "password_providers",
        "Weft runs no modules, so who has no password in Synapse's database needs [ldap] with adopt_accounts to sign in anew",
    ),
    ("oidc_providers", OIDC),
    ("oidc_config.enabled", OIDC),
    ("saml2_config", "Weft has only OpenID Connect, so who has no password stays signed in but can't sign in anew"),
    (
        "cas_config.enabled",
        "Weft has only OpenID Connect, so who has no password stays signed in but can't sign in anew",
    ),
    ("jwt_config.enabled", "Weft takes no JSON web tokens"),
    ("federation_domain_whitelist", "Weft follows its own federation.allow_servers, which --write-config sets"),
    (
        "retention.enabled",
        "until its own retention is on, Weft expires nothing, and shows what Synapse had only hidden",
    ),
    ("account_validity.enabled", "accounts do not expire in Weft, and expired ones work again"),
    ("refresh_token_lifetime", "refresh tokens do not expire in Weft"),
];

pub struct Survey {
    /// What shows that Synapse is running, if it is.
    pub running: Option<String>,
    pub schema: i64,
    pub counts: Vec<(&'static str, u64)>,
    pub(crate) events: u64,
    /// What can't come, as far as that is known without reading every row.
    pub losses: Vec<String>,
    /// What will work otherwise than it did.
    pub cautions: Vec<String>,
    pub seconds: u64,
    pub store_bytes: u64,
    pub media_bytes: u64,
    /// Whether the media can be linked, and so take no space.
    pub links_media: bool,
    pub free_bytes: u64,
}

fn require_known_schema(db: &mut Db) -> Result<i64> {
    ensure!(db.has("schema_version", "version")?, "that database is not Synapse's: it has no table schema_version");
    let schema = db.number("SELECT version FROM schema_version", &[])?;
    let (oldest, newest) = SCHEMAS.into_inner();
    let compatible = db.has("schema_compat_version", "compat_version")?;
    let oldest_reader =
        if compatible { db.number("SELECT compat_version FROM schema_compat_version", &[])? } else { 0 };
    if schema < oldest {
        bail!(
            "Synapse's schema is of version {schema}, and Weft knows {oldest} to {newest}. Upgrade Synapse, and start it once"
        );
    }
    let latest = schema.max(oldest_reader);
    ensure!(
        latest <= newest,
        "Synapse's schema is of version {latest}, and Weft knows {oldest} to {newest}. Use a newer Weft"
    );
    Ok(schema)
}

fn is_set(settings: &Settings, key: &str) -> bool {
    let is_empty_list = settings.get(key).as_array().is_some_and(Vec::is_empty) && key != "federation_domain_whitelist";
    !settings.get(key).is_null() && settings.flag(key) != Some(false) && !is_empty_list
}

fn cautions(job: &Job<'_>) -> Result<Vec<String>> {
    let (settings, config) = (job.settings, job.config);
    let set = CAUTIONS.iter().filter(|(key, _)| is_set(settings, key));
    let mut found = Vec::from_iter(set.map(|(key, effect)| {
        let modules = Vec::from_iter(settings.list(key).iter().filter_map(|item| item["module"].as_str()));
        format!(
            "{key}: {effect}{}",
            if modules.is_empty() { String::new() } else { format!(" ({})", modules.join(", ")) }
        )
    }));
    if !settings.uses_passwords() {
        found.push(
            "password_config: Synapse takes no stored password, so none is brought, and only a provider or LDAP signs anyone in anew".into(),
        );
    }
    let (theirs, ours) = (settings.list("app_service_config_files").len(), config.services.iter().count());
    if theirs > ours {
        found.push(format!(
            "app_service_config_files: Synapse has {theirs} bridges, and `appservices` in Weft's config {ours}"
        ));
    }
    let (id, key, _) = own_keys(settings)?.swap_remove(0);
    if let Some(signer) =
        config.signing_key.as_ref().map(|line| Signer::parse(config.server_name.clone(), line)).transpose()?
        && signer.public_key() != key
    {
        ensure!(signer.key_id() != id, "Weft's config has another signing key than Synapse's under the same ID, {id}");
        found.push("Weft's config has a signing key of its own, so Synapse's will be published as expired".into());
    }
    Ok(found)
}

/// The cautions that depend on what is stored.
fn cautions_of_rows(db: &mut Db, job: &Job<'_>) -> Result<Vec<String>> {
    let open = if db.has("local_media_repository", "authenticated")? { "NOT authenticated" } else { "TRUE" };
    let (is_closed, is_off) =
        (!job.config.media.unauthenticated, job.settings.flag("enable_registration") != Some(true));
    let mut found = Vec::new();
    for (applies, rows, what) in [
        (
            true,
            "background_updates",
            "background updates of Synapse's are unfinished; if it was just upgraded, let it run until they are",
        ),
        (
            true,
            "access_tokens WHERE puppets_user_id IS NOT NULL",
            "tokens let an admin act as a user, and end when that user logs out everywhere",
        ),
        (
            is_off,
            "registration_tokens",
            "registration tokens stay unusable, as registration is closed, until an admin changes each",
        ),
        (
            is_closed,
            &format!("local_media_repository WHERE url_cache IS NULL AND {open}"),
            "uploads could be fetched with no token, and links to them from outside Matrix will break unless media.unauthenticated is set",
        ),
    ] {
        let count = if applies { db.number(&format!("SELECT COUNT(*) FROM {rows}"), &[])? } else { 0 };
        found.extend((count > 0).then(|| format!("{count} {what}")));
    }
    Ok(found)
}

fn losses(db: &mut Db, settings: &Settings) -> Result<Vec<String>> {
    let mut found = Vec::from_iter(rooms::plans(db)?.into_iter().filter_map(Result::err));
    let outside =
        "passwords, tokens and who is an admin are kept by an outside auth service, so everyone will be signed out";
    found.extend(settings.outside_auth().map(|key| format!("{key}: {outside}")));
    for (table, name, rows, what) in UNSUPPORTED {
        if db.has(table, name)? {
            let names =
                db.all::<(String,)>(&format!("SELECT DISTINCT {name} FROM {table} WHERE {rows} ORDER BY 1"), &[])?;
            found.extend(names.into_iter().map(|(name,)| format!("{what}: {name}")));
        }
    }
    let sql = "SELECT user_id, room_id FROM local_current_membership l WHERE membership IN ('join', 'invite', 'knock')
        AND NOT EXISTS (SELECT 1 FROM rooms WHERE rooms.room_id = l.room_id) ORDER BY 1, 2";
    let strays = db.all::<(String, String)>(sql, &[])?.into_iter();
    found.extend(strays.map(|(user, room)| format!("memberships: {room} {user}: Synapse has no record of that room")));
    Ok(found)
}

/// A hard link needs one file system, and Linux usually lets only a file's owner and root make one.
fn can_link(store: &std::fs::Metadata, to: &Path) -> bool {
    [0, store.uid()].contains(&rustix::process::geteuid().as_raw())
        && to.metadata().is_ok_and(|to| to.dev() == store.dev())
}

/// Reads Synapse, which may be running, and writes nothing. It fails if no import could begin.
pub fn survey(job: &Job<'_>) -> Result<Survey> {
    let (settings, data_dir) = (job.settings, std::path::absolute(&job.config.data_dir)?);
    let (theirs, ours) = (settings.server_name()?, &job.config.server_name);
    ensure!(
        theirs == *ours,
        "Synapse's server_name is {theirs}, and Weft's is {ours}. It can never change, so they must agree"
    );
    Importing::require_free(&data_dir)?;
    let (cautions, address) = (cautions(job)?, settings.database()?);
    let running = address.signs_of_life()?;
    let db = &mut Db::open(&address)?;
    let schema = require_known_schema(db)?;
    let mut counts = Vec::new();
    for (what, table) in COUNTED {
        counts.push((what, db.number(&format!("SELECT COUNT(*) FROM {table}"), &[])?.cast_unsigned()));
    }
    let mut media_bytes = 0;
    for (_, table) in &COUNTED[COUNTED.len() - 2..] {
        media_bytes +=
            db.number(&format!("SELECT CAST(SUM(media_length) AS BIGINT) FROM {table}"), &[])?.cast_unsigned();
    }
    let folders = settings.media_folders();
    let store = folders[0].metadata();
    ensure!(
        store.is_ok() || media_bytes == 0,
        "Synapse's media store, {}, can't be read; is media_store_path right?",
        folders[0].display()
    );
    let existing = data_dir.ancestors().find(|path| path.exists()).unwrap_or(Path::new("/"));
    let disk = rustix::fs::statvfs(existing).with_context(|| existing.display().to_string())?;
    let rows: u64 = counts.iter().map(|(_, count)| count).sum();
    Ok(Survey {
        running,
        schema,
        events: counts.iter().find(|(what, _)| *what == "events").map_or(0, |(_, count)| *count),
        counts,
        losses: losses(db, settings)?,
        cautions: [cautions, cautions_of_rows(db, job)?].concat(),
        seconds: 1 + rows / ROWS_A_SECOND + media_bytes / MEDIA_BYTES_A_SECOND,
        store_bytes: rows * BYTES_A_ROW,
        media_bytes,
        links_media: !job.copy_media && store.map_or(true, |store| can_link(&store, existing)),
        free_bytes: disk.f_bavail.saturating_mul(disk.f_frsize),
    })
}
