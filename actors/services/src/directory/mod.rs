//! Finding rooms: by alias, in the public list, and through spaces.

pub mod alias;
pub mod hierarchy;
pub mod public;
mod remote;
pub mod summary;

weft_store::catalog!(alias::TABLES, public::TABLES);
