//! One worker per server, which fetches the lists whose copies are in doubt, and drops those of users who have parted.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::future::try_join_all;
use ruma::{OwnedServerName, OwnedUserId, ServerName, UserId};
use weft_federation::contact;
use weft_store::{
    Backlog, Result, StoreLayer,
    db::{Notice, Table, Txn, owners},
    shell::{KeyedLock, Progress, Pumps, Work},
};

use super::{
    answers::{self, List},
    copy,
};
use crate::{AccountLayer, e2ee::device_lists::tell_rooms};

/// The users whose copies the worker must look at. Any turn may add one. Whether a copy is trusted does not depend on
/// these rows.
const DUE: Table<ServerName, OwnedUserId, ()> = Table::new("remote_keys_due");

const REVIEWS_AT_ONCE: usize = 128;
/// The worker wakes at least this often while its server is in back-off, because dropping copies needs no network.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

pub(super) fn queue(txn: &mut Txn, user: &UserId) {
    DUE.of(user.server_name()).put(txn, user, &());
    txn.notify(Notice::Resync(user.server_name().to_owned()));
}

/// As [`queue`], without waiting for the write. If the write is lost, the next query for the user queues it again.
pub(super) fn queue_in_background(hs: &Arc<StoreLayer>, users: Vec<OwnedUserId>) {
    if users.is_empty() {
        return;
    }
    let this = hs.clone();
    hs.rt.tasks.spawn(async move {
        let queued = this.db.write(|txn| {
            for user in &users {
                if DUE.of(user.server_name()).get(txn, user)?.is_none() {
                    queue(txn, user);
                }
            }
            Ok(())
        });
        queued.await.unwrap_or_else(|error| this.metrics.note(&error));
    });
}

/// Fetches and stores the list of `user`, unless another task that was fetching it has just left a current copy.
pub(super) async fn refresh(hs: &Arc<AccountLayer>, user: &UserId) -> Result<List> {
    let _fetching = hs.resyncs.fetching.lock(user.to_owned()).await;
    let asked = {
        let reader = hs.reader();
        if let Some(head) = copy::current(&reader, hs.name(), user)?.filter(|head| !head.is_old(hs.now_ms())) {
            return head.list(&reader, user);
        }
        (reader.position, hs.now_ms())
    };
    let ((list, stream), this) = (answers::list(hs, user).await?, hs.clone());
    let turn = hs.user(user, move |txn, user| {
        // Clients may have been given the earlier copy.
        if copy::followed_since(txn, this.name(), user)?.is_some() && copy::replace(txn, user, &list, stream, asked)? {
            tell_rooms(&this, txn, user)?;
        }
        Ok(list)
    });
    turn.await
}

/// Does what needs no network, and says whether the list must be fetched.
async fn review(hs: &Arc<AccountLayer>, user: &UserId) -> Result<bool> {
    let this = hs.clone();
    let turn = hs.user(user, move |txn, user| {
        if copy::followed_since(txn, this.name(), user)?.is_none() {
            copy::discard(txn, user)?;
        } else if copy::current(txn, this.name(), user)?.is_none_or(|head| head.is_old(this.now_ms())) {
            return Ok(true);
        }
        settle(txn, user).map(|()| false)
    });
    turn.await
}

fn settle(txn: &mut Txn, user: &UserId) -> Result<()> {
    DUE.of(user.server_name()).delete(txn, user);
    Ok(())
}

struct Resync {
    server: OwnedServerName,
    /// Each attempt starts one user further on, so that a list that keeps failing holds up no other.
    attempts: usize,
}

#[async_trait]
impl Work for Resync {
    type Layer = AccountLayer;
    type Key = OwnedServerName;

    fn new(server: OwnedServerName) -> Self {
        Self { server, attempts: 0 }
    }

    async fn step(&mut self, hs: &Arc<AccountLayer>) -> Result<Progress> {
        let (due, mut wanted) = (DUE.of(&self.server).all(&hs.reader())?, Vec::new());
        for users in due.chunks(REVIEWS_AT_ONCE) {
            let reviews: Vec<_> = users.iter().map(|(user, ())| review(hs, user)).collect();
            let verdicts = try_join_all(reviews).await?;
            wanted.extend(users.iter().zip(verdicts).filter(|(_, fetch)| *fetch).map(|((user, ()), _)| user.clone()));
        }
        let Some(first) = self.attempts.checked_rem(wanted.len()) else { return Ok(Progress::Idle) };
        self.attempts += 1;
        wanted.rotate_left(first);
        for user in wanted {
            match refresh(hs, &user).await {
                Ok(_) => {}
                Err(error) if error.is_transient() => {
                    let next_ms = contact::next_attempt_ms(&hs.reader(), &self.server).unwrap_or(0);
                    return match next_ms.saturating_sub(hs.now_ms()) {
                        0 => Err(error),
                        wait_ms => Ok(Progress::Blocked(Duration::from_millis(wait_ms).min(LONGEST_WAIT))),
                    };
                }
                // The copy stays in doubt, so each query for the user goes to their server.
                Err(error) => {
                    hs.metrics.note(&error);
                    tracing::info!(%user, %error, "can't fetch a device list");
                    hs.user(&user, settle).await?;
                }
            }
        }
        Ok(Progress::More)
    }
}

pub struct Resyncs {
    workers: Pumps<Resync>,
    fetching: KeyedLock<OwnedUserId>,
}

impl Resyncs {
    pub fn new(idle: Duration) -> Self {
        Self { workers: Pumps::new(idle), fetching: KeyedLock::default() }
    }

    pub fn backlogs(&self) -> Vec<Backlog> {
        self.workers.backlogs()
    }

    pub fn resume(hs: &Arc<AccountLayer>) -> Result<()> {
        let reader = hs.reader();
        for server in owners::<ServerName>(&reader)?.into_iter().flat_map(OwnedServerName::try_from) {
            if DUE.of(&server).first(&reader, ..)?.is_some() {
                hs.resyncs.workers.wake(hs, &server);
            }
        }
        Ok(())
    }

    pub fn hear(hs: &Arc<AccountLayer>, notice: &Notice) {
        match notice {
            Notice::Resync(server) => hs.resyncs.workers.wake(hs, server),
            Notice::Returned(server) => hs.resyncs.workers.nudge(server),
            _ => {}
        }
    }
}

weft_store::catalog!(DUE);
