//! One round of asking for whole copies of the events that came redacted.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use ruma::{OwnedEventId, OwnedServerName, RoomId, ServerName};
use weft_room::OwnView;
use weft_store::Result;

use super::{rounds::SERVERS_FOR_AN_EVENT, sources};
use crate::{FederationLayer, history::fetch::Fetcher};

/// A sender may be dead, and the room's other repairs wait meanwhile.
const PATIENCE: Duration = Duration::from_secs(10);

/// Stores the copies that `server` gives, and names them.
async fn ask(
    hs: &Arc<FederationLayer>,
    room: &RoomId,
    server: &ServerName,
    ids: Vec<OwnedEventId>,
) -> Result<Vec<OwnedEventId>> {
    let (fetcher, mut copies) = (Fetcher::new(hs, server, room)?, Vec::new());
    for id in ids {
        let Ok(Ok(copy)) = hs.rt.clock.timeout(PATIENCE, fetcher.event(id.clone())).await else { break };
        copies.extend(copy.map(|copy| (id, copy)));
    }
    let (given, copies) = copies.into_iter().unzip();
    fetcher.store_outliers(copies).await.map(|()| given)
}

pub(super) async fn ask_for(hs: &Arc<FederationLayer>, room: &RoomId) -> Result<()> {
    for server in sources(hs, room, None, SERVERS_FOR_AN_EVENT)? {
        let state = OwnView::required(hs, room)?.blanks()?.into_iter().filter(|(_, sender)| sender.is_none());
        ask(hs, room, &server, state.map(|(blank, _)| blank.id).collect()).await?;
        hs.room(room, |room| room.review_blanks(&[])).await?;
    }
    let mut messages = BTreeMap::<OwnedServerName, Vec<_>>::new();
    for (blank, sender) in OwnView::required(hs, room)?.blanks()? {
        sender.into_iter().for_each(|sender| messages.entry(sender).or_default().push(blank.id.clone()));
    }
    let asked = messages.into_iter().map(async |(sender, ids)| ask(hs, room, &sender, ids).await);
    let given = join_all(asked).await.into_iter().collect::<Result<Vec<_>>>()?.concat();
    hs.room(room, move |room| room.review_blanks(&given)).await
}
