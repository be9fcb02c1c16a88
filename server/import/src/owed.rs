//! What Synapse had yet to send to other servers and to bridges, and what it had been sent and had yet to look at.

use std::collections::BTreeMap;

use anyhow::Result;
use ruma::{OwnedDeviceId, OwnedEventId, OwnedRoomId, OwnedServerName, OwnedUserId};
use serde_json::{Value, value::RawValue};
use weft_federation::{
    edu::{self, DeviceUpdate},
    import::park_pdu,
    link,
};
use weft_room::Room;
use weft_services::appservice::rooms::owe_imported;
use weft_store::config::services::Service;

use crate::{
    Job,
    accounts::is_local,
    rooms::{self, Core, Plan, fetch},
    run::{Run, Stage},
    source::{Db, Json, refusal},
};

const MONTH_MS: u64 = 30 * 24 * 3600 * 1000;

pub fn import(run: &mut Run<'_>, db: &mut Db, job: &Job<'_>) -> Result<()> {
    events(run, db, job)?;
    edus(run, db, job)?;
    bridges(run, db, job)?;

    let sql = "SELECT room_id, event_id, origin, event_json FROM federation_inbound_events_staging ORDER BY received_ts, 2, 3";
    type Staged = (OwnedRoomId, String, OwnedServerName, Json<Box<RawValue>>);
    run.rows(
        db,
        Stage { what: "events that wait to be checked", named_by: 2, sql },
        |run, (room, _, origin, json): Staged| {
            park_pdu(&mut run.txn, &origin, &room, &json.0, run.now_ms);
            Ok(())
        },
    )
}

/// As in Synapse's own catching up, a server gets the latest event that it is owed in each room, and fetches the rest.
fn events(run: &mut Run<'_>, db: &mut Db, job: &Job<'_>) -> Result<()> {
    let mut core = Core::new(job)?;
    let mut owe = |run: &mut Run<'_>, (room, event, server): (OwnedRoomId, OwnedEventId, Option<OwnedServerName>)| {
        let turn = core.turn(&mut run.txn, (&room, None), |room| {
            match (room.number_of(&event)?, server) {
                (Some(event), Some(server)) => link::owe_pdu(room.txn, &server, room.id, event),
                (Some(event), None) if link::has_followers(room.txn, room.id)? => {
                    link::post_event(room.txn, room.id, event, None)
                }
                _ => {}
            }
            Ok(())
        });
        turn.map(drop)
    };
    let what = "events owed to other servers";
    // One that has never taken an event is most likely long dead, so it is owed only what is new.
    let sql = &format!(
        "SELECT e.room_id, e.event_id, r.destination FROM destination_rooms r
        JOIN events e ON e.stream_ordering = r.stream_ordering LEFT JOIN destinations d ON d.destination = r.destination
        WHERE COALESCE(r.stream_ordering > d.last_successful_stream_ordering, e.received_ts > {})
        ORDER BY r.stream_ordering, r.destination",
        run.now_ms.saturating_sub(MONTH_MS)
    );
    run.rows(db, Stage { what, named_by: 3, sql }, &mut owe)?;

    // Synapse had not yet worked out who is to get these.
    let sql = format!(
        "SELECT room_id, event_id, NULL FROM events WHERE stream_ordering IN (
            SELECT MAX(stream_ordering) FROM events e
            WHERE {} AND stream_ordering > {} AND NOT outlier AND NOT EXISTS (SELECT 1 FROM rejections r WHERE r.event_id = e.event_id)
            GROUP BY room_id
        ) ORDER BY stream_ordering",
        is_local(job, "sender"),
        db.number("SELECT MIN(stream_id) FROM federation_stream_position WHERE type = 'events'", &[])?
    );
    run.rows(db, Stage { what, named_by: 2, sql: &sql }, owe)
}

fn edus(run: &mut Run<'_>, db: &mut Db, job: &Job<'_>) -> Result<()> {
    let sql = "SELECT destination, stream_id, messages_json FROM device_federation_outbox ORDER BY 2, 1, 3";
    type Message = (OwnedServerName, u64, Json<Value>);
    run.rows(db, Stage { what: "to-device messages owed to other servers", named_by: 2, sql }, |run, row: Message| {
        // One that is not canonical could never be signed, and would hold up the rest.
        ruma::canonical_json::to_canonical_value(&row.2.0).map_err(refusal)?;
        link::owe_edu(&mut run.txn, &row.0, edu::TO_DEVICE, row.2.0);
        Ok(())
    })?;

    // An introduction has the server fetch the user's whole list. It names no device that is gone, so one such goes with it.
    let what = "device updates owed to other servers";
    let sql = "SELECT destination, p.user_id, MAX(CASE WHEN d.device_id IS NULL THEN p.device_id END), MAX(stream_id)
        FROM device_lists_outbound_pokes p LEFT JOIN devices d ON d.user_id = p.user_id AND d.device_id = p.device_id
        GROUP BY destination, p.user_id ORDER BY 1, 2";
    type Poke = (OwnedServerName, OwnedUserId, Option<OwnedDeviceId>, u64);
    run.rows(db, Stage { what, named_by: 2, sql }, |run, (server, user, gone, stream_id): Poke| {
        if let Some(device_id) = gone {
            let (user_id, prev_id) = (user.clone(), Vec::new());
            let update = DeviceUpdate {
                user_id,
                device_id,
                stream_id,
                prev_id,
                deleted: true,
                device_display_name: None,
                keys: None,
            };
            link::owe_edu(&mut run.txn, &server, edu::DEVICE_LIST_UPDATE, update);
        }
        link::owe_introduction(&mut run.txn, &server, &user);
        Ok(())
    })?;

    let sql = &format!(
        "SELECT DISTINCT user_id, device_id FROM device_lists_changes_in_room c
        WHERE NOT converted_to_destinations AND {} AND EXISTS (
            SELECT 1 FROM device_lists_changes_converted_stream_position p
            WHERE c.stream_id > p.stream_id OR c.stream_id = p.stream_id AND p.room_id <> '' AND c.room_id > p.room_id
        ) ORDER BY 1, 2",
        is_local(job, "user_id")
    );
    run.rows(db, Stage { what, named_by: 2, sql }, |run, (user, device): (OwnedUserId, OwnedDeviceId)| {
        weft_accounts::e2ee::import::announce(&mut run.txn, &user, &device);
        Ok(())
    })
}

/// Owes events to bridges.
struct Bridged {
    core: Core,
    db: Db,
    plans: BTreeMap<String, Plan>,
}

impl Bridged {
    /// Unless the event `is_owed`, a service gets it only if it follows the room.
    fn owe(&mut self, run: &mut Run<'_>, services: &[&Service], id: &str, is_owed: bool) -> Result<()> {
        let room = self.db.all::<(String,)>("SELECT room_id FROM events WHERE event_id = $1", &[id])?.pop();
        let Some(plan) = room.and_then(|(room,)| self.plans.get(&room)) else { return Ok(()) };
        let event =
            fetch::one(&mut self.db, plan, id)?.filter(|event| !event.rejected).and_then(|event| event.parsed.ok());
        let Some(event) = event.filter(|event| !event.metadata.soft_failed) else { return Ok(()) };
        let owe = |room: &mut Room<'_>| {
            Ok(services.iter().try_for_each(|service| owe_imported(room, service, &event.pdu, is_owed))?)
        };
        self.core.turn(&mut run.txn, (&plan.id, Some(&plan.version)), owe).map(drop)
    }
}

fn bridges(run: &mut Run<'_>, db: &mut Db, job: &Job<'_>) -> Result<()> {
    // With no bridge, Synapse never moves its position on, and any transactions are of bridges that were removed.
    if job.settings.list("app_service_config_files").is_empty() {
        return run.skip(2);
    }
    let plans = rooms::plans(db)?.into_iter().flatten().map(|plan| (plan.id.to_string(), plan)).collect();
    let mut bridged = Bridged { core: Core::new(job)?, db: Db::open(&job.settings.database()?)?, plans };
    let (services, what) = (&job.config.services, "transactions owed to bridges");
    let sql = "SELECT as_id, txn_id, event_ids FROM application_services_txns ORDER BY 1, 2";
    run.rows(db, Stage { what, named_by: 2, sql }, |run, (id, _, Json(events)): (String, u64, Json<Vec<String>>)| {
        let service =
            services.named(&id).ok_or_else(|| refusal("Weft's config has no such bridge in `appservices`"))?;
        events.iter().try_for_each(|event| bridged.owe(run, &[&service], event, true))
    })?;

    let sql = format!(
        "SELECT event_id FROM events WHERE stream_ordering > {} ORDER BY stream_ordering",
        db.number("SELECT stream_ordering FROM appservice_stream_position", &[])?
    );
    let listening = Vec::from_iter(services.listening());
    let listening = Vec::from_iter(listening.iter().map(|service| &**service));
    run.rows(
        db,
        Stage { what: "events not yet offered to bridges", named_by: 1, sql: &sql },
        |run, (id,): (String,)| bridged.owe(run, &listening, &id, false),
    )
}
