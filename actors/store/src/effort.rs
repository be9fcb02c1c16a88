//! Keeping heavy reads off the threads that serve everyone.
//!
//! Nobody can tell in advance what a read will cost. So it is tried where it is, and its reads of the store are counted.
//! If there are too many, they start to fail, and the read is done again aside, with the caches that the first try warmed.

use std::{
    cell::{Cell, RefCell},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use weft_runtime::StoreError;

use crate::{Error, Result, StoreLayer};

/// Effort is counted in reads of cached rows. This is a read that misses the cache.
pub(crate) const STORE_READ: usize = 24;
/// Rendering or scanning this many bytes counts as one.
pub(crate) const BYTES_PER_READ: usize = 256;
/// More than one, so that a read which is only just too heavy need not wait for the heaviest to end.
pub(crate) const READS_PER_CORE: usize = 2;

thread_local! {
    /// What the try that this thread is making may still spend. At zero it has failed.
    static LEFT: Cell<Option<usize>> = const { Cell::new(None) };
    /// A count that the try has added to, and what it was before.
    static RAISED: RefCell<Option<(Arc<AtomicUsize>, usize)>> = const { RefCell::new(None) };
}

/// Puts back what was left outside, also after a panic.
struct Scope(Option<usize>);

impl Drop for Scope {
    fn drop(&mut self) {
        LEFT.set(self.0);
    }
}

pub fn spend(effort: usize) -> Result<(), StoreError> {
    LEFT.set(LEFT.get().map(|left| left.saturating_sub(effort)));
    if LEFT.get() == Some(0) { Err(StoreError("the read is too heavy for this thread".to_owned())) } else { Ok(()) }
}

/// Has `count` put back to what it is now if the try fails. A try may do this with one count.
pub(crate) fn restore_on_failure(count: &Arc<AtomicUsize>) {
    if LEFT.get().is_some() {
        RAISED.with_borrow_mut(|raised| {
            raised.get_or_insert_with(|| (count.clone(), count.load(Ordering::Relaxed)));
        });
    }
}

/// For work that a read does on everyone's behalf, and that must not stop halfway.
pub fn uncounted<T>(work: impl FnOnce() -> T) -> T {
    let _outer = Scope(LEFT.take());
    work()
}

impl StoreLayer {
    /// The result of `read`, unless it is heavy. It must leave every cache sound when a read of the store fails.
    pub fn if_light<T>(&self, read: impl FnOnce() -> T) -> Option<T> {
        let _outer = Scope(LEFT.replace(Some(self.rt.tasks.light_effort())));
        RAISED.set(None);
        let value = Some(read()).filter(|_| LEFT.get() != Some(0));
        if let Some((count, before)) = RAISED.take().filter(|_| value.is_none()) {
            count.store(before, Ordering::Relaxed);
        }
        value
    }

    /// Runs `read` for a request, so that it holds up no other. It may run twice, and must take its snapshot itself.
    pub async fn read<T>(&self, mut read: impl FnMut() -> Result<T>) -> Result<T> {
        if let Some(outcome) = self.if_light(&mut read) {
            return outcome;
        }
        self.aside(read).await
    }

    /// Runs a request's `work`, which is known to be heavy.
    pub async fn aside<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // Taking a free place must not count as a wait, or the state of the caches would decide when tasks yield.
        let _place = match self.heavy_reads.try_acquire() {
            Ok(place) => place,
            Err(_) => self.heavy_reads.acquire().await.map_err(Error::invariant)?,
        };
        let (mut work, mut outcome) = (Some(work), None);
        self.rt.tasks.step_aside(&mut || outcome = work.take().map(|work| work()));
        outcome.unwrap_or_else(|| Err(Error::invariant("a read was not run")))
    }
}
