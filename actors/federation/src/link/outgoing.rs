//! One transaction, made of the oldest items that a server is owed.

use std::collections::BTreeMap;

use ruma::{
    MilliSecondsSinceUnixEpoch, OwnedUserId, ServerName, UInt, UserId,
    api::federation::transactions::send_transaction_message::v1::Request, serde::Raw,
};
use serde_json::value::RawValue;
use weft_room::ServerView;
use weft_store::{
    Error, Result, StoreLayer,
    db::{Reader, Snapshot, Txn},
};

use super::{
    backlog::Item,
    outbox::{Owed, edu},
};
use crate::{
    FederationLayer,
    edu::KeyUpdate,
    intake::{MAX_EDUS, MAX_PDUS},
};

/// What a link says of local users' devices. The link reads it at the time of sending, so that it is never out of date.
pub trait DeviceNews: Send + Sync {
    /// The `stream_id` of `user` and all that there is about them, unless `server` is up to date.
    fn introduction(
        &self,
        hs: &weft_store::StoreLayer,
        read: &dyn Snapshot,
        user: &UserId,
        server: &ServerName,
    ) -> Result<Option<(u64, Vec<KeyUpdate>)>>;

    fn signing_keys(&self, read: &dyn Snapshot, user: &UserId) -> Result<Option<KeyUpdate>>;

    /// Records that `server` has taken the updates about `user` up to `stream`.
    fn note_told(&self, txn: &mut Txn, user: &UserId, server: &ServerName, stream: u64);
}

pub(super) struct Outgoing {
    pub transaction: Request,
    pub items: Vec<Item>,
    /// Up to which `stream_id` it tells of each user's devices.
    told: BTreeMap<OwnedUserId, u64>,
}

pub(super) fn empty_transaction(hs: &StoreLayer) -> Request {
    // The ID is random, so that none is used again even after a restore from backup.
    let id = hs.rt.entropy.token(20).into();
    Request::new(id, hs.name().to_owned(), MilliSecondsSinceUnixEpoch(UInt::new_saturating(hs.now_ms())))
}

fn raw(json: String) -> Result<Box<RawValue>> {
    RawValue::from_string(json).map_err(Error::invariant)
}

impl Outgoing {
    /// Takes as many of `items` as fit.
    pub fn pack(
        hs: &FederationLayer,
        reader: &Reader,
        server: &ServerName,
        items: impl IntoIterator<Item = Item>,
    ) -> Result<Self> {
        let mut outgoing = Self { transaction: empty_transaction(hs), items: Vec::new(), told: BTreeMap::new() };
        for item in items {
            let (mut pdu, mut edus, mut tells) = (None, Vec::new(), item.tells.clone());
            match &item.owed {
                #[expect(clippy::disallowed_methods, reason = "the room put it in this server's queue")]
                Owed::Pdu(room, event) => pdu = ServerView::owed(hs, reader, room, *event)?,
                Owed::Orphan(json) => pdu = Some(raw(json.clone())?),
                Owed::Edu(json) | Owed::Status { json, .. } => edus.push(json.clone()),
                Owed::SigningKeys(user) => {
                    edus.extend(hs.devices.signing_keys(reader, user)?.map(|update| edu(update.edu_type(), update)));
                }
                Owed::Introduction(user) => {
                    if let Some((stream, all)) = hs.devices.introduction(hs, reader, user, server)?
                        && outgoing.told.get(user) != Some(&stream)
                    {
                        edus.extend(all.into_iter().map(|update| edu(update.edu_type(), update)));
                        tells = Some((user.clone(), stream));
                    }
                }
            }
            let Request { pdus, edus: packed, .. } = &mut outgoing.transaction;
            if pdus.len() + usize::from(pdu.is_some()) > MAX_PDUS || packed.len() + edus.len() > MAX_EDUS {
                break;
            }
            pdus.extend(pdu);
            for json in edus {
                packed.push(Raw::from_json(raw(json)?));
            }
            outgoing.told.extend(tells);
            outgoing.items.push(item);
        }
        Ok(outgoing)
    }

    pub fn is_empty(&self) -> bool {
        self.transaction.pdus.is_empty() && self.transaction.edus.is_empty()
    }

    /// Records what `server` knows now that it has taken this.
    pub fn note_taken(&self, hs: &FederationLayer, txn: &mut Txn, server: &ServerName) {
        self.told.iter().for_each(|(user, stream)| hs.devices.note_told(txn, user, server, *stream));
    }
}
