//! The actix shells that every kind of actor shares.
//!
//! A [`Registry`] runs writers: actors that take one synchronous turn at a time (rooms, users). [`Workers`] run
//! actors that wait on the network, such as links. Both start on demand, stop when idle, and contain a panic.

mod flight;
mod lock;
mod queue;
mod registry;
#[cfg(test)]
mod tests;
mod workers;

use std::{any::Any, sync::Arc};

use actix::{Actor, Addr, Context, dev::channel};
use weft_runtime::Tasks;

pub use self::{
    flight::InFlight,
    lock::KeyedLock,
    queue::{Backlog, Progress, Work},
    registry::Registry,
    workers::{Pumps, Workers},
};
use crate::error::Error;

/// Starts `actor` on one of the runtime's actor threads. Its address works at once.
fn place<A: Actor<Context = Context<A>> + Send>(tasks: &Arc<dyn Tasks>, actor: A) -> Addr<A> {
    let (sender, receiver) = channel::channel(1);
    let governor = tasks.clone();
    tasks.place(Box::new(move || {
        actix::spawn(governor.govern(Box::pin(Context::with_receiver(receiver).into_future(actor))));
    }));
    Addr::new(sender)
}

pub(crate) fn panicked(payload: &(dyn Any + Send)) -> Error {
    let text = payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref::<&str>().copied());
    Error::invariant(format!("a task panicked: {}", text.unwrap_or("no message")))
}

/// Runs `work`, and says whether it ended without a panic.
pub fn contained(metrics: &crate::metrics::Metrics, work: impl FnOnce()) -> bool {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    outcome.inspect_err(|payload| metrics.note(&panicked(&**payload))).is_ok()
}
