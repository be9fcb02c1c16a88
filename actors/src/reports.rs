//! What users report to the server's operator.

use ruma::{OwnedEventId, OwnedRoomId, OwnedUserId, UserId};
use serde::{Deserialize, Serialize};
use weft_accounts::{AccountLayer, user};
use weft_room::{OwnView, RoomView, Roster, Viewer};
use weft_store::{
    Error, Result,
    db::{Global, Position, Seq, Table},
};

use crate::admin::Admin;

pub(crate) const REPORTS: Table<Global, Seq, Report> = Table::new("reports");
/// The JSON of a reported event as it was then, so that neither a redaction nor the room's deletion takes it away.
const EVIDENCE: Table<Global, Seq, String> = Table::new("report_evidence");

/// The day of a user's last report, and how many they made on it.
const REPORTED: Table<UserId, (), (u64, u32)> = Table::new("reported");

const MAX_REASON_BYTES: usize = 8192;
const MAX_A_DAY: u32 = 200;
const DAY_MS: u64 = 24 * 3600 * 1000;

#[derive(Debug, Serialize, Deserialize)]
pub enum Subject {
    Event(OwnedRoomId, OwnedEventId),
    Room(OwnedRoomId),
    User(OwnedUserId),
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub reporter: OwnedUserId,
    pub subject: Subject,
    pub reason: String,
    pub ts: u64,
}

pub async fn report(hs: &AccountLayer, viewer: &Viewer, subject: Subject, reason: String) -> Result<()> {
    if reason.len() > MAX_REASON_BYTES {
        return Err(Error::invalid_param(format!("A reason may have {MAX_REASON_BYTES} bytes.")));
    }
    let mut evidence = None;
    let known = match &subject {
        Subject::Event(room, event) if Roster(&hs.reader()).is_joined(room, &viewer.user)? => {
            evidence = Some(RoomView::open(hs, viewer, room)?.evidence(event)?.to_string());
            true
        }
        Subject::Event(..) => false,
        Subject::Room(room) => OwnView::open(hs, room)?.is_some(),
        Subject::User(user) => !hs.is_local(user) || user::exists(&hs.reader(), user)?,
    };
    if !known {
        return Err(Error::not_found("There is no such thing to report, or you may not see it."));
    }
    tracing::warn!(reporter = %viewer.user, ?subject, ?reason, "a user made a report");
    let report = Report { reporter: viewer.user.clone(), subject, reason, ts: hs.now_ms() };
    let turn = hs.user(&viewer.user, move |txn, user| {
        let today = report.ts / DAY_MS;
        let made = REPORTED.of(user).get(txn, ())?.filter(|(day, _)| *day == today).map_or(0, |(_, made)| made);
        if made >= MAX_A_DAY {
            let refusal = Error::busy(format!("You may make {MAX_A_DAY} reports a day."));
            return Err(refusal.with("retry_after_ms", DAY_MS - report.ts % DAY_MS));
        }
        REPORTED.of(user).put(txn, (), &(today, made + 1));
        REPORTS.of(&Global).append(txn, &report);
        evidence.iter().for_each(|json| EVIDENCE.of(&Global).append(txn, json));
        Ok(())
    });
    turn.await
}

/// A report is the first row that its batch appends, and its evidence the second.
fn evidence_key(id: u64) -> Seq {
    Seq { position: Position(id), index: 1 }
}

impl Admin {
    /// Oldest first. A report is alone in its batch, so the batch's position is its ID.
    pub fn reports(&self) -> Result<Vec<(u64, Report)>> {
        let rows = REPORTS.of(&Global).all(&self.hs.reader())?;
        Ok(rows.into_iter().map(|(row, report)| (row.position.0, report)).collect())
    }

    pub fn report(&self, id: u64) -> Result<Option<Report>> {
        REPORTS.of(&Global).get(&self.hs.reader(), Seq { position: Position(id), index: 0 })
    }

    /// The reported event as it was when it was reported. Reports from a store of format 1 have no copy.
    pub fn evidence(&self, id: u64) -> Result<Option<serde_json::Value>> {
        Ok(EVIDENCE.of(&Global).get(&self.hs.reader(), evidence_key(id))?.map(|json| weft_store::json::loosely(&json)))
    }

    pub async fn delete_report(&self, id: u64) -> Result<()> {
        tracing::info!(admin = %self.user(), id, "an admin deletes a report");
        let deleted = self.hs.db.write(|txn| {
            REPORTS.of(&Global).delete(txn, Seq { position: Position(id), index: 0 });
            EVIDENCE.of(&Global).delete(txn, evidence_key(id));
            Ok(())
        });
        deleted.await
    }
}

weft_store::catalog!(REPORTS, EVIDENCE, REPORTED);
