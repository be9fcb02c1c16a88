//! The events around one event.

use std::collections::{BTreeMap, BTreeSet};

use ruma::{
    EventId, OwnedUserId,
    api::client::filter::RoomEventFilter,
    events::{AnyStateEvent, AnyTimelineEvent},
    serde::Raw,
};
use weft_core::log::record::{
    event::LogPos,
    state::{Part, StateId},
};
use weft_event::{MEMBER, pdu::field};
use weft_store::{Result, db::Direction};

use super::{
    RoomView,
    render::Form,
    timeline::{MAX_PAGE, Seen},
};

pub struct Context {
    pub event: Raw<AnyTimelineEvent>,
    /// Nearest first, as is `after`.
    pub before: Vec<Raw<AnyTimelineEvent>>,
    pub after: Vec<Raw<AnyTimelineEvent>>,
    pub start: LogPos,
    pub end: LogPos,
    /// The state at the last of the events.
    state: StateId,
    senders: BTreeSet<OwnedUserId>,
}

impl RoomView<'_> {
    /// `limits` are for the events before and after.
    pub fn context(&self, id: &EventId, limits: (usize, usize), filter: &RoomEventFilter) -> Result<Context> {
        let (pos, event, membership) = self.visible(id)?;
        let floor = self.hole_ahead(pos, Direction::Backward)?.unwrap_or(LogPos::START);
        let (before, _) = self.walk(floor..pos, Direction::Backward, limits.0.min(MAX_PAGE / 2), filter)?;
        let (after, _) =
            self.walk(pos.next()..self.reach.end, Direction::Forward, limits.1.min(MAX_PAGE / 2), filter)?;
        let renderer = self.renderer(Form::Full);
        let render = |side: &[Seen]| -> Result<_> {
            side.iter().map(|seen| renderer.render(&seen.event, Some(seen.membership))).collect()
        };
        let (last_pos, last) = after.last().map_or((pos, &event), |last| (last.pos, &*last.event));
        let others = before.iter().chain(&after).map(|seen| &seen.event.sender);
        Ok(Context {
            event: renderer.render(&event, Some(membership))?,
            before: render(&before)?,
            after: render(&after)?,
            start: before.last().map_or(pos, |first| first.pos),
            end: last_pos.next(),
            state: last.states.map(|states| states.after).unwrap_or_default(),
            senders: others.chain([&event.sender]).cloned().collect(),
        })
    }

    pub fn state_in(&self, context: &Context, filter: &RoomEventFilter) -> Result<Vec<Raw<AnyStateEvent>>> {
        let (data, lazy) = (self.data(), !filter.lazy_load_options.is_disabled());
        let mut events = data.holders(context.state, if lazy { Part::Rest } else { Part::All })?;
        for sender in context.senders.iter().filter(|_| lazy) {
            events.extend(data.lookup(context.state, MEMBER, sender.as_str())?.map(|entry| entry.event));
        }
        self.render_all(Form::Full, filter, events)
    }

    /// The name and avatar that each sender had at the time.
    pub fn senders_in(&self, context: &Context) -> Result<BTreeMap<OwnedUserId, BTreeMap<&'static str, String>>> {
        let mut profiles = BTreeMap::new();
        for sender in &context.senders {
            if let Some(member) = self.data().state_event(context.state, MEMBER, sender.as_str())? {
                let member = self.unless_erased(&member)?;
                let content = member.content()?;
                let shown = super::state::Appearance::new(|key| field(content, key));
                let fields = [("displayname", shown.display_name), ("avatar_url", shown.avatar_url)];
                let fields = fields.map(|(key, text)| Some((key, text?)));
                profiles.insert(sender.clone(), fields.into_iter().flatten().collect());
            }
        }
        Ok(profiles)
    }
}
