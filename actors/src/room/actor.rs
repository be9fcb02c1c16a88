//! The way to a room's actor.

use ruma::{RoomId, RoomVersionId};

use super::{Room, core::Turn};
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
