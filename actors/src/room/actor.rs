//! The way to a room's actor.

use std::sync::Arc;

use ruma::{RoomId, RoomVersionId};

use super::{
    Room,
    core::Turn,
    merge::{Attempt, Patience},
};
use crate::{Error, Homeserver, Result};

impl Homeserver {
    /// Runs `decide` as the room's next turn, and answers once its writes are durable.
    pub(crate) async fn room<T: Send + 'static>(
        &self,
        id: &RoomId,
        decide: impl FnOnce(&mut Room<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.room_or_new(id, None, decide).await
    }

    /// As [`Self::room`], for a turn that takes in events which were made elsewhere or earlier, and so may fork.
    ///
    /// If one of them needs a merge that overflows the window, the turn ends there and keeps its writes. The merge runs
    /// on another thread, and then `decide` runs again from the start, so it must be safe to repeat.
    pub(crate) async fn room_patiently<T: Send + 'static>(
        &self,
        id: &RoomId,
        decide: impl Fn(&mut Room<'_>) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let (decide, mut patience) = (Arc::new(decide), Patience::default());
        loop {
            let decide = decide.clone();
            let merge = match self.room(id, move |room| room.attempt(patience, |room| decide(room))).await? {
                Attempt::Done(value) => return Ok(value),
                Attempt::Deferred(merge) => merge,
            };
            let (read, env, id) = (self.reader(), self.env.clone(), id.to_owned());
            let answer = self.rt.tasks.blocking(move || merge.resolve(&read, &env, &id)).await;
            patience = answer.ok_or_else(|| Error::invariant("a merge panicked"))??;
        }
    }

    /// As [`Self::room`], but with a `version`, an unknown room starts empty.
    pub(crate) async fn room_or_new<T: Send + 'static>(
        &self,
        id: &RoomId,
        version: Option<RoomVersionId>,
        decide: impl FnOnce(&mut Room<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (env, clock, id) = (self.env.clone(), self.rt.clock.clone(), id.to_owned());
        let turn = self.rooms.turn(id.clone(), move |txn, cache| {
            Turn { txn, env: &env, cache, now_ms: clock.now_ms() }.run(&id, version, decide)
        });
        turn.await?.ok_or_else(|| Error::forbidden("This server is not in that room."))
    }
}
