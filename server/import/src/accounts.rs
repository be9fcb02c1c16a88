//! Accounts, their profiles, and what names them elsewhere.

use anyhow::Result;
use ruma::{OwnedUserId, UserId, serde::JsonObject};
use sha2::{Digest, Sha256};
use weft_accounts::{
    profile,
    user::{
        departures,
        identities::{self, Validation},
        import,
        own_rate::{self, OwnRate},
        registration_token,
    },
};

use crate::{
    Job, Settings,
    run::{Run, Stage},
    source::{Db, Json, refusal},
};

/// The user of some tables, which hold only the local part.
pub fn local_user(job: &Job<'_>, localpart: &str) -> Result<OwnedUserId> {
    UserId::parse(format!("@{localpart}:{}", job.config.server_name)).map_err(refusal)
}

/// A condition for a query. A bridge's own user needs no row in `users`, so that table can't say who is local.
pub fn is_local(job: &Job<'_>, column: &str) -> String {
    // A server's name has no quote and no wildcard in it.
    format!("{column} LIKE '%:{}'", job.config.server_name)
}

/// What Synapse signs its guests' tokens with.
fn macaroon_secret(settings: &Settings) -> Result<Vec<u8>> {
    for key in ["macaroon_secret_key", "registration_shared_secret"] {
        if let Some(secret) = settings.secret(key)? {
            return Ok(secret.into_bytes());
        }
    }
    let keys = settings.signing_keys()?;
    let seed = keys.iter().find_map(|line| weft_event::unbase64(line.split_whitespace().nth(2)?));
    Ok(Sha256::digest(seed.unwrap_or_default()).to_vec())
}

pub fn import(run: &mut Run<'_>, db: &mut Db, job: &Job<'_>) -> Result<()> {
    let settings = job.settings;
    run.stage(|run| {
        settings.text("password_config.pepper").iter().for_each(|pepper| import::pepper(&mut run.txn, pepper));
        if db.number("SELECT COUNT(*) FROM users WHERE is_guest = 1", &[])? > 0 {
            import::guest_secret(&mut run.txn, &macaroon_secret(settings)?);
        }
        Ok(())
    })?;
    accounts(run, db, settings)?;

    let server = job.config.server_name.as_str();
    // An account with no profile gets an empty one, since Weft's default would give it a name.
    let sql = format!(
        "SELECT name, displayname, avatar_url, CAST({} AS TEXT)
        FROM (SELECT name FROM users UNION SELECT '@' || user_id || ':{server}' FROM profiles) AS everyone
        
        LEFT JOIN profiles ON profiles.user_id = SUBSTR(name, 2, LENGTH(name) - {}) ORDER BY name",
        db.optional("profiles", "fields")?,
        server.len() + 2
    );
    type Profile = (OwnedUserId, Option<String>, Option<String>, Option<Json<JsonObject>>);
    run.rows(db, Stage { what: "profiles", named_by: 1, sql: &sql }, |run, (user, name, avatar, fields): Profile| {
        let mut all = fields.map(|Json(fields)| fields).unwrap_or_default();
        for (key, value) in [("displayname", name), ("avatar_url", avatar)] {
            all.extend(value.map(|value| (key.to_owned(), value.into())));
        }
        profile::import(&mut run.txn, &user, all);
        Ok(())
    })?;

    let sql = "SELECT user_id, medium, address, validated_at, added_at FROM user_threepids ORDER BY 1, 2, 3";
    run.rows(
        db,
        Stage { what: "addresses", named_by: 2, sql },
        |run, row: (OwnedUserId, String, String, u64, u64)| {
            let (user, medium, address, validated_at, added_at) = row;
            identities::add_address(&mut run.txn, &user, &(medium, address), &Validation { validated_at, added_at });
            Ok(())
        },
    )?;

    let sql = "SELECT user_id, auth_provider, external_id FROM user_external_ids ORDER BY 1, 2, 3";
    run.rows(db, Stage { what: "SSO links", named_by: 2, sql }, |run, (user, provider, id): (OwnedUserId, _, _)| {
        identities::add_link(&mut run.txn, &user, &(provider, id));
        Ok(())
    })?;

    let sql = "SELECT user_id, medium, address, id_server FROM user_threepid_id_server ORDER BY 1, 2, 3, 4";
    run.rows(
        db,
        Stage { what: "bindings at identity servers", named_by: 2, sql },
        |run, row: (OwnedUserId, String, String, String)| {
            let (user, medium, address, server) = row;
            let server = ruma::ServerName::parse(server).map_err(crate::source::refusal)?;
            identities::BINDINGS.of(&user).put(&mut run.txn, ((medium, address), server), &());
            Ok(())
        },
    )?;

    let sql = "SELECT token, uses_allowed, expiry_time, completed FROM registration_tokens ORDER BY token";
    run.rows(db, Stage { what: "registration tokens", named_by: 0, sql }, |run, row: (String, _, _, u64)| {
        registration_token::import(&mut run.txn, &row.0, row.1, row.2, row.3);
        if settings.flag("enable_registration") != Some(true) {
            registration_token::make_dormant(&mut run.txn, &row.0);
        }
        Ok(())
    })?;

    let sql =
        "SELECT user_id, COALESCE(messages_per_second, 0), COALESCE(burst_count, 0) FROM ratelimit_override ORDER BY 1";
    run.rows(db, Stage { what: "overrides of rate limits", named_by: 1, sql }, |run, row: (OwnedUserId, u64, u64)| {
        let [messages_per_second, burst_count] = [row.1, row.2].map(|count| count.try_into().unwrap_or(u32::MAX));
        own_rate::set(&mut run.txn, &row.0, Some(OwnRate { messages_per_second, burst_count }));
        Ok(())
    })?;

    let sql = "SELECT DISTINCT user_id FROM users_pending_deactivation ORDER BY 1";
    run.rows(db, Stage { what: "deactivations under way", named_by: 1, sql }, |run, (user,): (OwnedUserId,)| {
        departures::queue(&mut run.txn, user.as_str());
        Ok(())
    })
}

fn accounts(run: &mut Run<'_>, db: &mut Db, settings: &Settings) -> Result<()> {
    let (with_passwords, with_admins) = (settings.uses_passwords(), settings.outside_auth().is_none());
    // An account that waits for an admin's approval can't be used, which in Weft is to be locked.
    let sql = format!(
        "SELECT name, password_hash, creation_ts, admin, is_guest, appservice_id IS NOT NULL, user_type, deactivated,
            EXISTS (SELECT 1 FROM erased_users WHERE user_id = name), shadow_banned, locked OR NOT COALESCE(approved, TRUE), {}
        FROM users ORDER BY name",
        db.optional("users", "suspended")?
    );
    type Row =
        (OwnedUserId, Option<String>, Option<u64>, bool, bool, bool, Option<String>, bool, bool, bool, bool, bool);
    run.rows(db, Stage { what: "accounts", named_by: 1, sql: &sql }, |run, row: Row| {
        let (
            user,
            hash,
            created,
            admin,
            guest,
            bridged,
            user_type,
            deactivated,
            erased,
            shadow_banned,
            locked,
            suspended,
        ) = row;
        let mut new = import::new_account(hash.filter(|hash| with_passwords && !deactivated && !hash.is_empty()));
        new.created_ms = created.unwrap_or(0).saturating_mul(1000);
        (new.admin, new.guest, new.bridged, new.user_type) = (admin && with_admins, guest, bridged, user_type);
        (new.deactivated, new.erased, new.shadow_banned) = (deactivated, erased, shadow_banned);
        (new.locked, new.suspended) = (locked, suspended);
        import::account(&mut run.txn, &user, &new);
        Ok(())
    })
}
