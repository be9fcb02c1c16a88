//! Joining the policy lists that the config names, so that their rules arrive, and leaving those that it no longer does.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use ruma::{OwnedRoomId, OwnedUserId};
use serde_json::Map;
use weft_federation::bans::FOLLOWED;
use weft_room::{OwnView, Roster};
use weft_store::{
    Result,
    config::RoomAddress,
    db::Global,
    shell::{Progress, Pumps, Work},
};

use crate::{ServiceLayer, directory::alias, membership, server_notices::server_user};

const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
/// The server's user can be kicked, so even a list that it is in is looked at this often.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

struct Follower {
    name: String,
    pause: Duration,
}

impl Follower {
    async fn record(&self, hs: &ServiceLayer, room: Option<&OwnedRoomId>) -> Result<()> {
        let written = hs.db.write(|txn| {
            FOLLOWED.of(&Global).set(txn, &self.name, room);
            Ok(())
        });
        written.await
    }

    async fn follow(&self, hs: &Arc<ServiceLayer>, user: &OwnedUserId, list: RoomAddress) -> Result<()> {
        let known = FOLLOWED.of(&Global).get(&hs.reader(), &self.name)?;
        if known.as_ref().map_or(Ok(false), |room| Roster(&hs.reader()).is_joined(room, user))? {
            return Ok(());
        }
        let found = alias::locate(hs, list.name, list.via).await?;
        if known.is_none() {
            self.record(hs, Some(&found.room)).await?;
        }
        let room = known.unwrap_or(found.room);
        match membership::join(hs, user, &room, found.servers, Map::new()).await {
            // A private list is read for as long as one of this server's users is in it.
            Err(_) if OwnView::open(hs, &room)?.is_some_and(|view| view.is_resident()) => Ok(()),
            outcome => outcome.inspect(|()| tracing::info!(list = self.name, "joined a policy list")),
        }
    }

    async fn abandon(&self, hs: &Arc<ServiceLayer>, user: &OwnedUserId) -> Result<()> {
        let rows = FOLLOWED.of(&Global).all(&hs.reader())?;
        let Some((_, room)) = rows.iter().find(|(name, _)| *name == self.name) else { return Ok(()) };
        let is_shared = rows.iter().filter(|(_, other)| other == room).count() > 1;
        if !is_shared && Roster(&hs.reader()).is_joined(room, user)? {
            membership::leave(hs, user, room, Map::new()).await?;
        }
        self.record(hs, None).await
    }
}

#[async_trait]
impl Work for Follower {
    type Layer = ServiceLayer;
    type Key = String;

    fn new(name: String) -> Self {
        Self { name, pause: SHORTEST_PAUSE }
    }

    async fn step(&mut self, hs: &Arc<ServiceLayer>) -> Result<Progress> {
        let (user, settings) = (server_user(hs)?, hs.config.moderation.get());
        let Some(list) = settings.policy_lists.iter().find(|list| list.name == self.name) else {
            return self.abandon(hs, &user).await.map(|()| Progress::Idle);
        };
        let Err(error) = self.follow(hs, &user, list.clone()).await else {
            return Ok(Progress::IdleFor(LONGEST_PAUSE));
        };
        hs.metrics.note(&error);
        tracing::warn!(list = self.name, %error, "can't join a policy list, so no new rule of it is known");
        let longer = (self.pause * 2).min(LONGEST_PAUSE);
        Ok(Progress::IdleFor(std::mem::replace(&mut self.pause, longer)))
    }
}

pub struct Followers(Pumps<Follower>);

impl Followers {
    pub fn new(idle: Duration) -> Self {
        Self(Pumps::new(idle))
    }

    pub fn resume(hs: &Arc<ServiceLayer>) -> Result<()> {
        let (settings, known) = (hs.config.moderation.get(), FOLLOWED.of(&Global).all(&hs.reader())?);
        let named = settings.policy_lists.iter().map(|list| list.name.to_string());
        named.chain(known.into_iter().map(|(name, _)| name)).for_each(|name| hs.followers.0.wake(hs, &name));
        Ok(())
    }
}
