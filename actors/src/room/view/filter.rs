//! Clients' event filters.

use ruma::api::client::filter::{RoomEventFilter, UrlFilter};
use serde::de::IgnoredAny;

use crate::room::{event::StoredEvent, pdu::field};

/// Whether `text` matches `pattern`, in which `*` stands for any run of characters. Takes linear time.
fn wildcard(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |text, part| Some(text.split_once(part)?.1))).is_some()
}

pub(super) fn passes(filter: &RoomEventFilter, event: &StoredEvent) -> bool {
    let named = |patterns: &Vec<String>| patterns.iter().any(|pattern| wildcard(pattern, &event.kind));
    let has_url = || event.content().is_ok_and(|content| field::<IgnoredAny>(content, "url").is_some());
    filter.types.as_ref().is_none_or(named)
        && !named(&filter.not_types)
        && filter.senders.as_ref().is_none_or(|senders| senders.contains(&event.sender))
        && !filter.not_senders.contains(&event.sender)
        && filter.url_filter.is_none_or(|wanted| has_url() == (wanted == UrlFilter::EventsWithUrl))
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
