//! Typed tables over the runtime's store, and the one committer that makes writes durable.
//!
//! A [`Reader`] sees only what is durable. A [`Txn`] also sees what its own [`Writer`] has submitted, so an actor takes
//! its next turn without waiting for the disk. Each submitted batch gets the next [`Position`].

mod cache;
pub mod catalog;
mod committer;
pub mod key;
mod notice;
pub mod offline;
mod subscription;
mod table;
mod tracked;
mod txn;

pub use self::{
    committer::{Db, Durable, Reader, Writer, noted, position_of},
    key::{AsKey, Global, Key, KeyBytes, Position, Seq},
    notice::{Job, Notice},
    subscription::{Commits, Subscription},
    table::{Rows, Stamped, Table, has_owners, is_key, owners, owners_after, span_of},
    tracked::Tracked,
    txn::Txn,
};

pub use weft_runtime::{Direction, Snapshot};
