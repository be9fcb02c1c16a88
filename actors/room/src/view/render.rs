//! Events in the form that clients get.

use std::borrow::Cow;

use ruma::{EventId, RoomId, UserId, serde::Raw};
use serde::Serialize;
use serde_json::value::RawValue;
use weft_core::log::{
    actor::RoomLayer,
    record::{
        data::RoomData,
        event::{Fate, LogPos, StoredEvent},
        standing::{Cause, Standing},
    },
    sticky::{self, Sticky},
};
use weft_event::Membership;
use weft_store::{Error, Result, db::Reader, json::Json};

use super::{RoomView, Viewer, bundle::Bundle, visibility::AccessMemo};

/// What most events take beside their content.
const USUAL_FRAME_BYTES: usize = 384;

#[derive(Serialize)]
struct ClientEvent<'a> {
    event_id: &'a EventId,
    #[serde(rename = "type")]
    kind: &'a str,
    sender: &'a UserId,
    origin_server_ts: u64,
    /// The outermost event's is copied in afterwards, which spares parsing it.
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    room_id: Option<&'a RoomId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    state_key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    redacts: Option<&'a EventId>,
    #[serde(rename = "msc4354_sticky", skip_serializing_if = "Option::is_none")]
    sticky: Option<Sticky>,
    unsigned: Unsigned<'a>,
}

#[derive(Default, Serialize)]
struct Unsigned<'a> {
    age: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    membership: Option<Membership>,
    #[serde(skip_serializing_if = "Option::is_none")]
    transaction_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replaces_state: Option<&'a EventId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prev_content: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prev_sender: Option<&'a UserId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    redacted_because: Option<Box<ClientEvent<'a>>>,
    /// The spec lacks it, but programs written against Synapse tell a redacted event by it.
    #[serde(skip_serializing_if = "Option::is_none")]
    redacted_by: Option<&'a EventId>,
    #[serde(rename = "m.relations", skip_serializing_if = "Option::is_none")]
    relations: Option<Bundle>,
    #[serde(rename = "msc4354_sticky_duration_ttl_ms", skip_serializing_if = "Option::is_none")]
    sticky_for_ms: Option<u64>,
}

/// Whether an event names its room. Those in a sync response do not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Full,
    Sync,
}

#[derive(Clone)]
pub(super) struct Renderer<'a> {
    data: RoomData<'a>,
    /// What aggregations and erasures are read through.
    view: Option<&'a RoomView<'a>>,
    viewer: &'a Viewer,
    form: Form,
    now_ms: u64,
}

/// Before room version 11 a redaction names its target beside its content, and newer clients look for it inside.
fn shown_content(event: &StoredEvent) -> Result<Cow<'_, str>> {
    let Some(target) = &event.redacts else { return Ok(event.content_text().into()) };
    let mut content = Json::parse(event.content()?).and_then(Json::into_object).unwrap_or_default();
    content.insert("redacts".to_owned(), Json::String(target.to_string()));
    serde_json::to_string(&content).map(Cow::Owned).map_err(Error::invariant)
}

impl<'a> Renderer<'a> {
    /// For whole events with nothing bundled.
    pub fn plain(data: RoomData<'a>, viewer: &'a Viewer, now_ms: u64) -> Self {
        Self { data, view: None, viewer, form: Form::Full, now_ms }
    }

    fn bare<'e>(&'e self, event: &'e StoredEvent) -> ClientEvent<'e> {
        let own =
            event.txn.as_ref().filter(|(device, _)| event.sender == self.viewer.user && *device == self.viewer.device);
        ClientEvent {
            event_id: &event.id,
            kind: &event.kind,
            sender: &event.sender,
            origin_server_ts: event.ts,
            content: None,
            room_id: (self.form == Form::Full).then_some(self.data.id),
            state_key: event.state_key.as_deref(),
            redacts: event.redacts.as_deref(),
            sticky: Sticky::of(event),
            unsigned: Unsigned {
                age: self.now_ms.wrapping_sub(event.ts).cast_signed(),
                transaction_id: own.map(|(_, txn_id)| txn_id.as_str()),
                ..Unsigned::default()
            },
        }
    }

    fn unless_erased<'e>(&self, event: &'e StoredEvent) -> Result<Cow<'e, StoredEvent>> {
        self.view.map_or(Ok(Cow::Borrowed(event)), |view| view.unless_erased(event))
    }

    /// `membership` is the viewer's, just after the event.
    pub fn render<T>(&self, event: &StoredEvent, membership: Option<Membership>) -> Result<Raw<T>> {
        let replaced = event.replaces.map(|replaced| self.data.shared(replaced)).transpose()?;
        let redaction = event.redacted_by.map(|redaction| self.data.shared(redaction)).transpose()?;
        let event = &*self.unless_erased(event)?;
        let replaced = replaced.as_deref().map(|replaced| self.unless_erased(replaced)).transpose()?;
        let redaction = redaction.as_deref().map(|redaction| self.unless_erased(redaction)).transpose()?;
        let mut rendered = self.bare(event);
        rendered.unsigned.membership = membership;
        if rendered.sticky.is_some() {
            let ends_ms = sticky::ends_ms(self.data.read, self.data.id, &event.id)?;
            rendered.unsigned.sticky_for_ms = ends_ms.and_then(|ends_ms| ends_ms.checked_sub(self.now_ms));
        }
        if let Some(view) = self.view {
            rendered.unsigned.relations = view.bundle(event, self.form)?;
        }
        if let Some(replaced) = &replaced {
            rendered.unsigned.replaces_state = Some(&replaced.id);
            rendered.unsigned.prev_content = Some(replaced.content()?);
            rendered.unsigned.prev_sender = Some(&replaced.sender);
        }
        let reason = redaction.as_deref().map(shown_content).transpose()?;
        if let Some((redaction, reason)) = redaction.as_ref().zip(reason.as_ref()) {
            let content = Some(serde_json::from_str(reason).map_err(Error::invariant)?);
            rendered.unsigned.redacted_by = Some(&redaction.id);
            rendered.unsigned.redacted_because = Some(Box::new(ClientEvent { content, ..self.bare(redaction) }));
        }
        let mut json = Vec::with_capacity(event.content_text().len() + USUAL_FRAME_BYTES);
        serde_json::to_writer(&mut json, &rendered).map_err(Error::invariant)?;
        json.pop();
        [r#","content":"#, &shown_content(event)?, "}"].iter().for_each(|part| json.extend(part.as_bytes()));
        self.viewer.allowance.spend(json.len())?;
        Raw::from_json_string(String::from_utf8(json).map_err(Error::invariant)?).map_err(Error::invariant)
    }
}

impl RoomView<'_> {
    pub(super) fn renderer(&self, form: Form) -> Renderer<'_> {
        Renderer { data: self.data(), view: Some(self), viewer: self.viewer, form, now_ms: self.hs.now_ms() }
    }

    /// An event that the viewer may see, with its place and their membership just after it.
    pub(super) fn visible(&self, id: &EventId) -> Result<(LogPos, StoredEvent, Membership)> {
        if let Some((_, event)) = self.data().find(id)?
            && let Fate::Logged(pos) = event.fate
            && let Some(access) = self.access_to(&mut AccessMemo::default(), &event)?
        {
            return Ok((pos, event, access.membership.unwrap_or(Membership::Leave)));
        }
        Err(unseen())
    }

    pub fn event<T>(&self, id: &EventId) -> Result<Raw<T>> {
        let (_, event, membership) = self.visible(id)?;
        self.renderer(Form::Full).render(&event, Some(membership))
    }
}

pub(super) fn unseen() -> Error {
    Error::not_found("There is no such event, or you may not see it.")
}

/// The viewer's own membership event, which they may always see, in the form of a sync response.
pub fn own_event<T>(
    standing: &Standing,
    hs: &RoomLayer,
    reader: &Reader,
    viewer: &Viewer,
    room: &RoomId,
) -> Result<Raw<T>> {
    let data = RoomData { read: reader, env: &hs.env, id: room };
    let renderer = Renderer { data, view: None, viewer, form: Form::Sync, now_ms: hs.now_ms() };
    match &standing.cause {
        Cause::Inside(event) => {
            let event = data.event(*event)?;
            // A merge has emptied the slot, and this is the event that it took back.
            if weft_event::pdu::field(event.content()?, "membership") != Some(standing.membership) {
                return Ok(Raw::from_json(RoomView::vacated(&event)?.into_json()));
            }
            renderer.render(&event, Some(standing.membership))
        }
        Cause::Outside(event) => renderer.render(event, Some(standing.membership)),
    }
}
