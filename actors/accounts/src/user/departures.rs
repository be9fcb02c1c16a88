//! The duty to make a closed account leave its rooms, or a room's guests leave it. The services layer carries it out.

use ruma::UserId;
use weft_store::db::{Global, Notice, Seq, Table, Txn};

/// The departures that are due, by the ID of the user or the room.
pub const DUE: Table<Global, (String, Seq), ()> = Table::new("departures");
/// A user whose invites are to be withdrawn before they leave.
pub const EXPELLED: Table<UserId, (), ()> = Table::new("expelled");

pub fn queue(txn: &mut Txn, subject: &str) {
    DUE.of(&Global).within(subject).append(txn, &());
    txn.notify(Notice::Departure(subject.to_owned()));
}

/// For a user whose departure is queued in the same batch.
pub(super) fn withdraw_invites(txn: &mut Txn, user: &UserId) {
    EXPELLED.of(user).put(txn, (), &());
}

weft_store::catalog!(DUE, EXPELLED);
