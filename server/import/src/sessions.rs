//! Devices, and their access and refresh tokens.

use anyhow::Result;
use ruma::{OwnedDeviceId, OwnedUserId};
use weft_accounts::user::{
    Device, Seen,
    import::{self, Tokens},
};
use weft_room::NO_DEVICE;

use crate::{
    Job,
    run::{Run, Stage},
    source::Db,
};

/// A token that Synapse gave out with no device, as to an admin who acts as a user, is a session by itself.
pub fn session_of(device: Option<OwnedDeviceId>, token_id: Option<i64>) -> OwnedDeviceId {
    device.unwrap_or_else(|| format!("{NO_DEVICE}{}", token_id.unwrap_or(0)).into())
}

pub fn import(run: &mut Run<'_>, db: &mut Db, job: &Job<'_>) -> Result<()> {
    // The hidden ones only reserve the IDs of cross-signing keys.
    let sql = "SELECT user_id, device_id, display_name, last_seen, ip, user_agent FROM devices
        WHERE NOT COALESCE(hidden, FALSE) ORDER BY 1, 2";
    type Row = (OwnedUserId, OwnedDeviceId, Option<String>, Option<u64>, Option<String>, Option<String>);
    run.rows(db, Stage { what: "devices", named_by: 2, sql }, |run, (user, id, name, at_ms, ip, agent): Row| {
        import::device(&mut run.txn, &user, &id, &Device { name, seen: at_ms.map(|at_ms| Seen { at_ms, ip, agent }) });
        Ok(())
    })?;

    if job.settings.outside_auth().is_some() {
        return run.skip(2);
    }

    // A refresh token ends when it expires, and when the tokens that it was exchanged for have been used.
    let now = run.now_ms;
    let is_live = |token: &str| {
        format!(
            "(COALESCE({token}.expiry_ts, {now}) >= {now} AND COALESCE({token}.ultimate_session_expiry_ts, {now}) >= {now})"
        )
    };
    let sql = format!(
        "SELECT COALESCE(a.puppets_user_id, a.user_id), a.device_id, a.id, a.token, a.valid_until_ms,
            CASE WHEN r.next_token_id IS NULL AND {} THEN r.token END,
            CASE WHEN NOT COALESCE(a.used, FALSE) AND r.next_token_id IS NULL THEN
                (SELECT MAX(old.token) FROM refresh_tokens old WHERE old.next_token_id = r.id AND {}) END
        FROM access_tokens a LEFT JOIN refresh_tokens r ON r.id = a.refresh_token_id
        WHERE EXISTS (SELECT 1 FROM users WHERE name = COALESCE(a.puppets_user_id, a.user_id) AND deactivated = 0)
        ORDER BY a.id",
        is_live("r"),
        is_live("old")
    );
    type Token = (OwnedUserId, Option<OwnedDeviceId>, i64, String, Option<u64>, Option<String>, Option<String>);
    run.rows(db, Stage { what: "access tokens", named_by: 2, sql: &sql }, |run, row: Token| {
        let (user, device, id, access, expires_ms, refresh, replaced) = row;
        let known =
            device.map(|id| Ok::<_, weft_store::Error>(weft_accounts::user::device(&run.txn, &user, &id)?.map(|_| id)));
        let device = session_of(known.transpose()?.flatten(), Some(id));
        let replaced = replaced.map(|refresh| Tokens { access: None, expires_ms: None, refresh: Some(refresh) });
        Ok(import::tokens(
            &mut run.txn,
            (&user, &device),
            Tokens { access: Some(access), expires_ms, refresh },
            replaced,
        )?)
    })?;

    let sql = format!(
        "SELECT r.user_id, r.device_id, r.token FROM refresh_tokens r WHERE r.next_token_id IS NULL AND {}
            AND EXISTS (SELECT 1 FROM devices d WHERE d.user_id = r.user_id AND d.device_id = r.device_id)
            AND r.id NOT IN (SELECT refresh_token_id FROM access_tokens WHERE refresh_token_id IS NOT NULL) ORDER BY r.id",
        is_live("r")
    );
    type Lone = (OwnedUserId, OwnedDeviceId, Option<String>);
    run.rows(db, Stage { what: "access tokens", named_by: 2, sql: &sql }, |run, (user, device, refresh): Lone| {
        Ok(import::tokens(&mut run.txn, (&user, &device), Tokens { access: None, expires_ms: None, refresh }, None)?)
    })
}
