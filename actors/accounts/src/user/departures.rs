//! The duty to make a closed account leave its rooms, or a room's guests leave it. The services layer carries it out.

use weft_store::db::{Global, Notice, Seq, Table, Txn};

/// The departures that are due, by the ID of the user or the room.
pub const DUE: Table<Global, (String, Seq), ()> = Table::new("departures");

pub fn queue(txn: &mut Txn, subject: &str) {
    DUE.of(&Global).within(subject).append(txn, &());
    txn.notify(Notice::Departure(subject.to_owned()));
}

weft_store::catalog!(DUE);
