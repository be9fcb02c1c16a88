//! A room's state, for a user: the current one, or the one that they left.

use std::collections::BTreeMap;

use ruma::{MxcUri, OwnedUserId, api::client::filter::RoomEventFilter, serde::Raw};
use serde::Serialize;
use serde_json::value::RawValue;
use weft_core::log::record::{
    event::{EventNo, Mark},
    state::Part,
};
use weft_event::{Membership, pdu::field};
use weft_store::Result;

use super::{RoomView, filter::passes, render::Form};

/// How a member appears in a room.
#[derive(Serialize)]
pub struct Appearance {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub display_name: Option<String>,
    pub avatar_url: Option<String>,
}

impl Appearance {
    /// `text` gives a field of a member event or a profile.
    pub(super) fn new(text: impl Fn(&str) -> Option<String>) -> Self {
        Self { display_name: text("displayname"), avatar_url: valid_avatar(text("avatar_url")) }
    }
}

/// `url`, if it is one that clients can take for an avatar's.
pub fn valid_avatar(url: Option<String>) -> Option<String> {
    url.filter(|url| <&MxcUri>::from(url.as_str()).is_valid())
}

impl RoomView<'_> {
    pub(super) fn render_all<T>(
        &self,
        form: Form,
        filter: &RoomEventFilter,
        mut events: Vec<EventNo>,
    ) -> Result<Vec<Raw<T>>> {
        events.sort();
        let renderer = self.renderer(form);
        let mut rendered = Vec::with_capacity(events.len());
        for event in events {
            let event = self.data().shared(event)?;
            if passes(filter, &event) {
                rendered.push(renderer.render(&event, None)?);
            }
        }
        Ok(rendered)
    }

    pub fn state<T>(&self) -> Result<Vec<Raw<T>>> {
        self.render_all(Form::Full, &RoomEventFilter::default(), self.data().holders(self.reach.state, Part::All)?)
    }

    /// As [`Self::state`], with each event rendered only when it is taken.
    pub fn state_events<T>(&self) -> Result<impl Iterator<Item = Result<Raw<T>>> + Clone> {
        Ok(self.render_lazily(self.data().holders(self.reach.state, Part::All)?))
    }

    fn render_lazily<T>(&self, mut events: Vec<EventNo>) -> impl Iterator<Item = Result<Raw<T>>> + Clone {
        events.sort();
        let (renderer, count) = (self.renderer(Form::Full), events.len());
        events.into_iter().map(move |event| renderer.render(&*self.data().one_of(count, event)?, None))
    }

    pub fn state_event<T>(&self, kind: &str, key: &str) -> Result<Option<Raw<T>>> {
        let event = self.data().state_event(self.reach.state, kind, key)?;
        event.map(|event| self.renderer(Form::Full).render(&event, None)).transpose()
    }

    pub fn state_content(&self, kind: &str, key: &str) -> Result<Option<Box<RawValue>>> {
        let event = self.data().state_event(self.reach.state, kind, key)?;
        event.map(|event| Ok(self.unless_erased(&event)?.content()?.to_owned())).transpose()
    }

    /// The membership events that `wanted` picks, at the place that `token` names or at the viewer's reach. There may be
    /// tens of thousands, so each is rendered only when it is taken.
    pub fn members<T>(
        &self,
        token: Option<&str>,
        wanted: impl Fn(Membership) -> bool,
    ) -> Result<impl Iterator<Item = Result<Raw<T>>> + Clone> {
        let state = token.map_or(Ok(self.reach.state), |token| self.state_at(token))?;
        let mut entries = self.data().gather(state, Part::Members, |(_, entry)| *entry)?;
        entries.retain(|entry| entry.membership.is_some_and(&wanted));
        Ok(self.render_lazily(entries.into_iter().map(|entry| entry.event).collect()))
    }

    pub fn joined_members(&self) -> Result<BTreeMap<OwnedUserId, Appearance>> {
        self.require_present()?;
        let mut members = BTreeMap::new();
        for (_, entry) in self.data().entries(self.head.mark.state, Part::Members)? {
            if entry.membership == Some(Membership::Join) {
                let event = self.data().one_of(self.head.joined as usize, entry.event)?;
                let content = event.content()?;
                let mut appearance = Appearance::new(|key| field(content, key));
                // Programs expect the key, which Synapse gives as null. The spec allows only a string.
                appearance.display_name.get_or_insert_default();
                members.insert(event.sender.clone(), appearance);
            }
        }
        Ok(members)
    }

    pub fn was_joined(&self, mark: Mark) -> Result<bool> {
        Ok(self.membership_in(mark.state)? == Some(Membership::Join))
    }
}
