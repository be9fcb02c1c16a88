//! Bundled aggregations. They are worked out for each viewer from the children that remain, so a redacted child, an
//! ignored sender, erased content and anything after the viewer left are never in one.

use std::ops::ControlFlow;

use ruma::{OwnedEventId, serde::Raw};
use serde::{Serialize, de::IgnoredAny};
use weft_core::log::{
    index::{REFERENCE, REPLACE, Relation, THREAD},
    record::event::StoredEvent,
};
use weft_event::{Membership, pdu::field};
use weft_store::{Result, db::Direction};

use super::{RoomView, render::Form, visibility::AccessMemo};

/// How many edits, and how many references, are read for one event.
const MAX_READ: usize = 100;

#[derive(Serialize)]
pub(super) struct Bundle {
    #[serde(rename = "m.thread", skip_serializing_if = "Option::is_none")]
    pub thread: Option<Thread>,
    #[serde(rename = "m.replace", skip_serializing_if = "Option::is_none")]
    edit: Option<Raw<()>>,
    #[serde(rename = "m.reference", skip_serializing_if = "Option::is_none")]
    references: Option<References>,
}

#[derive(Serialize)]
pub(super) struct Thread {
    latest_event: Raw<()>,
    count: usize,
    pub current_user_participated: bool,
}

#[derive(Serialize)]
struct References {
    chunk: Vec<Reference>,
}

#[derive(Serialize)]
struct Reference {
    event_id: OwnedEventId,
}

fn is_valid_edit(edit: &StoredEvent, original: &StoredEvent) -> Result<bool> {
    let has_content =
        edit.kind == "m.room.encrypted" || field::<IgnoredAny>(edit.content()?, "m.new_content").is_some();
    Ok(edit.kind == original.kind && edit.state_key.is_none() && has_content)
}

impl RoomView<'_> {
    /// The children that this renders have relations of their own, so they are no roots, and it recurses twice at most.
    pub(super) fn bundle(&self, parent: &StoredEvent, form: Form) -> Result<Option<Bundle>> {
        if !parent.has_children || parent.state_key.is_some() {
            return Ok(None);
        }
        let own_relation = Relation::of(parent.content()?).map(|relation| relation.rel_type);
        let editable = parent.redacted_by.is_none() && own_relation.as_deref() != Some(REPLACE);
        let ignored = self.hs.env.features.ignored_users(&self.reader, &self.viewer.user)?;
        let (mut replies, mut edits, mut references) = (Vec::new(), Vec::new(), Vec::new());
        let mut participated = parent.sender == self.viewer.user;
        self.data().children(&parent.id, ..self.reach.end, Direction::Backward, |_, child| {
            match child.rel_type.as_str() {
                _ if ignored.contains(&child.sender) => {}
                _ if self.erased_at(&child.sender)?.is_some()
                    && self.is_erased(&*self.data().shared(child.event)?)? => {}
                THREAD if own_relation.is_none() => {
                    participated |= child.sender == self.viewer.user;
                    replies.push(child.event);
                }
                REPLACE if editable && child.sender == parent.sender => edits.push(child.event),
                REFERENCE => references.push(child.event),
                _ => {}
            }
            Ok(ControlFlow::Continue(()))
        })?;

        let (renderer, mut memo) = (self.renderer(form), AccessMemo::default());
        let mut visible = |event| -> Result<Option<(StoredEvent, Option<Membership>)>> {
            let event = self.data().event(event)?;
            Ok(self.access_to(&mut memo, &event)?.map(|access| (event, access.membership.or(Some(Membership::Leave)))))
        };
        let mut thread = None;
        for (hidden, reply) in replies.iter().enumerate() {
            if let Some((reply, membership)) = visible(*reply)? {
                let (latest_event, count) = (renderer.render(&reply, membership)?, replies.len() - hidden);
                thread = Some(Thread { latest_event, count, current_user_participated: participated });
                break;
            }
        }
        let mut valid = Vec::new();
        for edit in edits.into_iter().take(MAX_READ) {
            if let Some(seen) = visible(edit)?
                && is_valid_edit(&seen.0, parent)?
            {
                valid.push(seen);
            }
        }
        let latest = valid.iter().max_by_key(|(edit, _)| (edit.ts, &edit.id));
        let edit = latest.map(|(edit, membership)| renderer.render(edit, *membership)).transpose()?;
        let mut chunk = Vec::new();
        for reference in references.into_iter().take(MAX_READ).rev() {
            chunk.extend(visible(reference)?.map(|(event, _)| Reference { event_id: event.id }));
        }
        let references = (!chunk.is_empty()).then_some(References { chunk });
        Ok((thread.is_some() || edit.is_some() || references.is_some()).then_some(Bundle { thread, edit, references }))
    }
}
