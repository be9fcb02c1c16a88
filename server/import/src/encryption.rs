//! Device and cross-signing keys, key backups, waiting to-device messages, and whose keys changed when.

use anyhow::Result;
use ruma::{
    OwnedDeviceId, OwnedOneTimeKeyId, OwnedRoomId, OwnedUserId,
    serde::{JsonObject, Raw},
};
use serde_json::{json, value::RawValue};
use weft_accounts::{
    e2ee::{backup, import},
    user::dehydrated,
};
use weft_store::db::{Position, Seq};

use crate::{
    Job,
    accounts::is_local,
    run::{Run, Stage},
    source::{Db, Json, refusal},
};

type Key = Json<Box<RawValue>>;

/// Synapse deletes some rows of a device only a while after the device.
const OF_A_DEVICE: &str = "EXISTS (SELECT 1 FROM devices d WHERE d.user_id = k.user_id AND d.device_id = k.device_id AND NOT COALESCE(hidden, FALSE))";

pub fn import(run: &mut Run<'_>, db: &mut Db, job: &Job<'_>) -> Result<()> {
    keys(run, db, job)?;
    backups(run, db)?;
    copies(run, db, job)?;
    changes(run, db, job)?;

    let sql = "SELECT user_id, device_id, device_data FROM dehydrated_devices ORDER BY 1";
    type Dehydrated = (OwnedUserId, OwnedDeviceId, Json<JsonObject>);
    run.rows(db, Stage { what: "dehydrated devices", named_by: 2, sql }, |run, (user, id, Json(data)): Dehydrated| {
        Ok(dehydrated::mark(&mut run.txn, &user, &id, data)?)
    })?;

    // Synapse keeps what it has sent to a bridge. One that has no position was never sent such messages, and syncs for them.
    let told =
        db.all::<(String, Option<u64>)>("SELECT as_id, to_device_stream_id FROM application_services_state", &[])?;
    let services = &job.config.services;
    let told = Vec::from_iter(told.into_iter().filter_map(|(id, stream)| services.named(&id).zip(stream)));
    let sql = format!(
        "SELECT user_id, device_id, stream_id, message_json FROM device_inbox k WHERE {OF_A_DEVICE} ORDER BY 3, 1, 2, 4"
    );
    type Row = (OwnedUserId, OwnedDeviceId, u64, String);
    run.rows(
        db,
        Stage { what: "to-device messages", named_by: 3, sql: &sql },
        |run, (user, device, stream, json): Row| {
            let at = Seq { position: Position(stream), index: (run.cursor.done % u64::from(u32::MAX)) as u32 };
            let services =
                told.iter().any(|(service, told)| stream > *told && service.has_user(&user)).then_some(services);
            Ok(import::message(&mut run.txn, (&user, &device), at, &json, services)?)
        },
    )
}

fn keys(run: &mut Run<'_>, db: &mut Db, job: &Job<'_>) -> Result<()> {
    let sql =
        format!("SELECT user_id, device_id, key_json FROM e2e_device_keys_json k WHERE {OF_A_DEVICE} ORDER BY 1, 2");
    run.rows(
        db,
        Stage { what: "device keys", named_by: 2, sql: &sql },
        |run, row: (OwnedUserId, OwnedDeviceId, Key)| Ok(import::device_keys(&mut run.txn, &row.0, &row.1, &row.2.0)?),
    )?;

    for (what, table, used, order) in [
        ("one-time keys", "e2e_one_time_keys_json", "NULL", "ts_added_ms,"),
        ("fallback keys", "e2e_fallback_keys_json", "used", ""),
    ] {
        let sql = format!(
            "SELECT user_id, device_id, algorithm || ':' || key_id, key_json, {used} FROM {table} k WHERE {OF_A_DEVICE}
            ORDER BY 1, 2, {order} 3"
        );
        type Row = (OwnedUserId, OwnedDeviceId, String, Key, Option<bool>);
        run.rows(db, Stage { what, named_by: 3, sql: &sql }, |run, (user, device, id, Json(key), used): Row| {
            let id = OwnedOneTimeKeyId::try_from(id).map_err(refusal)?;
            Ok(import::one_time_key(&mut run.txn, (&user, &device), (&id, &Raw::from_json(key)), used)?)
        })?;
    }

    let local = is_local(job, "user_id");
    let sql =
        &format!("SELECT user_id, keytype, keydata FROM e2e_cross_signing_keys WHERE {local} ORDER BY 1, 2, stream_id");
    run.rows(db, Stage { what: "cross-signing keys", named_by: 2, sql }, |run, row: (OwnedUserId, String, Key)| {
        Ok(import::signing_key(&mut run.txn, &row.0, &row.1, &row.2.0)?)
    })?;

    let sql = &format!(
        "SELECT user_id, target_user_id, target_device_id, key_id, signature,
            (SELECT keydata FROM e2e_cross_signing_keys k WHERE k.user_id = s.target_user_id AND keytype = 'master'
                ORDER BY stream_id DESC LIMIT 1)
        FROM e2e_cross_signing_signatures s WHERE {local} ORDER BY 1, 2, 3, 4, 5"
    );
    type Signature = (OwnedUserId, OwnedUserId, String, String, String, Option<Key>);
    run.rows(db, Stage { what: "signatures on keys", named_by: 3, sql }, |run, row: Signature| {
        let (user, other, target, key_id, signature, master) = row;
        if user == other {
            return Ok(import::own_signature(&mut run.txn, &user, &target, (&key_id, &signature))?);
        }
        let Json(master) = master.ok_or_else(|| refusal("Synapse no longer has the key that was signed"))?;
        Ok(import::vouching(&mut run.txn, (&user, &other), (&master, &target), (&key_id, &signature))?)
    })
}

fn backups(run: &mut Run<'_>, db: &mut Db) -> Result<()> {
    let sql = "SELECT user_id, version, etag, deleted, algorithm, auth_data FROM e2e_room_keys_versions ORDER BY 1, 2";
    type Version = (OwnedUserId, u64, Option<u64>, bool, String, Json<JsonObject>);
    run.rows(db, Stage { what: "key backups", named_by: 2, sql }, |run, row: Version| {
        let (user, number, etag, deleted, algorithm, Json(data)) = row;
        let description = (!deleted).then_some((algorithm, data));
        Ok(backup::import::version(&mut run.txn, &user, number, etag.unwrap_or(0), description)?)
    })?;

    let sql = "SELECT k.user_id, k.version, room_id, session_id, first_message_index, forwarded_count, is_verified, session_data
        FROM e2e_room_keys k JOIN e2e_room_keys_versions v ON v.user_id = k.user_id AND v.version = k.version
        WHERE v.deleted = 0 ORDER BY 1, 2, 3, 4";
    type Session = (OwnedUserId, u64, OwnedRoomId, String, Option<u64>, Option<u64>, bool, Json<serde_json::Value>);
    run.rows(db, Stage { what: "backed-up room keys", named_by: 4, sql }, |run, row: Session| {
        let (user, number, room, id, index, forwards, verified, Json(data)) = row;
        let key = json!({
            "first_message_index": index.unwrap_or(0), "forwarded_count": forwards.unwrap_or(0), "is_verified": verified,
            "session_data": data,
        });
        Ok(backup::import::key(&mut run.txn, &user, number, (&room, &id), &Raw::new(&key)?.cast_unchecked())?)
    })
}

fn copies(run: &mut Run<'_>, db: &mut Db, job: &Job<'_>) -> Result<()> {
    let [master, self_signing] = ["master", "self_signing"].map(|usage| {
        format!("(SELECT keydata FROM e2e_cross_signing_keys k WHERE k.user_id = e.user_id AND keytype = '{usage}' ORDER BY k.stream_id DESC LIMIT 1)")
    });
    let sql = format!(
        "SELECT user_id, stream_id, {master}, {self_signing},
            EXISTS (SELECT 1 FROM device_lists_remote_resync r WHERE r.user_id = e.user_id)
                OR EXISTS (SELECT 1 FROM device_lists_remote_pending p WHERE p.user_id = e.user_id)
        FROM device_lists_remote_extremeties e WHERE NOT {} ORDER BY 1",
        is_local(job, "user_id")
    );
    type List = (OwnedUserId, String, Option<Key>, Option<Key>, bool);
    run.rows(db, Stage { what: "device lists of other servers' users", named_by: 1, sql: &sql }, |run, row: List| {
        let (user, stream, master, self_signing, stale) = row;
        let [master, self_signing] = [&master, &self_signing].map(|key| key.as_ref().map(|key| &*key.0));
        // Synapse keeps whatever a server has sent. With no number, any update has the list fetched again.
        let copy = import::remote::Copy { stream: stream.parse().unwrap_or(0), stale, master, self_signing };
        Ok(import::remote::list(&mut run.txn, &user, copy, (run.boundary, run.now_ms))?)
    })?;

    let sql = "SELECT user_id, device_id, content FROM device_lists_remote_cache c
        WHERE EXISTS (SELECT 1 FROM device_lists_remote_extremeties e WHERE e.user_id = c.user_id) ORDER BY 1, 2";
    type Device = (OwnedUserId, OwnedDeviceId, String);
    run.rows(
        db,
        Stage { what: "devices of other servers' users", named_by: 2, sql },
        |run, (user, id, json): Device| Ok(import::remote::device(&mut run.txn, &user, &id, &json)?),
    )
}

fn changes(run: &mut Run<'_>, db: &mut Db, job: &Job<'_>) -> Result<()> {
    let sql = "SELECT user_id, MAX(stream_id), NULL FROM device_lists_stream GROUP BY user_id UNION ALL
        SELECT from_user_id, stream_id, user_ids FROM user_signature_stream ORDER BY 2, 1";
    type Change = (String, u64, Option<Json<Vec<String>>>);
    run.rows(db, Stage { what: "changes of keys", named_by: 1, sql }, |run, (user, stream, signed): Change| {
        let users = signed.into_iter().flat_map(|signed| signed.0).chain([user]);
        for user in users.filter_map(|user| OwnedUserId::try_from(user).ok()) {
            import::keys_changed(&mut run.txn, &user, stream);
        }
        Ok(())
    })?;

    // Synapse tells other servers the latest ID of a stream that all users and these tables share.
    let mut latest = 0;
    for table in [
        "device_lists_stream",
        "user_signature_stream",
        "device_lists_outbound_pokes",
        "device_lists_remote_pending",
        "device_lists_outbound_last_success",
        "device_lists_changes_in_room",
    ] {
        latest = latest.max(db.number(&format!("SELECT MAX(stream_id) FROM {table}"), &[])?);
    }
    let sql = &format!(
        "SELECT name FROM users UNION SELECT user_id FROM device_lists_stream WHERE {} ORDER BY 1",
        is_local(job, "user_id")
    );
    run.rows(db, Stage { what: "device lists", named_by: 1, sql }, |run, (user,): (OwnedUserId,)| {
        import::stream(&mut run.txn, &user, latest.cast_unsigned());
        Ok(())
    })
}
