//! A server's outbox, for what is owed to it alone.

use ruma::{OwnedRoomId, OwnedUserId, RoomId, ServerName, UserId};
use serde::{Deserialize, Serialize};
use serde_json::json;
use weft_room::EventNo;
use weft_store::db::{Notice, Seq, Table, Txn};

pub(super) const OUTBOX: Table<ServerName, Seq, Owed> = Table::new("outbox");

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Owed {
    Pdu(OwnedRoomId, EventNo),
    Edu(String),
    /// An EDU that says all there is to say on its topic, so that a later one makes it needless.
    Status {
        topic: String,
        json: String,
    },
    /// A PDU of a room that has been deleted since.
    Orphan(String),
    /// A user's devices as they are when it is sent, unless the server has them.
    Introduction(OwnedUserId),
    /// A user's cross-signing keys as they are when it is sent.
    SigningKeys(OwnedUserId),
}

pub fn owe_pdu(txn: &mut Txn, server: &ServerName, room: &RoomId, event: EventNo) {
    owe(txn, server, &Owed::Pdu(room.to_owned(), event));
}

pub fn owe_edu(txn: &mut Txn, server: &ServerName, kind: &str, content: impl Serialize) {
    owe(txn, server, &Owed::Edu(edu(kind, content)));
}

/// Owes an EDU that replaces the earlier ones of its `kind` about `subject`.
pub fn owe_status(txn: &mut Txn, server: &ServerName, kind: &str, subject: &str, content: impl Serialize) {
    owe(txn, server, &Owed::Status { topic: format!("{kind} {subject}"), json: edu(kind, content) });
}

pub fn owe_introduction(txn: &mut Txn, server: &ServerName, user: &UserId) {
    owe(txn, server, &Owed::Introduction(user.to_owned()));
}

/// The EDU as it is stored and sent. It goes through a `Value`, which sorts its keys as canonical JSON does.
pub(super) fn edu(edu_type: &str, content: impl Serialize) -> String {
    #[derive(Serialize)]
    struct Edu<'a, T> {
        edu_type: &'a str,
        content: T,
    }
    json!(Edu { edu_type, content }).to_string()
}

fn owe(txn: &mut Txn, server: &ServerName, owed: &Owed) {
    OUTBOX.of(server).append(txn, owed);
    txn.notify(Notice::Outbox(server.to_owned()));
}

weft_store::catalog!(OUTBOX);
