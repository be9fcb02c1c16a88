//! Holding a room's state against other resident servers', and putting right what can be.
//!
//! - `theirs`: asking a server for its state.
//! - `compare`: explaining each difference.
//! - `repair`: fetching what we lack, and judging again what we rejected.
//! - `report`: what comes of it.

mod compare;
mod repair;
mod report;
mod theirs;

use std::sync::Arc;

use futures_util::future::join_all;
use ruma::{OwnedRoomId, OwnedServerName, OwnedUserId, RoomId, ServerName};
use weft_room::{OwnView, Roster, check_acl};
use weft_store::{Error, Result};

pub use self::report::{Audit, Comparison, Difference, Reason, Repair};
use crate::{FederationLayer, history::fetch::Fetcher, operator::Operator};

const DEFAULT_SERVERS: usize = 5;
const MAX_SERVERS: usize = 20;

struct Auditor {
    hs: Arc<FederationLayer>,
    room: OwnedRoomId,
    /// A joined user of ours, in whose name the servers are asked.
    member: OwnedUserId,
    servers: Vec<OwnedServerName>,
}

/// Compares the room with `servers`, or with some of its own if there are none. A `repair` comes first.
pub async fn audit(
    operator: &Operator,
    room: &RoomId,
    mut servers: Vec<OwnedServerName>,
    repair: bool,
) -> Result<Audit> {
    let hs = operator.hs();
    servers.sort();
    servers.dedup();
    if servers.len() > MAX_SERVERS || servers.iter().any(|server| server == hs.name()) {
        return Err(Error::invalid_param(format!("Name up to {MAX_SERVERS} servers, and not this one.")));
    }
    let view = OwnView::open(hs, room)?.ok_or_else(|| Error::not_found("There is no such room."))?;
    if servers.is_empty() {
        servers = view.peers(DEFAULT_SERVERS)?;
    }
    drop(view);
    let member = Roster(&hs.reader()).members_on(room, hs.name())?.into_iter().next();
    let member = member.ok_or_else(|| Error::forbidden("No user of this server is in that room."))?;
    let auditor = Auditor { hs: hs.clone(), room: room.to_owned(), member, servers };
    // A repair outlives a caller that gives up waiting.
    let work = hs.rt.tasks.detached(async move { auditor.run(repair).await });
    work.await.ok_or_else(|| Error::invariant("an audit panicked"))?
}

impl Auditor {
    async fn run(&self, repair: bool) -> Result<Audit> {
        let repair = if repair { Some(self.repair().await?) } else { None };
        let mut servers = Vec::new();
        for (server, outcome) in self.servers.iter().zip(join_all(self.servers.iter().map(|it| self.compare(it))).await)
        {
            servers.push(match outcome {
                Ok(comparison) => comparison,
                Err(error @ (Error::Store(_) | Error::Invariant(_))) => return Err(error),
                Err(error) => Comparison { error: Some(error.to_string()), ..Comparison::with(server) },
            });
        }
        let view = self.view()?;
        Ok(Audit {
            room_id: self.room.clone(),
            partial_state: view.is_partial()?,
            waiting: view.waiting_events()?,
            repair,
            servers,
        })
    }

    fn view(&self) -> Result<OwnView<'_>> {
        OwnView::required(&self.hs, &self.room)
    }

    /// For what reads a whole state or a whole room, where it holds nobody up.
    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&OwnView<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (hs, room) = (self.hs.clone(), self.room.clone());
        let work = self.hs.rt.tasks.blocking(move || read(&OwnView::required(&hs, &room)?));
        work.await.ok_or_else(|| Error::invariant("reading a room panicked"))?
    }

    fn fetcher<'a>(&'a self, origin: &'a ServerName) -> Result<Fetcher<'a>> {
        check_acl(&self.hs, origin, &self.room).map_err(|_| Error::forbidden("The room's ACL denies this server."))?;
        Fetcher::new(&self.hs, origin, &self.room)
    }
}
