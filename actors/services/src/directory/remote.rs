//! Reads other servers' descriptions of rooms. A malformed field or item is left out, and the rest is kept.

use ruma::{
    api::federation::{
        directory::get_public_rooms_filtered::v1 as listing,
        space::{SpaceHierarchyParentSummary, get_hierarchy::v1 as hierarchy},
    },
    room::{JoinRuleSummary, RestrictedSummary, RoomSummary},
};
use weft_federation::Fields;

/// Reads a join rule. One that we don't know is taken to let nobody in.
fn join_rule(room: &Fields) -> JoinRuleSummary {
    let allowed = || RestrictedSummary::new(room.list("allowed_room_ids"));
    match room.get::<String>("join_rule").as_deref() {
        None if !room.has("join_rule") => JoinRuleSummary::Public,
        Some("public") => JoinRuleSummary::Public,
        Some("knock") => JoinRuleSummary::Knock,
        Some("private") => JoinRuleSummary::Private,
        Some("restricted") => JoinRuleSummary::Restricted(allowed()),
        Some("knock_restricted") => JoinRuleSummary::KnockRestricted(allowed()),
        _ => JoinRuleSummary::Invite,
    }
}

fn summary(room: &Fields) -> Option<RoomSummary> {
    let (flag, joined) = (|name| room.get(name).unwrap_or(false), room.get("num_joined_members").unwrap_or_default());
    let mut summary =
        RoomSummary::new(room.get("room_id")?, join_rule(room), flag("guest_can_join"), joined, flag("world_readable"));
    summary.canonical_alias = room.get("canonical_alias");
    summary.name = room.get("name");
    summary.topic = room.get("topic");
    summary.avatar_url = weft_room::valid_avatar(room.get("avatar_url")).map(Into::into);
    summary.room_type = room.get("room_type");
    summary.encryption = room.get("encryption");
    summary.room_version = room.get("room_version");
    Some(summary)
}

pub(super) fn hierarchy(answer: &Fields) -> Option<hierarchy::Response> {
    let room: Fields = answer.get("room")?;
    let mut read =
        hierarchy::Response::new(SpaceHierarchyParentSummary::new(summary(&room)?, room.list("children_state")));
    read.children = answer.list("children").iter().filter_map(summary).collect();
    read.inaccessible_children = answer.list("inaccessible_children");
    Some(read)
}

pub(super) fn listing(answer: &Fields) -> listing::Response {
    let mut page = listing::Response::new();
    page.chunk = answer.list("chunk").iter().filter_map(summary).map(Into::into).collect();
    page.total_room_count_estimate = answer.get("total_room_count_estimate");
    (page.prev_batch, page.next_batch) = (answer.get("prev_batch"), answer.get("next_batch"));
    page
}
