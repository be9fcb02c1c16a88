//! What a room stores: its tables, its events, its states, and who is in it.

pub(crate) mod data;
pub(crate) mod event;
pub(crate) mod power;
pub(crate) mod roster;
pub(crate) mod standing;
pub(crate) mod state;
pub(crate) mod tables;

weft_store::catalog!(standing::TABLES, tables::TABLES);
