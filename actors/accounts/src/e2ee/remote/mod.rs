//! The keys of other servers' users: asking for them, and keeping copies of our room mates'.

mod answers;
mod copy;
pub mod import;
mod resync;
mod updates;

use std::{collections::BTreeMap, sync::Arc};

use futures_util::future::join_all;
use ruma::{OwnedUserId, ServerName};
use weft_store::{Error, Result, StoreLayer};

use self::answers::List;
pub(crate) use self::{
    answers::claim,
    copy::{distrust, member_moved},
};
pub use self::{resync::Resyncs, updates::receive_key_update};
use super::lookup::Wanted;
use crate::AccountLayer;

/// Each whole list takes a request of its own. For more users than this, one query answers the client, and the copies
/// are fetched later.
const LISTS_AT_ONCE: usize = 8;

pub(super) type Lists = BTreeMap<OwnedUserId, List>;

/// Those of `wanted` whose copies are current. The ones that are old are fetched again, after this has answered.
pub(super) fn current(hs: &Arc<StoreLayer>, wanted: &Wanted) -> Result<Lists> {
    let (reader, mut lists, mut old) = (hs.reader(), Lists::new(), Vec::new());
    for user in wanted.keys().filter(|user| !hs.is_local(user)) {
        if let Some(head) = copy::current(&reader, hs.name(), user)? {
            old.extend(head.is_old(hs.now_ms()).then(|| user.clone()));
            lists.insert(user.clone(), head.list(&reader, user)?);
        }
    }
    resync::queue_in_background(hs, old);
    Ok(lists)
}

/// What was last known of those of `users` who are room mates, for when their server does not answer.
pub(super) fn last_known<'a>(hs: &StoreLayer, users: impl Iterator<Item = &'a OwnedUserId>) -> Result<Lists> {
    let (reader, mut lists) = (hs.reader(), Lists::new());
    for user in users {
        if let Some(head) = copy::head(&reader, user)?.filter(|head| head.fetched.is_some())
            && copy::followed_since(&reader, hs.name(), user)?.is_some()
        {
            lists.insert(user.clone(), head.list(&reader, user)?);
        }
    }
    Ok(lists)
}

/// Asks `server` about its users in `wanted`, and keeps copies for those who are room mates.
pub(super) async fn query(hs: &Arc<AccountLayer>, server: &ServerName, mut wanted: Wanted) -> Result<Lists> {
    let (mut mates, mut lists) = (Vec::new(), Lists::new());
    for user in wanted.keys() {
        mates.extend(copy::followed_since(&hs.reader(), hs.name(), user)?.map(|_| user.clone()));
    }
    if mates.len() <= LISTS_AT_ONCE {
        let fetched = join_all(mates.iter().map(|user| resync::refresh(hs, user))).await;
        for (user, list) in mates.drain(..).zip(fetched) {
            match list {
                Ok(list) => {
                    wanted.remove(&user);
                    lists.insert(user, list);
                }
                Err(error @ Error::Peer(_)) if error.is_transient() && error.peer_refusal().is_none() => {
                    return Err(error);
                }
                // The server may still answer a plain query, which also works while our disk is full.
                Err(error) => hs.metrics.note(&error),
            }
        }
    }
    if !wanted.is_empty() {
        lists.extend(answers::query(hs, server, wanted).await?);
    }
    resync::queue_in_background(hs, mates);
    Ok(lists)
}

weft_store::catalog!(copy::TABLES, resync::TABLES);
