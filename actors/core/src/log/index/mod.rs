//! What a room derives from its events so that they can be found. A redaction removes an event's rows.

mod bumps;
mod kin;
mod people;
mod reindex;
mod relations;
mod words;

use weft_store::Result;

pub(crate) use self::bumps::{index_bump, is_bump};
pub use self::{
    bumps::BUMPS,
    kin::{RECURSION_DEPTH, index_kin},
    people::{PEOPLE, STEMS, check_stems, index_account, index_profile, index_stems},
    reindex::reindex_logs,
    relations::{REFERENCE, REPLACE, Relation, THREAD, THREADS},
    words::{SKETCHES, searchable},
};
use super::{
    record::event::{EventNo, Fate, StoredEvent},
    turn::Room,
};

impl Room<'_> {
    /// Indexes an event that was just saved with its place in the log, whether live or backfilled.
    pub(crate) fn index(&mut self, event: EventNo, stored: &StoredEvent) -> Result<()> {
        let Fate::Logged(pos) = stored.fate else { return Ok(()) };
        words::index_words(self.txn, self.id, pos, stored)?;
        self.index_relation(event, pos, stored)
    }

    /// Undoes [`Self::index`], for an event that is about to lose its content.
    pub(crate) fn unindex(&mut self, stored: &StoredEvent) -> Result<()> {
        self.unindex_name(stored)?;
        let Fate::Logged(pos) = stored.fate else { return Ok(()) };
        SKETCHES.of(self.id).delete(self.txn, pos);
        self.unindex_relation(pos, stored)
    }
}

weft_store::catalog!(bumps::TABLES, kin::TABLES, people::TABLES, relations::TABLES, words::TABLES);
