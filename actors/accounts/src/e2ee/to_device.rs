//! To-device messages. Each waits in its device's inbox, in order, until the device acknowledges it.

use std::{collections::BTreeMap, ops::ControlFlow, sync::Arc};

use ruma::{
    DeviceId, OwnedDeviceId, OwnedTransactionId, OwnedUserId, ServerName, UserId,
    api::client::to_device::send_event_to_device::v3::Messages,
    events::AnyToDeviceEvent,
    serde::{JsonObject, Raw},
    to_device::DeviceIdOrAllDevices,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weft_federation::{edu, link::owe_edu};
use weft_room::Viewer;
use weft_store::{
    Error, Result, StoreLayer,
    db::{Direction, Notice, Position, Reader, Seq, Table, Txn},
    lost_future::is_lost,
    plants::planted,
};

use super::{
    inboxes::{INBOX, MAX_MESSAGES, MAX_MIB},
    recent::{Fingerprint, Recent},
};
use crate::{AccountLayer, records, service_queue::OweServices};

/// The transaction IDs that a device has sent with.
const SENT: Table<UserId, (OwnedDeviceId, Fingerprint), ()> = Table::new("to_device_sent");
const SENT_ORDER: Table<UserId, (OwnedDeviceId, u64), Fingerprint> = Table::new("to_device_sent_order");
/// The message IDs that a server has sent. Its transactions are taken one at a time, so these have one writer.
const HEARD: Table<ServerName, Fingerprint, ()> = Table::new("to_device_heard");
const HEARD_ORDER: Table<ServerName, u64, Fingerprint> = Table::new("to_device_heard_order");

/// When a user last sent to other servers, and how long it would then have taken to send it all, at [`BYTES_PER_MS`]. A clock
/// that goes back adds nothing to that.
const DEBT: Table<UserId, (), (u64, u64)> = Table::new("to_device_debt");

/// Enough for a room key to each of 30,000 devices.
const BURST_BYTES: u64 = 32 << 20;
const BYTES_PER_MS: u64 = 32;
const MAX_MESSAGE_BYTES: usize = 65_536;
/// What `*` may add to one request, or to one EDU, beyond the first copy of each message.
const MAX_COPIED_BYTES: usize = 1 << 20;
/// An answer takes no further batch of messages once it has this much.
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// A device that has made no request for this long holds up no sender.
const ABANDONED_MS: u64 = 7 * 24 * 3600 * 1000;
/// Messages for one server are split into several EDUs at this size.
const EDU_BYTES: usize = 60_000;

/// The content of an `m.direct_to_device`. ruma's would rename an event type that has an alias.
#[derive(Serialize, Deserialize)]
struct ToDeviceEdu {
    sender: OwnedUserId,
    #[serde(rename = "type")]
    kind: String,
    message_id: String,
    messages: Messages,
}

fn sent(user: &UserId, device: &DeviceId) -> Recent {
    Recent { members: SENT.of(user).within(device), order: SENT_ORDER.of(user).within(device) }
}

/// The event as its recipient gets it. Parsing the content keeps out what no client could read.
pub(super) fn event<T>(sender: &UserId, kind: &str, content: &Raw<T>) -> Result<String> {
    #[derive(Serialize)]
    struct Event<'a> {
        content: JsonObject,
        sender: &'a UserId,
        #[serde(rename = "type")]
        kind: &'a str,
    }
    if kind.len() + content.json().get().len() > MAX_MESSAGE_BYTES {
        return Err(Error::too_large(format!("A message may have {MAX_MESSAGE_BYTES} bytes.")));
    }
    let content: JsonObject = serde_json::from_str(content.json().get()).map_err(Error::bad_json)?;
    serde_json::to_string(&Event { content, sender, kind }).map_err(Error::bad_json)
}

/// The messages of one request or one EDU, on their way into inboxes.
struct Delivery<'a> {
    hs: &'a AccountLayer,
    sender: &'a UserId,
    copied_bytes: usize,
    /// Whether it has one target. A full inbox refuses only what no other device is to get.
    is_single: bool,
}

impl Delivery<'_> {
    /// A message for a device that we don't have is dropped.
    fn deliver(&mut self, txn: &mut Txn, user: &UserId, target: &DeviceIdOrAllDevices, event: &String) -> Result<()> {
        let devices = match target {
            DeviceIdOrAllDevices::DeviceId(id) => {
                Vec::from_iter(records::device(txn, user, id)?.map(|it| (id.clone(), it)))
            }
            DeviceIdOrAllDevices::AllDevices => records::devices(txn, user)?,
        };
        self.copied_bytes += event.len() * devices.len().saturating_sub(1);
        if self.copied_bytes > MAX_COPIED_BYTES {
            return self
                .turn_away(true, Error::too_large(format!("Copies for `*` may have {MAX_COPIED_BYTES} bytes.")));
        }
        let is_alone = self.is_single && devices.len() == 1;
        for (id, device) in devices {
            if !self.hs.inboxes.has_room(&self.hs.reader(), user, &id, self.sender)? {
                let in_use = device.seen.is_none_or(|seen| self.hs.now_ms() < seen.at_ms.saturating_add(ABANDONED_MS))
                    && !records::is_dehydrated(txn, user, &id)?;
                let full = format!(
                    "The device {id:?} of {user} has {MAX_MESSAGES} of your messages, or {MAX_MIB} MiB, waiting."
                );
                self.turn_away(in_use && is_alone, Error::busy(full))?;
            } else if self.hs.config.services.to_device(txn, user, &id, event)? {
                INBOX.of(user).within(id).append(txn, event);
                txn.notify(Notice::User { user: user.to_owned(), room: None });
            }
        }
        Ok(())
    }

    /// Refuses the whole request if that helps, and otherwise drops the one message. An EDU can't be refused without
    /// holding up all that its server sends.
    fn turn_away(&self, can_be_retried: bool, refusal: Error) -> Result<()> {
        if can_be_retried && self.hs.is_local(self.sender) {
            return Err(refusal);
        }
        tracing::warn!(sender = ?self.sender, %refusal, "a to-device message is dropped");
        Ok(())
    }
}

/// Charges `bytes` for other servers to `sender`. Everyone's traffic for a server waits behind them.
fn pace(txn: &mut Txn, sender: &UserId, bytes: u64, now_ms: u64) -> Result<()> {
    let (then_ms, debt_ms) = DEBT.of(sender).get(txn, ())?.unwrap_or_default();
    let debt_ms = debt_ms.saturating_sub(now_ms.abs_diff(then_ms));
    if let Some(wait_ms) = debt_ms.checked_sub(BURST_BYTES / BYTES_PER_MS).filter(|wait| *wait > 0) {
        return Err(Error::busy("You are sending too much to other servers' devices.").with("retry_after_ms", wait_ms));
    }
    DEBT.of(sender).put(txn, (), &(now_ms, debt_ms + bytes.div_ceil(BYTES_PER_MS)));
    Ok(())
}

/// Fills the inboxes and outboxes in one batch. A repeated request does nothing.
pub async fn send_to_device(
    hs: &Arc<AccountLayer>,
    viewer: &Viewer,
    kind: String,
    txn_id: OwnedTransactionId,
    messages: Messages,
) -> Result<()> {
    let mut local = Vec::new();
    let mut remote = BTreeMap::<_, Vec<(usize, Messages)>>::new();
    for (user, targets) in messages {
        for (target, content) in targets {
            let event = event(&viewer.user, &kind, &content)?;
            if hs.is_local(&user) {
                local.push((user.clone(), target, event));
                continue;
            }
            // A transaction is signed as canonical JSON, so no transaction could carry a message that is not canonical.
            serde_json::from_str::<ruma::CanonicalJsonObject>(content.json().get())
                .map_err(|error| Error::bad_json(format!("A message for another server must be canonical: {error}")))?;
            let edus = remote.entry(user.server_name().to_owned()).or_default();
            let size = user.as_str().len() + target.to_string().len() + event.len();
            let (bytes, mut messages) = edus.pop_if(|(bytes, _)| *bytes + size <= EDU_BYTES).unwrap_or_default();
            messages.entry(user.clone()).or_default().insert(target, content);
            edus.push((bytes + size, messages));
        }
    }
    let (device, this, is_single) = (viewer.device.clone(), hs.clone(), local.len() == 1 && remote.is_empty());
    let is_paced = hs.config.rate_limits.get().enabled && viewer.service.is_none() && !remote.is_empty();
    let turn = hs.user(&viewer.user, move |txn, sender| {
        if !sent(sender, &device).insert(txn, &[&kind, txn_id.as_str()])? {
            return Ok(());
        }
        if is_paced {
            pace(txn, sender, remote.values().flatten().map(|(bytes, _)| *bytes as u64).sum(), this.now_ms())?;
        }
        for (server, edus) in remote {
            for (_, messages) in edus {
                let (sender, kind, message_id) = (sender.to_owned(), kind.clone(), this.rt.entropy.token(24));
                owe_edu(txn, &server, edu::TO_DEVICE, ToDeviceEdu { sender, kind, message_id, messages });
            }
        }
        let mut delivery = Delivery { hs: &this, sender, copied_bytes: 0, is_single };
        local.iter().try_for_each(|(user, target, event)| delivery.deliver(txn, user, target, event))
    });
    turn.await
}

/// Takes in an `m.direct_to_device`, unless it has come before.
pub async fn receive_to_device(hs: &AccountLayer, origin: &ServerName, content: &RawValue) -> Result<()> {
    let edu: ToDeviceEdu = serde_json::from_str(content.get()).map_err(Error::bad_json)?;
    if edu.sender.server_name() != origin {
        return Err(Error::forbidden("The sender is of another server."));
    }
    let heard = Recent { members: HEARD.of(origin), order: HEARD_ORDER.of(origin) };
    let mut delivery = Delivery { hs, sender: &edu.sender, copied_bytes: 0, is_single: false };
    let written = hs.db.write(|txn| {
        if heard.insert(txn, &[edu.sender.as_str(), edu.message_id.as_str()])? || planted!("to_device_repeated") {
            for (user, targets) in &edu.messages {
                for (target, content) in targets {
                    // A malformed message is skipped, so that the other recipients still get theirs.
                    event(&edu.sender, &edu.kind, content)
                        .map_or(Ok(()), |event| delivery.deliver(txn, user, target, &event))?;
                }
            }
        }
        Ok(())
    });
    written.await
}

pub struct Inbox {
    pub events: Vec<Raw<AnyToDeviceEvent>>,
    /// The position that acknowledges exactly `events` and all earlier messages. It is the reader's position unless
    /// more messages wait.
    pub next: Position,
}

/// About `limit` of the device's messages, from those after `after`. Messages of one batch are never split.
pub fn inbox(reader: &Reader, viewer: &Viewer, after: Option<Position>, limit: usize) -> Result<Inbox> {
    inbox_of(reader, (&viewer.user, &viewer.device), after, limit)
}

pub(crate) fn inbox_of(
    reader: &Reader,
    (user, device): (&UserId, &DeviceId),
    after: Option<Position>,
    limit: usize,
) -> Result<Inbox> {
    let after = after.unwrap_or_default();
    let mut last = if is_lost(reader, after)? { Position::default() } else { after };
    let mut inbox = Inbox { events: Vec::new(), next: reader.position };
    let rows = INBOX.of(user).within(device);
    // The row cache can answer this, since it names no position.
    if rows.first(reader, ..)?.is_none() {
        return Ok(inbox);
    }
    let mut bytes = 0;
    rows.scan(reader, Seq::after(last).., Direction::Forward, |seq, event| {
        if (inbox.events.len() >= limit || bytes >= MAX_ANSWER_BYTES) && seq.position != last {
            inbox.next = last;
            return Ok(ControlFlow::Break(()));
        }
        bytes += event.len();
        inbox.events.push(Raw::from_json_string(event).map_err(Error::invariant)?);
        last = seq.position;
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(inbox)
}

/// Deletes the device's messages up to `position`. A position from after the backup that the store was restored from
/// acknowledges nothing.
pub async fn acknowledge(hs: &StoreLayer, viewer: &Viewer, position: Position) -> Result<()> {
    let (reader, rows) = (hs.reader(), INBOX.of(&viewer.user).within(&viewer.device));
    if rows.first(&reader, ..)?.is_none_or(|(oldest, _)| oldest.position > position) || is_lost(&reader, position)? {
        return Ok(());
    }
    if let Some(leader) = hs.leader.get() {
        let (user, device) = (viewer.user.clone(), viewer.device.clone());
        return leader.run(weft_store::cluster::Errand::Acknowledge { user, device, position: position.0 }).await;
    }
    let received = rows.range(&reader, ..Seq::after(position), Direction::Forward, usize::MAX)?;
    let deleted = hs.db.write(|txn| {
        received.iter().for_each(|(seq, _)| rows.delete(txn, seq));
        Ok(())
    });
    // A sync goes on while the disk is full. It skips these messages, and a later one deletes them.
    deleted.await.or_else(|error| if let Error::Store(_) = error { Ok(()) } else { Err(error) })
}

pub(super) fn forget(txn: &mut Txn, user: &UserId, device: &DeviceId) -> Result<()> {
    INBOX.of(user).within(device).clear(txn)?;
    sent(user, device).clear(txn)
}

weft_store::catalog!(DEBT, SENT, SENT_ORDER, HEARD, HEARD_ORDER);
