//! Typed tables over the runtime's store, and the one committer that makes writes durable.
//!
//! A [`Reader`] sees only what is durable. A [`Txn`] also sees what its own [`Writer`] has submitted, so an actor takes
//! its next turn without waiting for the disk. Each submitted batch gets the next [`Position`].

mod cache;
pub mod catalog;
mod committer;
mod key;
mod notice;
pub(crate) mod offline;
mod sample;
mod table;
mod tracked;
mod txn;

pub(crate) use committer::position_of;
pub use committer::{Db, Durable, Reader, Writer};
pub use key::{AsKey, Global, Key, Owner, Position, Seq};
pub use notice::Notice;
pub use offline::FORMAT;
pub(crate) use table::is_key;
pub use table::{Rows, Stamped, Table, has_owners, owners, owners_after, span_of};
pub use tracked::Tracked;
pub use txn::Txn;
pub use weft_runtime::{Direction, Snapshot};
