//! Finding rooms: by alias, in the public list, and through spaces.

pub mod alias;
mod hearsay;
pub mod hierarchy;
pub mod public;
pub mod summary;

weft_store::catalog!(alias::TABLES, public::TABLES);
