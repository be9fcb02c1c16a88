//! Email pushers: a round that mails each subscriber a list of the rooms in which notifications have stayed unread.
//!
//! A round tells only of what had arrived when the round before it began.

use std::{ops::Bound, sync::Arc, time::Duration};

use async_trait::async_trait;
use ruma::{OwnedUserId, UserId, api::client::push};
use weft_accounts::{
    digest_records::{DIGESTS, Subscription},
    letters::{Letter, Matter, Unread, post},
    user::{identities, list_devices},
};
use weft_event::Membership;
use weft_room::{NO_DEVICE, Viewer, standings};
use weft_store::{
    Error, Result,
    db::{Global, Position, Stamped, Txn},
    shell::{Progress, Work},
};

use super::{
    counter::{as_member, whole_tally},
    evaluator::Evaluator,
    sender::previewed,
};
use crate::SyncLayer;

/// In rounds, the pause after a digest. It doubles with each that the user does not come back after, up to 32 times this.
const FIRST_PAUSE: u64 = 6;
const DOUBLINGS: u32 = 5;

/// Nothing up to `since` is told of. For the user's turn.
pub fn subscribe(txn: &mut Txn, user: &UserId, pusher: &push::Pusher, since: Position) -> Result<()> {
    let address = pusher.ids.pushkey.to_lowercase();
    if identities::address_owner(txn, identities::email(&address))?.as_deref() != Some(user) {
        let message = "Add that address to your account first.";
        return Err(Error::bad_request(ruma::api::error::ErrorCode::ThreepidNotFound, message));
    }
    let json = serde_json::to_string(pusher).map_err(Error::bad_json)?;
    let old = DIGESTS.of(&Global).get(txn, (user, &address))?;
    let old = old.unwrap_or(Subscription { since, sent_ms: 0, unheeded: 0, json: String::new() });
    DIGESTS.of(&Global).put(txn, (user, &address), &Subscription { json, ..old });
    Ok(())
}

/// The rooms with unread notifications that arrived after `since`, and up to `ripe`.
#[expect(clippy::disallowed_methods, reason = "it acts for a user who set this up")]
fn unread(hs: &Arc<SyncLayer>, user: &UserId, since: Position, ripe: Position) -> Result<Vec<Unread>> {
    let (reader, viewer, mut rooms) =
        (hs.reader(), Viewer::new(user.to_owned(), NO_DEVICE.to_string().into()), Vec::new());
    for (room, Stamped { at, value: standing }) in standings(&reader, user)? {
        if standing.membership == Membership::Invite
            && since < at
            && at <= ripe
            && Evaluator::of(hs, &reader, user, None)?.invite(hs, &reader, &viewer, &room, &standing)?.is_some()
        {
            let name = previewed(&standing, "m.room.name", "", "name");
            rooms.push(Unread {
                name: name.unwrap_or_else(|| format!("a chat with {}", standing.sender)),
                messages: None,
            });
        }
        let joined = as_member(hs, user, &room, |view| {
            let (start, end) = (view.mark_at(since)?.end, view.mark_at(ripe)?.end);
            if start >= end {
                return Ok(None);
            }
            let places =
                Vec::from_iter(whole_tally(hs, view)?.unread.places().from(start).take_while(|pos| *pos < end));
            let Some(&last) = places.last() else { return Ok(None) };
            let mut name = view.name()?.or(view.state_text("m.room.canonical_alias", "", "alias")?);
            view.notifiable_events(&hs.push.gists, last..last.next(), &mut 1, |event| {
                name.get_or_insert_with(|| format!("a chat with {}", event.sender()));
                Ok(std::ops::ControlFlow::Continue(()))
            })?;
            Ok(Some(Unread { name: name.unwrap_or_default(), messages: Some(places.len() as u32) }))
        });
        rooms.extend(joined?.flatten());
    }
    Ok(rooms)
}

#[derive(Default)]
pub(super) struct Round {
    /// Where the store was when the round before began, and when this one did.
    ripe: Position,
    begun: Option<Position>,
    last: Option<(OwnedUserId, String)>,
}

impl Round {
    async fn serve(
        &self,
        hs: &Arc<SyncLayer>,
        (user, to): (OwnedUserId, String),
        old: Subscription,
        round_ms: u64,
    ) -> Result<()> {
        let (now_ms, ripe, devices) = (hs.now_ms(), self.ripe, list_devices(&hs.reader(), &user)?);
        let is_back =
            devices.iter().any(|(_, device)| device.seen.as_ref().is_some_and(|seen| seen.at_ms > old.sent_ms));
        let unheeded = if is_back { 0 } else { old.unheeded };
        if old.since >= ripe || now_ms.abs_diff(old.sent_ms) < (round_ms * FIRST_PAUSE) << unheeded.min(DOUBLINGS) {
            return Ok(());
        }
        let (this, reader) = (hs.clone(), user.clone());
        let rooms = hs.rt.tasks.blocking(move || unread(&this, &reader, old.since, ripe)).await;
        let rooms = rooms.ok_or_else(|| Error::invariant("a digest panicked"))??;
        if rooms.is_empty() {
            return Ok(());
        }
        let turn = hs.user(&user, move |txn, user| {
            if let Some(Subscription { json, .. }) = DIGESTS.of(&Global).get(txn, (user, &to))? {
                let new = Subscription { since: ripe, sent_ms: now_ms, unheeded: unheeded + 1, json };
                DIGESTS.of(&Global).put(txn, (user, &to), &new);
                post(txn, &Letter { to, since_ms: now_ms, matter: Matter::Digest(user.to_owned(), rooms) });
            }
            Ok(())
        });
        turn.await
    }
}

#[async_trait]
impl Work for Round {
    type Layer = SyncLayer;
    type Key = &'static str;

    fn new(_: &'static str) -> Self {
        Self::default()
    }

    async fn step(&mut self, hs: &Arc<SyncLayer>) -> Result<Progress> {
        let Some(settings) = &hs.config.email else { return Ok(Progress::Idle) };
        let (reader, round) = (hs.reader(), Duration::from_secs(settings.digest_seconds.get().into()));
        let begun = *self.begun.get_or_insert(reader.position);
        let rest = (self.last.clone().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let Some((key, subscription)) = DIGESTS.of(&Global).first(&reader, rest)? else {
            *self = Self { ripe: begun, ..Self::default() };
            return Ok(Progress::IdleFor(round));
        };
        // One that fails holds up no other, and has its turn again in the next round.
        let served = self.serve(hs, key.clone(), subscription, round.as_secs() * 1000).await;
        served.unwrap_or_else(|error| hs.metrics.note(&error));
        self.last = Some(key);
        Ok(Progress::More)
    }
}
