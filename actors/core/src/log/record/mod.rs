//! What a room stores: its tables, its events, its states, and who is in it.

pub mod data;
pub mod event;
pub mod power;
pub mod roster;
pub mod standing;
pub mod state;
pub mod tables;

weft_store::catalog!(standing::TABLES, tables::TABLES);
