//! Where each local user stands in each room. The room's actor writes these rows, under the user, in the batch that
//! changes the membership.

use ruma::{OwnedEventId, OwnedRoomId, OwnedUserId, RoomId, RoomVersionId, UserId};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use weft_event::{CREATE, JOIN_RULES, MEMBER, Membership, Pdu};
use weft_store::{
    Error, Result,
    db::{Notice, Position, Snapshot, Stamped, Table},
};

use super::{
    event::{EventNo, Fate, Mark, Shown, StoredEvent},
    state::Entry,
    tables::{LOG, MARKS},
};
use crate::log::turn::Room;

pub const STANDINGS: Table<UserId, OwnedRoomId, Stamped<Standing>> = Table::new("standing");
/// The users who have a standing in the room.
pub const STOOD: Table<RoomId, OwnedUserId, ()> = Table::new("stood");

/// The state that helps someone outside a room decide whether to join it.
const PREVIEW: [&str; 7] =
    [CREATE, JOIN_RULES, "m.room.name", "m.room.avatar", "m.room.topic", "m.room.canonical_alias", "m.room.encryption"];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Standing {
    pub membership: Membership,
    pub version: RoomVersionId,
    pub event_id: OwnedEventId,
    pub sender: OwnedUserId,
    pub ts: u64,
    /// The `type` in the room's create event.
    pub room_type: Option<String>,
    pub cause: Cause,
    /// Stripped state events, for an invite or a knock.
    pub preview: Vec<String>,
    /// The room as the user last stopped being joined.
    pub departed: Option<Mark>,
    pub forgotten: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Cause {
    Inside(EventNo),
    /// The event reached us by itself, not as part of the room.
    Outside(Box<StoredEvent>),
}

impl Standing {
    /// A field of a previewed event's content, if it is text.
    pub fn previewed(&self, kind: &str, name: &str) -> Option<String> {
        let mut events = self.preview.iter().filter_map(|json| serde_json::from_str::<Value>(json).ok());
        let event = events.find(|event| event["type"] == kind && event["state_key"] == "")?;
        event["content"][name].as_str().map(str::to_owned)
    }

    /// When the room last changed, which only a joined member may know.
    pub fn last_activity(&self, read: &dyn Snapshot, room: &RoomId) -> Result<Position> {
        let last = MARKS.of(room).last(read, ..)?.filter(|_| self.membership == Membership::Join);
        Ok(last.map(|(seq, _)| seq.position).unwrap_or_default())
    }

    pub fn shown_preview(&self) -> Result<Vec<Shown>> {
        self.preview.iter().map(|json| Shown::from_json_string(json.clone()).map_err(Error::invariant)).collect()
    }

    pub fn is_outside(&self) -> bool {
        matches!(self.cause, Cause::Outside(_))
    }
}

pub fn standing(read: &dyn Snapshot, user: &UserId, room: &RoomId) -> Result<Option<Stamped<Standing>>> {
    STANDINGS.of(user).get(read, room)
}

pub fn standings(read: &dyn Snapshot, user: &UserId) -> Result<Vec<(OwnedRoomId, Stamped<Standing>)>> {
    STANDINGS.of(user).all(read)
}

/// The stripped form of a state event, or `None` if `json` is not one.
fn strip(json: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Stripped {
        #[serde(rename = "type")]
        kind: String,
        state_key: String,
        sender: OwnedUserId,
        content: serde_json::Map<String, serde_json::Value>,
        origin_server_ts: Option<u64>,
    }
    let Stripped { kind, state_key, sender, content, origin_server_ts } =
        serde_json::from_value(weft_store::json::loosely(json)).ok()?;
    let mut stripped = json!({"type": kind, "state_key": state_key, "sender": sender, "content": content});
    if let Some(ts) = origin_server_ts.filter(|_| kind == CREATE) {
        stripped["origin_server_ts"] = ts.into();
    }
    Some(stripped.to_string())
}

impl Room<'_> {
    pub fn standing(&self, user: &UserId) -> Result<Option<Standing>> {
        Ok(standing(self.txn, user, self.id)?.map(|stamped| stamped.value))
    }

    /// The whole events of the state that an invitation from `sender` shows.
    pub fn preview(&mut self, sender: &UserId) -> Result<Vec<Box<RawValue>>> {
        let mut events = Vec::new();
        for (kind, key) in PREVIEW.map(|kind| (kind, "")).into_iter().chain([(MEMBER, sender.as_str())]) {
            events.extend(self.current(kind, key)?.map(|pdu| pdu.json.clone()));
        }
        Ok(events)
    }

    /// Follows a change of `user`'s slot in the current state. A merge can empty it, which counts as leaving. If they
    /// stop being joined, `reach` is the last of the room that they may see.
    pub(crate) fn restate(
        &mut self,
        user: &UserId,
        old: Option<Entry>,
        new: Option<Entry>,
        reach: Mark,
        appended: EventNo,
    ) -> Result<()> {
        let event = new.or(old).ok_or_else(|| Error::invariant("a change changed nothing"))?.event;
        let pdu = self.pdu(event)?;
        let membership = new.and_then(|entry| entry.membership).unwrap_or(Membership::Leave);
        if self.note_owner(user, membership, &pdu, event == appended)? {
            return Ok(());
        }
        let preview = if membership == Membership::Join { Vec::new() } else { self.preview(&pdu.sender)? };
        // A merge, or the state across a gap, can bring an event that services would otherwise never get.
        let unheard =
            new.is_some() && event != appended && self.standing(user)?.is_none_or(|old| old.event_id != pdu.id);
        self.write_standing(user, membership, &pdu, Cause::Inside(event), &preview, reach)?;
        if unheard { self.features().standing_changed(self, user, &pdu, &Cause::Inside(event)) } else { Ok(()) }
    }

    /// Records a local user's invite, knock or leave that reached us outside the room's DAG.
    pub fn stand_outside(&mut self, pdu: &Pdu, preview: &[Box<RawValue>]) -> Result<()> {
        let (user, membership) = pdu.membership().ok_or_else(|| Error::bad_json("Not a membership event."))?;
        self.check_entry(pdu)?;
        let old = self.standing(user)?;
        // The room itself brings the news to a joined member, and may have brought this event already.
        let in_room = self.data().find(&pdu.id)?.is_some_and(|(_, stored)| matches!(stored.fate, Fate::Logged(_)));
        if in_room || old.is_some_and(|old| old.membership == Membership::Join || old.event_id == pdu.id) {
            return Ok(());
        }
        let cause = Cause::Outside(Box::new(StoredEvent::new(pdu, Vec::new(), Fate::Outlier)));
        self.write_standing(user, membership, pdu, cause.clone(), preview, self.head.mark)?;
        self.features().standing_changed(self, user, pdu, &cause)
    }

    pub(crate) fn write_standing(
        &mut self,
        user: &UserId,
        membership: Membership,
        pdu: &Pdu,
        cause: Cause,
        preview: &[Box<RawValue>],
        reach: Mark,
    ) -> Result<()> {
        tracing::debug!(room = %self.id, %user, ?membership, event = %pdu.id, "a user's standing changed");
        let old = self.standing(user)?;
        let gone = matches!(membership, Membership::Leave | Membership::Ban);
        let forgotten = gone && old.as_ref().is_some_and(|old| old.forgotten);
        let departed = match old {
            Some(old) if old.membership == Membership::Join && membership != Membership::Join => Some(reach),
            old => old.and_then(|old| old.departed),
        };
        let shown =
            preview.iter().chain([&pdu.json]).filter(|_| matches!(membership, Membership::Invite | Membership::Knock));
        let mut standing = Standing {
            membership,
            version: self.head.version.clone(),
            event_id: pdu.id.clone(),
            sender: pdu.sender.clone(),
            ts: pdu.ts.get().into(),
            room_type: None,
            cause,
            preview: shown.filter_map(|json| strip(json.get())).collect(),
            departed,
            forgotten,
        };
        standing.room_type = match self.current(CREATE, "")? {
            Some(create) => create.field("type"),
            None => standing.previewed(CREATE, "type"),
        };
        self.put_standing(user, &standing);
        Ok(())
    }

    /// Gives each local user who left before the members were in those that the room had then.
    pub(crate) fn complete_departures(&mut self) -> Result<()> {
        for (user, ()) in STOOD.of(self.id).all(self.txn)? {
            let Some(mut row) = STANDINGS.of(&user).get(self.txn, self.id)? else { continue };
            let Some(departed) = &mut row.value.departed else { continue };
            let Some((_, last)) = LOG.of(self.id).last(self.txn, ..departed.end)? else { continue };
            let Some(states) = self.data().shared(last)?.states else { continue };
            let changes = self.data().diff(departed.state, states.after)?.into_iter();
            let members = changes.filter(|it| it.new.is_some() && it.slot.0 == MEMBER && it.slot.1 != user.as_str());
            departed.state = self.update(departed.state, Vec::from_iter(members.map(|it| (it.slot, it.new))))?;
            STANDINGS.of(&user).put(self.txn, self.id, &row);
        }
        Ok(())
    }

    pub(crate) fn put_standing(&mut self, user: &UserId, standing: &Standing) {
        STANDINGS.of(user).stamp(self.txn, self.id, standing);
        STOOD.of(self.id).put(self.txn, user, &());
        let joined = standing.membership == Membership::Join;
        self.txn.notify(Notice::Standing { user: user.to_owned(), room: self.id.to_owned(), joined });
    }
}

weft_store::catalog!(STANDINGS, STOOD);
