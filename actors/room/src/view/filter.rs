//! Clients' event filters.

use ruma::{
    OwnedUserId, RoomId, UInt, UserId,
    api::client::filter::{Filter, RoomEventFilter, UrlFilter},
};
use serde::{Deserialize, de::IgnoredAny};
use weft_core::log::{index::Relation, record::event::StoredEvent};
use weft_event::pdu::field;

/// Whether `text` matches `pattern`, in which `*` stands for any run of characters. Takes linear time.
fn wildcard(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |text, part| Some(text.split_once(part)?.1))).is_some()
}

/// What the filters of all sections have in common.
#[derive(Clone, Copy)]
pub struct SectionFilter<'a> {
    types: Option<&'a [String]>,
    not_types: &'a [String],
    senders: Option<&'a [OwnedUserId]>,
    not_senders: &'a [OwnedUserId],
    pub limit: Option<UInt>,
}

macro_rules! sieve_from {
    ($($filter:ty),*) => {$(
        impl<'a> From<&'a $filter> for SectionFilter<'a> {
            fn from(filter: &'a $filter) -> Self {
                Self {
                    types: filter.types.as_deref(),
                    not_types: &filter.not_types,
                    senders: filter.senders.as_deref(),
                    not_senders: &filter.not_senders,
                    limit: filter.limit,
                }
            }
        }
    )*};
}
sieve_from!(Filter, RoomEventFilter);

impl SectionFilter<'_> {
    pub fn admits_type(self, kind: &str) -> bool {
        let named = |patterns: &[String]| patterns.iter().any(|pattern| wildcard(pattern, kind));
        self.types.is_none_or(named) && !named(self.not_types)
    }

    pub fn admits_sender(self, sender: &UserId) -> bool {
        let named = |users: &[OwnedUserId]| users.iter().any(|user| user == sender);
        self.senders.is_none_or(named) && !named(self.not_senders)
    }
}

/// Whether the filter lets anything of `room` through.
pub fn covers(filter: &RoomEventFilter, room: &RoomId) -> bool {
    let named = |rooms: &Vec<ruma::OwnedRoomId>| rooms.iter().any(|named| named == room);
    filter.rooms.as_ref().is_none_or(named) && !named(&filter.not_rooms)
}

pub(super) fn passes(filter: &RoomEventFilter, event: &StoredEvent) -> bool {
    let has_url = || event.content().is_ok_and(|content| field::<IgnoredAny>(content, "url").is_some());
    SectionFilter::from(filter).admits_type(&event.kind)
        && SectionFilter::from(filter).admits_sender(&event.sender)
        && filter.url_filter.is_none_or(|wanted| has_url() == (wanted == UrlFilter::EventsWithUrl))
}

/// Whether some event may fail to pass `filter`.
pub(super) fn is_selective(filter: &RoomEventFilter) -> bool {
    let by_type = filter.types.is_some() || !filter.not_types.is_empty();
    by_type || filter.senders.is_some() || !filter.not_senders.is_empty() || filter.url_filter.is_some()
}

/// The keys of a filter that select events by how they relate to another (MSC3874). ruma's filter drops them.
#[derive(Default, Deserialize)]
pub struct RelationFilter {
    #[serde(rename = "org.matrix.msc3874.rel_types")]
    types: Option<Vec<String>>,
    #[serde(rename = "org.matrix.msc3874.not_rel_types")]
    not_types: Option<Vec<String>>,
}

impl RelationFilter {
    pub(super) fn is_empty(&self) -> bool {
        self.types.is_none() && self.not_types.is_none()
    }

    pub(super) fn passes(&self, event: &StoredEvent) -> bool {
        if self.is_empty() {
            return true;
        }
        let relation = event.content().ok().and_then(Relation::of);
        let names = |types: &Vec<String>| relation.as_ref().is_some_and(|it| types.contains(&it.rel_type));
        self.types.as_ref().is_none_or(names) && !self.not_types.as_ref().is_some_and(names)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_star_stands_for_any_run_of_characters() {
        for (pattern, expected) in [("m.*", true), ("*", true), ("m.*.*e", true), ("m.room", false), ("*x*", false)] {
            assert_eq!(super::wildcard(pattern, "m.room.name"), expected, "{pattern}");
        }
        assert!(!super::wildcard("ab*ba", "aba"));
    }
}
