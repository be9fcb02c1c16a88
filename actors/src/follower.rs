//! A homeserver that only reads, on a copy of its leader's store, and the errands that the leader runs for it.

use std::sync::Arc;

use weft_accounts::{
    e2ee,
    user::{self, Attempt, Callers},
};
use weft_room::{RoomLayer, Viewer};
use weft_runtime::{Op, Runtime};
use weft_services::ephemeral::presence::{self, Status};
use weft_store::{
    Result,
    cluster::{Errand, Leader, Syncing},
    config::Config,
    db::{Notice, Position},
};

use crate::{Homeserver, Hs};

impl Homeserver {
    /// Starts no committer and no worker. The store of `rt` must refuse writes, so this fails unless a leader of this
    /// format and with this signing key has started on it.
    pub async fn follow(config: Config, rt: Runtime, leader: Arc<dyn Leader>) -> Result<Hs> {
        let hs = Self::open(config, rt).await?;
        hs.db.become_copy();
        hs.leader.get_or_init(|| leader);
        hs.follow_commits();
        let this = hs.clone();
        hs.rt.tasks.spawn(async move {
            loop {
                this.rt.clock.sleep(this.idle()).await;
                this.drop_idle();
            }
        });
        Ok(hs)
    }

    /// Shows readers a batch that the store has taken from the log.
    pub fn copied(&self, batch: &[Op], notices: &[(Position, Notice)]) -> Result<()> {
        self.db.copied(batch, notices)?;
        for (_, notice) in notices {
            RoomLayer::hear(self, notice);
            if let Notice::Erased(room) = notice {
                self.forget_room(room);
            }
        }
        Ok(())
    }

    #[expect(clippy::disallowed_methods, reason = "the follower has checked the token, and is one of this cluster")]
    pub async fn run_errand(hs: &Hs, errand: Errand) -> Result<()> {
        let status = |is_online| if is_online { Status::Online } else { Status::Unavailable };
        match errand {
            Errand::Authenticate { token, ip, agent } => {
                let attempt = Attempt { callers: Callers::ALL, ip, agent: agent.as_deref() };
                user::authenticate(hs, &token, attempt).await.map(drop)
            }
            Errand::Seen(devices) => {
                devices.into_iter().for_each(|seen| user::record_seen(hs, seen));
                Ok(())
            }
            Errand::Syncing(Syncing { user, device, is_online, timeout }) => {
                presence::syncing(hs, &Viewer::new(user, device), status(is_online), timeout).await
            }
            Errand::StillSyncing(syncs) => {
                for Syncing { user, device, is_online, timeout } in syncs {
                    presence::was_syncing(hs, &Viewer::new(user, device), status(is_online), timeout).await?;
                }
                Ok(())
            }
            Errand::Acknowledge { user, device, position } => {
                e2ee::acknowledge(hs, &Viewer::new(user, device), Position(position)).await
            }
            Errand::Count { room, members } => {
                hs.count_for(&room, members);
                Ok(())
            }
        }
    }
}
