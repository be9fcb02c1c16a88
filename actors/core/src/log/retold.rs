//! Changes to the part of the log that clients may have seen already.

use ruma::RoomId;
use serde::{Deserialize, Serialize};
use weft_store::db::{Notice, Seq, Table};

use super::{record::event::EventNo, turn::Room};

pub const RETOLD: Table<RoomId, Seq, Retold> = Table::new("retold");

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Retold {
    /// The event has got its content back.
    Whole(EventNo),
    /// An event was put in the past, or taken out of the log.
    History,
}

impl Room<'_> {
    pub(crate) fn retell(&mut self, news: Retold) {
        RETOLD.of(self.id).append(self.txn, &news);
        self.txn.notify(Notice::Room(self.id.to_owned()));
        self.txn.notify(Notice::HistoryChanged(self.id.to_owned()));
    }
}

weft_store::catalog!(RETOLD);
