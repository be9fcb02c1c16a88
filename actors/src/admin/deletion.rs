//! Deleting a room. The duty is stored before it is acknowledged, and one actor per room carries it out in stages, each
//! of which is safe to repeat after a crash. The room is closed throughout.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use ruma::{
    OwnedRoomAliasId, OwnedRoomId, OwnedUserId, RoomId, api::client::room::create_room::v3::RoomPreset,
    events::room::message::RoomMessageEventContent,
};
use serde::{Deserialize, Serialize};
use serde_json::Map;
use weft_event::Membership;
use weft_room::{OwnView, purge};
use weft_services::{
    ServiceLayer, create,
    directory::{alias, public},
    drafts, membership,
};
use weft_store::{
    Error, Result, StoreLayer,
    db::{Global, Notice, Table},
    shell::{Progress, Pumps, Work},
};
use weft_sync::SyncLayer;

use super::{Admin, closure::BLOCKED};
use crate::Hs;

/// Each room's latest deletion.
pub(super) const DELETIONS: Table<Global, OwnedRoomId, Deletion> = Table::new("deletions");

/// If no other server takes one of the room's last events for this long, the purge goes on without them.
const DELIVERY_PAUSE: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(50);

/// A new room that tells the members what became of the old one.
#[derive(Clone, Serialize, Deserialize)]
pub struct NewRoom {
    pub creator: OwnedUserId,
    pub name: String,
    pub message: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Evicting,
    Purging,
    Complete,
    Failed(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Deletion {
    pub id: String,
    pub stage: Stage,
    purge: bool,
    /// The conformance commitments are drawn from the name that this field had.
    #[serde(rename = "refuge")]
    room_to_make: Option<NewRoom>,
    pub new_room: Option<OwnedRoomId>,
    /// The local members and aliases that the room had.
    pub members: Vec<OwnedUserId>,
    pub aliases: Vec<OwnedRoomAliasId>,
}

impl Deletion {
    pub fn is_active(&self) -> bool {
        matches!(self.stage, Stage::Evicting | Stage::Purging)
    }
}

impl Admin {
    /// Starts a deletion, and gives its ID. Without `purge`, the members leave and the history stays.
    pub async fn delete_room(
        &self,
        room: OwnedRoomId,
        block: bool,
        purge: bool,
        room_to_make: Option<NewRoom>,
    ) -> Result<String> {
        if let Some(room_to_make) = &room_to_make
            && self.account(&room_to_make.creator)?.deactivated
        {
            return Err(Error::invalid_param("The new room's creator is deactivated."));
        }
        if !block && OwnView::open(&self.hs, &room)?.is_none() {
            return Err(Error::not_found("There is no such room."));
        }
        tracing::info!(admin = %self.user(), %room, block, purge, "an admin deletes a room");
        let (hs, admin) = (self.hs.clone(), self.user().to_owned());
        let turn = self.hs.rooms.turn(room.clone(), move |txn, _| {
            if DELETIONS.of(&Global).get(txn, &room)?.is_some_and(|old| old.is_active()) {
                return Err(Error::invalid_param("That room is being deleted already."));
            }
            let deletion = Deletion {
                id: hs.rt.entropy.token(16),
                stage: Stage::Evicting,
                purge,
                room_to_make,
                new_room: None,
                members: weft_room::Roster(txn).members_on(&room, hs.name())?,
                aliases: alias::all_of(txn, &room)?,
            };
            if block {
                BLOCKED.of(&Global).put(txn, &room, &admin);
            }
            DELETIONS.of(&Global).put(txn, &room, &deletion);
            txn.notify(Notice::Deletion(room));
            Ok(deletion.id)
        });
        turn.await
    }

    pub fn deletions(&self) -> Result<Vec<(OwnedRoomId, Deletion)>> {
        DELETIONS.of(&Global).all(&self.hs.reader())
    }

    pub async fn await_deletion(&self, room: &RoomId) -> Result<Deletion> {
        loop {
            let deletion = DELETIONS.of(&Global).require(&self.hs.reader(), room)?;
            if !deletion.is_active() {
                return Ok(deletion);
            }
            self.hs.rt.clock.sleep(POLL).await;
        }
    }
}

/// The new room's first batch has its message, and records it in the deletion, so that a crash never makes a second.
async fn create_new_room(
    hs: &Arc<ServiceLayer>,
    old: &RoomId,
    deletion: &Deletion,
    room_to_make: &NewRoom,
) -> Result<OwnedRoomId> {
    let mut request = drafts::read_only_room(&room_to_make.name)?;
    request.preset = Some(RoomPreset::PublicChat);
    let message = drafts::message(&room_to_make.creator, RoomMessageEventContent::text_plain(&room_to_make.message))?;
    let (old, deletion) = (old.to_owned(), deletion.clone());
    let record = move |room: &mut weft_room::Room<'_>| {
        room.send(message.clone(), None)?;
        DELETIONS.of(&Global).put(room.txn, &old, &Deletion { new_room: Some(room.id.to_owned()), ..deletion.clone() });
        Ok(())
    };
    create::create_room_with(hs, &room_to_make.creator, request, record).await
}

/// Ends every local user's membership, invite and knock, and takes the room out of the directories.
async fn evict(hs: &Arc<ServiceLayer>, room: &RoomId, deletion: &Deletion) -> Result<()> {
    // This waits for any remote join that began before the room was closed, so that its user is evicted too.
    drop(hs.joins.lock(room.to_owned()).await);
    let mut present = purge::present(&hs.reader(), room)?;
    // Joined users leave last, because declining an invite needs no other server while someone here is still joined.
    present.sort_by_key(|(_, membership)| *membership == Membership::Join);
    for (user, _) in present {
        membership::leave(hs, &user, room, Map::new()).await?;
    }
    public::withdraw(hs, room).await?;
    let Some(new_room) = &deletion.new_room else {
        for name in alias::all_of(&hs.reader(), room)? {
            alias::release(hs, &name, room).await?;
        }
        return Ok(());
    };
    for user in &deletion.members {
        match membership::join(hs, user, new_room, Vec::new(), Map::new()).await {
            // Guests and suspended users can't join the new room, which does not fail the deletion.
            Err(error) if !error.is_transient() => hs.metrics.note(&error),
            outcome => outcome?,
        }
    }
    alias::transfer(hs, room, new_room).await
}

/// Waits for as long as other servers and application services keep taking the room's last events.
async fn await_delivery(hs: &StoreLayer, room: &RoomId) -> Result<()> {
    let mut before = usize::MAX;
    loop {
        let owed = count_owed(&hs.reader(), room)?;
        if owed == 0 || owed >= before {
            return Ok(());
        }
        before = owed;
        hs.rt.clock.sleep(DELIVERY_PAUSE).await;
    }
}

async fn advance(hs: &SyncLayer, room: &RoomId, deletion: &mut Deletion) -> Result<()> {
    if let Some(room_to_make) = deletion.room_to_make.take() {
        deletion.new_room = Some(create_new_room(hs, room, deletion, &room_to_make).await?);
    } else if deletion.stage == Stage::Evicting {
        evict(hs, room, deletion).await?;
        if deletion.purge {
            await_delivery(hs, room).await?;
            purge::retire(hs, room).await?;
        }
        deletion.stage = if deletion.purge { Stage::Purging } else { Stage::Complete };
    } else {
        for user in purge::known(&hs.reader(), room)? {
            weft_accounts::account_data::threads::forget_room(hs, &user, room.to_owned()).await?;
        }
        purge::erase(hs, room).await?;
        hs.forget_room(room);
        deletion.stage = Stage::Complete;
    }
    Ok(())
}

struct Deleter(OwnedRoomId);

#[async_trait]
impl Work for Deleter {
    type Layer = crate::Homeserver;
    type Key = OwnedRoomId;

    fn new(room: OwnedRoomId) -> Self {
        Self(room)
    }

    async fn step(&mut self, hs: &Hs) -> Result<Progress> {
        let (room, rows) = (self.0.clone(), DELETIONS.of(&Global));
        let Some(mut deletion) = rows.get(&hs.reader(), &room)?.filter(Deletion::is_active) else {
            return Ok(Progress::Idle);
        };
        match advance(hs, &room, &mut deletion).await {
            // A half-purged room must stay closed, so only an eviction can be given up.
            Err(error) if !error.is_transient() && deletion.stage == Stage::Evicting => {
                hs.metrics.note(&error);
                deletion.stage = Stage::Failed(error.to_string());
            }
            outcome => outcome?,
        }
        let turn = hs.rooms.turn(room.clone(), move |txn, cache| {
            *cache = Default::default();
            rows.put(txn, room, &deletion);
            Ok(Progress::More)
        });
        turn.await
    }
}

pub(crate) struct Deleters(Pumps<Deleter>);

impl Deleters {
    pub fn new(idle: Duration) -> Self {
        Self(Pumps::new(idle))
    }

    pub fn resume(hs: &Hs) -> Result<()> {
        let all = DELETIONS.of(&Global).all(&hs.reader())?;
        all.iter().filter(|(_, deletion)| deletion.is_active()).for_each(|(room, _)| hs.deleters.0.wake(hs, room));
        Ok(())
    }

    pub fn hear(hs: &Hs, notice: &Notice) {
        if let Notice::Deletion(room) = notice {
            hs.deleters.0.wake(hs, room);
        }
    }
}

/// How many of the room's events wait for other servers and for application services.
fn count_owed(read: &dyn weft_store::db::Snapshot, room: &RoomId) -> Result<usize> {
    Ok(weft_federation::link::count_owed(read, room)?
        + weft_services::appservice::rooms::owed_events(read, room)?.len())
}

weft_store::catalog!(DELETIONS);
