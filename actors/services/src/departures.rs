//! Leaving that the server does on users' behalf: a closed account leaves all of its rooms, and guests leave a room
//! that no longer admits them. The duty is stored with its cause, and one actor per account or room carries it out.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use ruma::{RoomId, UserId};
use serde_json::Map;
use weft_accounts::user::{
    account,
    departures::{DUE, EXPELLED},
};
use weft_event::Membership;
use weft_room::{OwnView, Roster, standing, standings};
use weft_store::{
    Error, Result,
    db::{Global, Notice},
    planted,
    shell::{Progress, Pumps, Work},
};

use crate::{
    ServiceLayer,
    guests::admits_guests,
    membership::{self, Moderation},
};

/// A room that refuses the leave is passed over.
async fn leave(hs: &Arc<ServiceLayer>, user: &UserId, room: &RoomId) -> Result<()> {
    match membership::leave(hs, user, room, Map::new()).await {
        Err(error) if !error.is_transient() => hs.metrics.note(&error),
        outcome => outcome?,
    }
    Ok(())
}

/// Takes back the invites that `user` has sent to `room`. Where the room's rules don't let them, a local invitee declines.
async fn withdraw_invites(hs: &Arc<ServiceLayer>, user: &UserId, room: &RoomId) -> Result<()> {
    let invitees = OwnView::open(hs, room)?.map(|view| view.invited_by(user)).transpose()?;
    for invitee in invitees.into_iter().flatten().filter(|_| !planted!("spammers_invites_stay")) {
        match membership::moderate(hs, room, user, &invitee, Moderation::Kick, Map::new()).await {
            Err(error) if !error.is_transient() => hs.metrics.note(&error),
            outcome => outcome?,
        }
        let standing = standing(&hs.reader(), &invitee, room)?;
        if standing.is_some_and(|it| it.value.membership == Membership::Invite && it.value.sender == user) {
            leave(hs, &invitee, room).await?;
        }
    }
    Ok(())
}

async fn leave_everything(hs: &Arc<ServiceLayer>, user: &UserId) -> Result<()> {
    let mut rooms = standings(&hs.reader(), user)?;
    if EXPELLED.of(user).get(&hs.reader(), ())?.is_some() {
        for (room, _) in &rooms {
            withdraw_invites(hs, user, room).await?;
        }
        let turn = hs.user(user, |txn, user| {
            EXPELLED.of(user).delete(txn, ());
            Ok(())
        });
        turn.await?;
    }
    rooms.retain(|(_, standing)| !matches!(standing.value.membership, Membership::Leave | Membership::Ban));
    // Declining an invite may wait on another server, so those come last.
    rooms.sort_by_key(|(_, standing)| standing.value.membership != Membership::Join);
    for (room, _) in rooms {
        leave(hs, user, &room).await?;
    }
    Ok(())
}

async fn evict(hs: &Arc<ServiceLayer>, room: &RoomId) -> Result<()> {
    crate::orphans::evict(hs, room).await?;
    if OwnView::open(hs, room)?.is_none() || hs.room(room, admits_guests).await? {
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

struct DepartureWorker(String);

#[async_trait]
impl Work for DepartureWorker {
    type Layer = ServiceLayer;
    type Key = String;

    fn new(subject: String) -> Self {
        Self(subject)
    }

    async fn step(&mut self, hs: &Arc<ServiceLayer>) -> Result<Progress> {
        let rows = DUE.of(&Global).within(&self.0);
        let due = rows.all(&hs.reader())?;
        if due.is_empty() {
            return Ok(Progress::Idle);
        }
        match UserId::parse(&self.0) {
            Ok(user) => leave_everything(hs, &user).await?,
            Err(_) => evict(hs, &RoomId::parse(&self.0).map_err(Error::invariant)?).await?,
        }
        let deleted = hs.db.write(|txn| {
            due.iter().for_each(|(seq, ())| rows.delete(txn, seq));
            Ok(Progress::More)
        });
        deleted.await
    }
}

pub struct Departures(Pumps<DepartureWorker>);

impl Departures {
    pub fn new(idle: Duration) -> Self {
        Self(Pumps::new(idle))
    }

    pub fn resume(hs: &Arc<ServiceLayer>) -> Result<()> {
        DUE.of(&Global).all(&hs.reader())?.iter().for_each(|((subject, _), ())| hs.departures.0.wake(hs, subject));
        Ok(())
    }

    pub fn hear(hs: &Arc<ServiceLayer>, notice: &Notice) {
        if let Notice::Departure(subject) = notice {
            hs.departures.0.wake(hs, subject);
        }
    }
}
