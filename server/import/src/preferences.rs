//! What users have set for themselves: filters, account data, tags, push rules and pushers.

use anyhow::Result;
use ruma::{OwnedDeviceId, OwnedRoomId, OwnedUserId, serde::JsonObject};
use serde_json::{Value, json};
use weft_accounts::{
    account_data::{self, PUSH_RULES, TAG},
    user::import,
};
use weft_store::db::Position;
use weft_sync::push::{import_pusher, imported_rules::Rules};

use crate::{
    Job,
    accounts::local_user,
    run::{Run, Stage},
    sessions::session_of,
    source::{Cell, Db, Json, Row, refusal},
};

/// The class of a row that gives a default rule other actions.
const CHANGED_DEFAULT: i64 = -1;

pub fn import(run: &mut Run<'_>, db: &mut Db, job: &Job<'_>) -> Result<()> {
    let sql = "SELECT user_id, filter_id, filter_json FROM user_filters ORDER BY 1, 2";
    run.rows(db, Stage { what: "filters", named_by: 2, sql }, |run, (user, id, json): (String, String, String)| {
        Ok(import::filter(&mut run.txn, &local_user(job, &user)?, &id, &json)?)
    })?;

    // Synapse lets clients store rules here too, but never reads them.
    let sql = format!(
        "SELECT user_id, account_data_type, NULL, content FROM account_data WHERE account_data_type <> '{PUSH_RULES}' UNION ALL
        SELECT user_id, account_data_type, room_id, content FROM room_account_data ORDER BY 1, 2, 3"
    );
    type Data = (OwnedUserId, String, Option<OwnedRoomId>, Json<Value>);
    run.rows(db, Stage { what: "account data", named_by: 3, sql: &sql }, |run, (user, kind, room, content): Data| {
        Ok(account_data::put(&mut run.txn, &user, room.as_deref(), &kind, &content.0)?)
    })?;
    tags(run, db)?;
    push_rules(run, db)?;
    pushers(run, db)
}

/// A room whose last tag was removed has none, and a client with an old token must hear that too.
fn tags(run: &mut Run<'_>, db: &mut Db) -> Result<()> {
    let sql = "SELECT user_id, room_id, tag, content FROM room_tags UNION ALL
        SELECT user_id, room_id, NULL, NULL FROM room_tags_revisions r
        WHERE NOT EXISTS (SELECT 1 FROM room_tags t WHERE t.user_id = r.user_id AND t.room_id = r.room_id) ORDER BY 1, 2, 3";
    let stage = Stage { what: "tags", named_by: 3, sql };
    run.runs(db, &stage, 2, &mut |run, rows| {
        let (mut owner, mut tags) = (None, JsonObject::new());
        for row in rows {
            run.bring(&stage, row, &mut |_, row| {
                let (user, room, tag, info): (OwnedUserId, OwnedRoomId, Option<String>, Option<Json<Value>>) =
                    row.take()?;
                tags.extend(tag.zip(info.map(|info| info.0)));
                owner = Some((user, room));
                Ok(())
            })?;
        }
        let Some((user, room)) = owner else { return Ok(()) };
        Ok(account_data::put(&mut run.txn, &user, Some(&room), TAG, &json!({"tags": tags}))?)
    })
}

fn apply(rules: &mut Rules, row: Row) -> Result<()> {
    type Rule = (Cell, String, Option<i64>, Cell, Option<Json<Value>>, Option<Json<Value>>, bool);
    let (_, name, class, _, conditions, actions, enabled): Rule = row.take()?;
    let (kind, id) = name
        .strip_prefix("global/")
        .and_then(|name| name.split_once('/'))
        .ok_or_else(|| refusal("it is not global"))?;
    let [conditions, actions] = [conditions, actions].map(|json| json.map_or(json!([]), |json| json.0));
    match class {
        Some(CHANGED_DEFAULT) => rules.set(kind, id, "actions", actions)?,
        Some(_) => rules.add(kind, id, conditions, actions)?,
        None => match rules.set(kind, id, "enabled", enabled.into()) {
            // The switch of a rule that was deleted, or that is listed as lost already, means nothing.
            Err(_) if !id.starts_with('.') => {}
            outcome => outcome?,
        },
    }
    Ok(())
}

fn push_rules(run: &mut Run<'_>, db: &mut Db) -> Result<()> {
    let sql = "SELECT * FROM (
            SELECT user_name, rule_id, priority_class, priority, conditions, actions, 1 AS enabled FROM push_rules UNION ALL
            SELECT user_name, rule_id, NULL, NULL, NULL, NULL, enabled FROM push_rules_enable
        ) AS rules ORDER BY user_name, priority_class IS NULL, priority DESC, rule_id";
    let stage = Stage { what: "push rules and their switches", named_by: 2, sql };
    run.runs(db, &stage, 1, &mut |run, rows| {
        let Ok(user) = OwnedUserId::try_from(rows[0].name(1)) else {
            run.lose(&format!("push rules: {}: that is no user ID", rows[0].name(1)));
            return Ok(());
        };
        let mut rules = Rules::new(&user)?;
        rows.into_iter().try_for_each(|row| run.bring(&stage, row, &mut |_, row| apply(&mut rules, row)))?;
        Ok(rules.store(&mut run.txn, &user)?)
    })
}

fn pushers(run: &mut Run<'_>, db: &mut Db) -> Result<()> {
    // A pusher goes on from the first notification that it had not sent. Those that are off are listed up front.
    let sql = "SELECT user_name, app_id, pushkey, app_display_name, device_display_name, profile_tag, lang, data, ts,
            COALESCE(p.device_id, (SELECT device_id FROM access_tokens WHERE id = p.access_token)), p.access_token,
            (SELECT MIN(stream_ordering) - 1 FROM event_push_actions
                WHERE user_id = user_name AND notif = 1 AND stream_ordering > p.last_stream_ordering)
        FROM pushers p WHERE kind IN ('http', 'email') AND COALESCE(enabled, TRUE) ORDER BY id";
    type Text = Option<String>;
    type Row = (
        OwnedUserId,
        String,
        String,
        String,
        String,
        Text,
        Text,
        Json<Value>,
        u64,
        Option<OwnedDeviceId>,
        Option<i64>,
        Option<u64>,
    );
    run.rows(db, Stage { what: "pushers", named_by: 2, sql }, |run, row: Row| {
        let (user, app_id, pushkey, app, device_name, tag, lang, Json(data), set_ms, device, token, since) = row;
        let is_email = app_id == "m.email";
        let pusher = json!({
            "kind": if is_email { "email" } else { "http" }, "app_id": app_id, "pushkey": pushkey, "app_display_name": app, "device_display_name": device_name,
            "profile_tag": tag.filter(|tag| !tag.is_empty()), "lang": lang.unwrap_or_default(), "data": data,
        });
        let (pusher, since) = (serde_json::from_str(&pusher.to_string()).map_err(refusal)?, since.map_or(run.boundary, Position));
        if is_email {
            return Ok(weft_sync::push::subscribe(&mut run.txn, &user, &pusher, since)?);
        }
        Ok(import_pusher(&mut run.txn, (&user, session_of(device, token)), &pusher, (since, set_ms))?)
    })
}
