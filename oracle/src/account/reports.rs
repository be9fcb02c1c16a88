//! What users report, and what the first server's admin then sees.

use serde_json::{Value, json};

use super::{Model, Subject, Who, pattern::owed_if, people::Open, probe::Reported, room::room_id, step::NOT_FOUND};

pub(super) struct Report {
    listing: &'static str,
    /// Its row in that listing.
    row: Value,
    /// A reported event as it was, which outlasts a redaction and a purge.
    evidence: Option<Value>,
}

impl Model {
    pub(super) fn report(&mut self, user: Who, what: Reported, number: u8, target: Who) {
        let (reason, id) = (format!("spam {}", self.serial()), self.name("report"));
        let (room, mut row) = (&self.rooms[&number], json!({"id": id, "user_id": user.id(), "reason": reason}));
        let (listing, path, exists, evidence) = match what {
            Reported::Event => {
                let witness = if room.has(user) { user } else { target };
                let Some(at) = room.latest(witness, |event| !self.ignores(user, event.sender)) else { return };
                let (event, id) = (&room.log[at], room.log[at].id.as_deref().unwrap_or_default());
                let mut copy = event.pattern();
                copy["event_id"] = owed_if(false, id.into());
                (row["event_id"], row["sender"]) = (id.into(), event.sender.id().into());
                ("event_reports", format!("rooms/{}/report/{id}", room_id(number)), room.has(user), Some(copy))
            }
            Reported::Room if room.is_on(user.server()) => {
                row["room_id"] = room_id(number).into();
                ("room_reports", format!("rooms/{}/report", room_id(number)), true, None)
            }
            Reported::Room => return,
            Reported::User => {
                row["target_user_id"] = target.id().into();
                ("user_reports", format!("users/{}/report", target.id()), true, None)
            }
            Reported::Nobody => ("", format!("users/@nobody:hs{}.test/report", user.server()), false, None),
        };
        let ask = self.by(user, Open::Suspended, format!("POST /{path}")).with(json!({"reason": reason}));
        if self.ask("report", ask.needs(exists, NOT_FOUND)) && user.server() == 0 {
            self.reports.push(Report { listing, row, evidence });
        }
        self.touch(Subject::Reports);
    }

    /// Deletes the oldest report.
    pub(super) fn dismiss(&mut self, user: Who) {
        let Some(Report { listing, row, .. }) = self.reports.first() else { return };
        let ask = self.as_admin(user, "DELETE", format!("v1/{listing}/{}", row["id"].as_str().unwrap_or_default()));
        if self.ask("report", ask) {
            self.reports.remove(0);
        }
        self.touch(Subject::Reports);
    }

    pub(super) fn look_at_reports(&mut self) {
        for listing in ["event_reports", "room_reports", "user_reports"] {
            let rows = self.reports.iter().rev().filter(|report| report.listing == listing);
            let listed = json!({listing: Value::from_iter(rows.map(|report| report.row.clone()))});
            self.ask("report", self.as_admin(Who::Root, "GET", format!("v1/{listing}")).gives(listed));
        }
        if let Some(Report { row, evidence, .. }) = self.reports.iter().find(|report| report.evidence.is_some()) {
            let ask =
                self.as_admin(Who::Root, "GET", format!("v1/event_reports/{}", row["id"].as_str().unwrap_or_default()));
            self.ask("report", ask.gives(json!({"event_json": evidence})));
        }
    }
}
