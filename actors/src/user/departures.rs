//! Leaving that the server does on users' behalf: a closed account leaves all of its rooms, and guests leave a room
//! that no longer admits them. The duty is stored with its cause, and one actor per account or room carries it out.

use std::time::Duration;

use async_trait::async_trait;
use ruma::{RoomId, UserId};
use serde_json::json;

use super::account;
use crate::{
    Error, Hs, Result,
    db::{Global, Notice, Seq, Table, Txn},
    membership,
    room::{Membership, Roster, ServerView, standings},
    shell::{Progress, Pumps, Work},
};

/// By the ID of the user or the room.
const DUE: Table<Global, (String, Seq), ()> = Table::new("departures");

pub(crate) fn queue(txn: &mut Txn, subject: &str) {
    DUE.of(&Global).within(subject).append(txn, &());
    txn.notify(Notice::Departure(subject.to_owned()));
}

/// A room that refuses the leave is passed over.
async fn leave(hs: &Hs, user: &UserId, room: &RoomId) -> Result<()> {
    match membership::leave(hs, user, room, json!({})).await {
        Err(error) if !error.is_transient() => hs.metrics.note(&error),
        outcome => outcome?,
    }
    Ok(())
}

async fn leave_everything(hs: &Hs, user: &UserId) -> Result<()> {
    let mut rooms = standings(&hs.reader(), user)?;
    rooms.retain(|(_, standing)| !matches!(standing.value.membership, Membership::Leave | Membership::Ban));
    // Declining an invite may wait on another server, so those come last.
    rooms.sort_by_key(|(_, standing)| standing.value.membership != Membership::Join);
    for (room, _) in rooms {
        leave(hs, user, &room).await?;
    }
    Ok(())
}

async fn evict_guests(hs: &Hs, room: &RoomId) -> Result<()> {
    if ServerView::own(hs, room)?.is_none() || hs.room(room, |room| room.admits_guests()).await? {
        return Ok(());
    }
    let members = Roster(&hs.reader()).members_on(room, hs.name())?;
    for user in members {
        if account(&hs.reader(), &user)?.is_some_and(|account| account.guest) {
            leave(hs, &user, room).await?;
        }
    }
    Ok(())
}

struct Usher(String);

#[async_trait]
impl Work for Usher {
    type Key = String;

    fn new(subject: String) -> Self {
        Self(subject)
    }

    async fn step(&mut self, hs: &Hs) -> Result<Progress> {
        let rows = DUE.of(&Global).within(&self.0);
        let due = rows.all(&hs.reader())?;
        if due.is_empty() {
            return Ok(Progress::Idle);
        }
        match UserId::parse(&self.0) {
            Ok(user) => leave_everything(hs, &user).await?,
            Err(_) => evict_guests(hs, &RoomId::parse(&self.0).map_err(Error::invariant)?).await?,
        }
        let deleted = hs.db.write(|txn| {
            due.iter().for_each(|(seq, ())| rows.delete(txn, seq));
            Ok(Progress::More)
        });
        deleted.await
    }
}

pub(crate) struct Departures(Pumps<Usher>);

impl Departures {
    pub fn new(idle: Duration) -> Self {
        Self(Pumps::new(idle))
    }

    pub fn resume(hs: &Hs) -> Result<()> {
        DUE.of(&Global).all(&hs.reader())?.iter().for_each(|((subject, _), ())| hs.departures.0.wake(hs, subject));
        Ok(())
    }

    pub fn hear(hs: &Hs, notice: &Notice) {
        if let Notice::Departure(subject) = notice {
            hs.departures.0.wake(hs, subject);
        }
    }
}

crate::catalog!(DUE);
