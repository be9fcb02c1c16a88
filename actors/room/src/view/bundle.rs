//! Bundled aggregations. They are worked out for each viewer from the children that remain, so a redacted child, an
//! ignored sender, erased content and anything after the viewer left are never in one.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::ControlFlow,
};

use ruma::{OwnedEventId, OwnedUserId, UserId, serde::Raw};
use serde::{Serialize, de::IgnoredAny};
use weft_core::log::{
    index::{REFERENCE, REPLACE, Relation, THREAD},
    record::event::{EventNo, LogPos, StoredEvent},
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

fn is_editable(event: &StoredEvent) -> Result<bool> {
    let is_edit = Relation::of(event.content()?).is_some_and(|relation| relation.rel_type == REPLACE);
    Ok(event.state_key.is_none() && event.redacted_by.is_none() && !is_edit)
}

fn is_valid_edit(edit: &StoredEvent, original: &StoredEvent) -> Result<bool> {
    let has_content =
        edit.kind == "m.room.encrypted" || field::<IgnoredAny>(edit.content()?, "m.new_content").is_some();
    Ok(edit.kind == original.kind && edit.state_key.is_none() && has_content)
}

/// One event's bundle, as it is gathered for one viewer.
struct Bundler<'a> {
    view: &'a RoomView<'a>,
    parent: &'a StoredEvent,
    form: Form,
    ignored: BTreeSet<OwnedUserId>,
    memo: AccessMemo,
}

impl RoomView<'_> {
    /// The children that this renders have relations of their own, so they are no roots, and it recurses twice at most.
    pub(super) fn bundle(&self, parent: &StoredEvent, form: Form) -> Result<Option<Bundle>> {
        if !parent.has_children || parent.state_key.is_some() {
            return Ok(None);
        }
        let (own_relation, editable) = (Relation::of(parent.content()?), is_editable(parent)?);
        let ignored = self.hs.env.features.ignored_users(&self.reader, &self.viewer.user)?;
        let mut bundler = Bundler { view: self, parent, form, ignored, memo: AccessMemo::default() };
        let thread = if own_relation.is_none() { bundler.thread()? } else { None };
        let (edit, references) = (if editable { bundler.edit()? } else { None }, bundler.references()?);
        Ok((thread.is_some() || edit.is_some() || references.is_some()).then_some(Bundle { thread, edit, references }))
    }

    /// The edit that is bundled with `parent`, of those before `end`.
    pub(super) fn latest_edit(&self, parent: &StoredEvent, end: LogPos) -> Result<Option<OwnedEventId>> {
        if !parent.has_children || !is_editable(parent)? {
            return Ok(None);
        }
        let ignored = self.hs.env.features.ignored_users(&self.reader, &self.viewer.user)?;
        let mut bundler = Bundler { view: self, parent, form: Form::Full, ignored, memo: AccessMemo::default() };
        Ok(bundler.latest_edit(end.min(self.reach.end))?.map(|(edit, _)| edit.id))
    }
}

impl Bundler<'_> {
    fn is_left_out(&self, sender: &UserId, event: EventNo) -> Result<bool> {
        Ok(self.ignored.contains(sender)
            || self.view.erased_at(sender)?.is_some() && self.view.is_erased(&*self.view.data().shared(event)?)?)
    }

    /// A child that the viewer may see, with their membership just after it.
    fn visible(&mut self, event: EventNo) -> Result<Option<(StoredEvent, Option<Membership>)>> {
        let event = self.view.data().event(event)?;
        let access = self.view.access_to(&mut self.memo, &event)?;
        Ok(access.map(|access| (event, access.membership.or(Some(Membership::Leave)))))
    }

    fn thread(&mut self) -> Result<Option<Thread>> {
        let (view, root) = (self.view, &self.parent.id);
        let (mut latest, mut later) = (None, BTreeMap::<OwnedUserId, u32>::new());
        view.data().children_of_type(root, THREAD).scan(&view.reader, .., Direction::Backward, |pos, reply| {
            if pos < view.reach.end && !self.is_left_out(&reply.sender, reply.event)? {
                latest = self.visible(reply.event)?.map(|seen| (pos, seen));
            }
            *later.entry(reply.sender).or_default() += u32::from(latest.is_none());
            Ok(if latest.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        let Some((pos, (reply, membership))) = latest else { return Ok(None) };
        let all = view.data().replies(root, None)?;
        let count = all.saturating_sub(later.values().sum::<u32>() + self.left_out_before(pos, all, &later)?);
        let own = view.data().children_by(root, THREAD, &view.viewer.user);
        Ok(Some(Thread {
            latest_event: view.renderer(self.form).render(&reply, membership)?,
            count: count as usize,
            current_user_participated: self.parent.sender == view.viewer.user
                || own.first(&view.reader, ..)?.is_some_and(|(pos, _)| pos < view.reach.end),
        }))
    }

    /// How many of the thread's `all` replies lie before `end` and are left out. `later` counts the others by sender.
    fn left_out_before(&self, end: LogPos, all: u32, later: &BTreeMap<OwnedUserId, u32>) -> Result<u32> {
        let (view, root, mut count) = (self.view, &self.parent.id, 0);
        // Either those who could be left out or those who replied are gone through, whichever are fewer.
        let mut senders = BTreeSet::from_iter(view.hs.env.features.erased_users(&view.reader, all as usize)?);
        senders.extend(self.ignored.iter().take(all as usize).cloned());
        if senders.len() >= all as usize {
            senders = view.data().repliers(root)?.into_iter().collect();
        }
        for sender in senders {
            if self.ignored.contains(&sender) {
                count += view.data().replies(root, Some(&sender))?.saturating_sub(*later.get(&sender).unwrap_or(&0));
            } else if view.erased_at(&sender)?.is_some() {
                view.data().children_by(root, THREAD, &sender).scan(
                    &view.reader,
                    ..end,
                    Direction::Forward,
                    |_, reply| {
                        count += u32::from(self.is_left_out(&sender, reply)?);
                        Ok(ControlFlow::Continue(()))
                    },
                )?;
            }
        }
        Ok(count)
    }

    fn edit(&mut self) -> Result<Option<Raw<()>>> {
        let latest = self.latest_edit(self.view.reach.end)?;
        latest.map(|(edit, membership)| self.view.renderer(self.form).render(&edit, membership)).transpose()
    }

    fn latest_edit(&mut self, end: LogPos) -> Result<Option<(StoredEvent, Option<Membership>)>> {
        let (view, parent, mut valid) = (self.view, self.parent, Vec::new());
        let edits = view.data().children_by(&parent.id, REPLACE, &parent.sender);
        let mut read = 0;
        edits.scan(&view.reader, ..end, Direction::Backward, |_, edit| {
            read += 1;
            if !self.is_left_out(&parent.sender, edit)?
                && let Some(seen) = self.visible(edit)?
                && is_valid_edit(&seen.0, parent)?
            {
                valid.push(seen);
            }
            Ok(if read < MAX_READ { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(valid.into_iter().max_by(|(a, _), (b, _)| (a.ts, &a.id).cmp(&(b.ts, &b.id))))
    }

    fn references(&mut self) -> Result<Option<References>> {
        let (view, mut chunk, mut read) = (self.view, Vec::new(), 0);
        let references = view.data().children_of_type(&self.parent.id, REFERENCE);
        references.scan(&view.reader, ..view.reach.end, Direction::Backward, |_, child| {
            if !self.is_left_out(&child.sender, child.event)? {
                read += 1;
                chunk.extend(self.visible(child.event)?.map(|(event, _)| Reference { event_id: event.id }));
            }
            Ok(if read < MAX_READ { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        chunk.reverse();
        Ok((!chunk.is_empty()).then_some(References { chunk }))
    }
}
