//! Pushers as users set them, and how far each has got. The user's actor writes all of it.

use std::fmt;

use ruma::{
    OwnedDeviceId, OwnedUserId, UserId,
    api::client::push::{self, PusherIds, PusherKind, set_pusher::v3::PusherAction},
};
use url::Url;
use weft_accounts::{
    digest_records::{DIGESTS, unsubscribe},
    pusher_records::{Key, OWNERS, PUSHERS, Pusher, by, remove},
};
use weft_room::Viewer;
use weft_store::{
    Error, Result,
    db::{Global, Notice, Position, Reader, Txn},
    duty::{Duty, Ticket},
};

use crate::SyncLayer;

const MAX_PUSHERS: usize = 50;
const MAX_PUSHER_BYTES: usize = 8192;
const EMAIL_APP: &str = "m.email";
const GATEWAY_PATH: &str = "/_matrix/push/v1/notify";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PusherId {
    pub user: OwnedUserId,
    pub key: Key,
}

/// A push key is a secret, so it stays out of the log.
impl fmt::Display for PusherId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the pusher {:?} of {}", self.key.0, self.user)
    }
}

pub fn pushers(reader: &Reader, user: &UserId) -> Result<Vec<push::Pusher>> {
    let gateways = PUSHERS.of(user).all(reader)?.into_iter().map(|(_, pusher)| pusher.json);
    let digests = DIGESTS.of(&Global).within(user).all(reader)?.into_iter().map(|(_, digest)| digest.json);
    gateways.chain(digests).map(|json| serde_json::from_str(&json).map_err(Error::invariant)).collect()
}

fn gateway(pusher: &push::Pusher) -> Result<Url> {
    let PusherKind::Http(data) = &pusher.kind else {
        return Err(Error::invalid_param("This server has no pushers of that kind."));
    };
    let url =
        Url::parse(&data.url).ok().filter(|url| matches!(url.scheme(), "http" | "https") && url.path() == GATEWAY_PATH);
    url.ok_or_else(|| {
        Error::invalid_param(format!("A pusher's URL must be http or https, with the path {GATEWAY_PATH}."))
    })
}

/// Stores a pusher of Synapse's, which has sent all that it owed up to `since`.
pub fn import_pusher(
    txn: &mut Txn,
    (user, device): (&UserId, OwnedDeviceId),
    pusher: &push::Pusher,
    (since, set_ms): (Position, u64),
) -> Result<()> {
    let (key, url) = ((pusher.ids.app_id.clone(), pusher.ids.pushkey.clone()), gateway(pusher)?.into());
    let json = serde_json::to_string(pusher).map_err(Error::bad_json)?;
    PUSHERS.of(user).put(txn, by(&key), &Pusher { device, since, set_ms, url, json });
    OWNERS.of(&Global).put(txn, (by(&key), user), &());
    Ok(())
}

pub async fn set_pusher(hs: &std::sync::Arc<SyncLayer>, viewer: Viewer, action: PusherAction) -> Result<()> {
    let key_of = |ids: &PusherIds| (ids.app_id.clone(), ids.pushkey.clone());
    let post = match action {
        PusherAction::Post(post) => post,
        PusherAction::Delete(ids) => {
            let turn = hs.user(&viewer.user, move |txn, user| {
                if ids.app_id == EMAIL_APP {
                    unsubscribe(txn, user, &ids.pushkey.to_lowercase());
                }
                remove(txn, user, &key_of(&ids))
            });
            return turn.await;
        }
        _ => return Err(Error::invalid_param("Unknown action.")),
    };
    let key = key_of(&post.pusher.ids);
    let json = serde_json::to_string(&post.pusher).map_err(Error::bad_json)?;
    if key.0.chars().count() > 64 || key.1.len() > 512 || json.len() > MAX_PUSHER_BYTES {
        let limits =
            format!("An app ID may have 64 characters, a push key 512 bytes, and a pusher {MAX_PUSHER_BYTES}.");
        return Err(Error::invalid_param(limits));
    }
    if matches!(post.pusher.kind, PusherKind::Email(_)) && hs.config.email.is_some() {
        if key.0 != EMAIL_APP {
            return Err(Error::invalid_param(format!("An email pusher's app ID is {EMAIL_APP}.")));
        }
        let since = hs.reader().position;
        return hs.user(&viewer.user, move |txn, user| super::subscribe(txn, user, &post.pusher, since)).await;
    }
    let url = gateway(&post.pusher)?.into();
    let mut pusher =
        Pusher { device: viewer.device.clone(), since: hs.reader().position, set_ms: hs.now_ms(), url, json };
    let id = PusherId { user: viewer.user.clone(), key: key.clone() };
    let (ticket, append) = (Ticket::new(hs).await, post.append);
    let held = ticket.clone();
    hs.user(&id.user, move |txn, user| {
        match PUSHERS.of(user).get(txn, by(&key))? {
            Some(old) => pusher.since = old.since,
            None if PUSHERS.of(user).all(txn)?.len() >= MAX_PUSHERS => {
                return Err(Error::forbidden(format!("A user may have {MAX_PUSHERS} pushers.")));
            }
            None => {}
        }
        PUSHERS.of(user).put(txn, by(&key), &pusher);
        OWNERS.of(&Global).put(txn, (by(&key), user), &());
        txn.notify(Notice::Pushers(user.to_owned()));
        if !append && OWNERS.of(&Global).within(by(&key)).all(txn)?.len() > 1 {
            held.owe(txn, Duty::TakePushKey { user: user.to_owned(), key });
        }
        Ok(())
    })
    .await?;
    hs.push.senders.wake(hs, &id);
    if append { Ok(()) } else { ticket.finish(hs, take_key(hs, &id.user, &id.key).await).await }
}

/// Removes the pushers that others have with the key of one of `user`'s, which is there unless a later owner took it.
pub async fn take_key(hs: &SyncLayer, user: &UserId, key: &Key) -> Result<()> {
    let owners = OWNERS.of(&Global).within(by(key)).all(&hs.reader())?;
    if owners.iter().all(|(owner, ())| owner != user) {
        return Ok(());
    }
    for (other, ()) in owners.into_iter().filter(|(owner, ())| owner != user) {
        let key = key.clone();
        hs.user(&other, move |txn, user| remove(txn, user, &key)).await?;
    }
    Ok(())
}
