//! What each living server can't take in, because a dead server signed it and nobody whom it trusts has the key, and what
//! it could not take in at once.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
};

use futures_util::future::try_join_all;
use http::Request;
use ruma::{EventId, RoomId};
use serde_json::{Map, json};
use weft_core::log::incomplete::WAITING;

use super::History;
use crate::{
    cluster::{items, server_name, text},
    play::Stage,
};

/// Servers' names, each with the ID of a key.
type Keys = BTreeSet<(String, String)>;

/// Both lists go by an event's place in the history.
struct Reach {
    /// It can't be verified, or one of its auth events can't be judged.
    unjudgeable: Vec<bool>,
    /// It can't be taken in without vital state that can't be judged.
    barred: Vec<bool>,
    /// The oracle's answers without what can't be judged.
    blind: OnceCell<Option<weft_oracle::Room>>,
}

/// With no dead server, nothing is out of anyone's reach.
pub struct Reaches<'a> {
    history: &'a History,
    servers: BTreeMap<usize, Reach>,
}

/// The dead servers' keys that `server` would pass on as a notary.
async fn keys_held(stage: &Stage, server: usize) -> anyhow::Result<(usize, Keys)> {
    let dead: Map<_, _> = stage.cluster.dead().map(|dead| (server_name(dead), json!({}))).collect();
    let query = Request::post("/_matrix/key/v2/query").body(json!({"server_keys": dead}).to_string().into())?;
    let mut keys = Keys::new();
    for document in items(&stage.cluster.client.send(server, query).await?.ok()?["server_keys"]) {
        let lists = ["verify_keys", "old_verify_keys"].into_iter().filter_map(|list| document[list].as_object());
        let owner = text(&document["server_name"])?;
        keys.extend(lists.flat_map(Map::keys).map(|id| (owner.clone(), id.clone())));
    }
    Ok((server, keys))
}

/// Whether `server` ever had to keep the event `id` beside the room. Only its disk can tell.
pub fn has_waited(stage: &Stage, history: &History, server: usize, id: &str) -> bool {
    let (Ok(room), Ok(id)) = (<&RoomId>::try_from(history.room_id.as_str()), <&EventId>::try_from(id)) else {
        return false;
    };
    let rows = stage.cluster.machines[server].hardware.disk.past_and_present();
    rows.iter().any(|rows| WAITING.of(room).get(rows, id).is_ok_and(|row| row.is_some()))
}

impl Reach {
    fn of(stage: &Stage, history: &History, server: usize, keys: &Keys) -> Self {
        let dead = Vec::from_iter(stage.cluster.dead().map(server_name));
        let is_lost = |(signer, ids): (&str, Vec<&str>)| {
            dead.iter().any(|name| name == signer)
                && !ids.iter().any(|id| keys.contains(&(signer.into(), (*id).into())))
        };
        let mut in_timeline = vec![false; history.events.len()];
        for (_, seen) in stage.seen.iter().filter(|(person, _)| person.server == server) {
            for (id, sight) in seen.borrow().sights.get(&history.room_id).into_iter().flatten() {
                history.place(id).into_iter().for_each(|place| in_timeline[place] |= !sight.as_state);
            }
        }
        let (mut unjudgeable, mut barred) = (Vec::<bool>::new(), Vec::<bool>::new());
        for (place, event) in history.events.iter().enumerate() {
            unjudgeable.push(event.signers().any(is_lost) || history.grounds(place).any(|cited| unjudgeable[cited]));
            let bars = |place: usize| unjudgeable[place] && history.events[place].is_vital();
            let before = history.states(&event.id).into_iter().flat_map(|[before, _]| before.values());
            let stopped = bars(place)
                || event.parents.iter().any(|parent| barred[*parent])
                || before.filter_map(|id| history.place(id.as_str())).any(bars);
            barred.push(stopped && !in_timeline[place]);
        }
        stage.cluster.journal.mark("unverifiable_event", unjudgeable.contains(&true).into());
        Self { unjudgeable, barred, blind: OnceCell::new() }
    }
}

impl<'a> Reaches<'a> {
    pub async fn survey(stage: &Stage, history: &'a History) -> anyhow::Result<Self> {
        let cluster = &stage.cluster;
        let living =
            (0..stage.world.servers).filter(|server| cluster.dead().any(|_| true) && !cluster.is_dead(*server));
        let held = BTreeMap::from_iter(try_join_all(living.map(|server| keys_held(stage, server))).await?);
        let vouched: Keys = stage.world.notaries.iter().filter_map(|no| held.get(no)).flatten().cloned().collect();
        let reach = |(&server, own): (&usize, &Keys)| (server, Reach::of(stage, history, server, &(own | &vouched)));
        Ok(Self { history, servers: held.iter().map(reach).collect() })
    }

    fn find(&self, server: usize, id: &str) -> Option<(&Reach, usize)> {
        self.servers.get(&server).zip(self.history.place(id))
    }

    pub fn cannot_judge(&self, server: usize, id: &str) -> bool {
        self.find(server, id).is_some_and(|(reach, place)| reach.unjudgeable[place])
    }

    /// Whether `server` has good reason not to have `id` in its log. One is that it follows what only the dead had.
    pub fn is_beyond(&self, server: usize, id: &str) -> bool {
        let found = self.find(server, id);
        found.map_or(self.servers.contains_key(&server), |(reach, at)| reach.unjudgeable[at] || reach.barred[at])
    }

    fn blind(&self, server: usize) -> Option<&weft_oracle::Room> {
        let reach = self.servers.get(&server).filter(|reach| reach.unjudgeable.contains(&true))?;
        reach.blind.get_or_init(|| self.history.without(&reach.unjudgeable).ok()).as_ref()
    }

    /// The states before and after `id` that follow from what `server` can judge, if that is not everything.
    pub fn blind_states(&self, server: usize, id: &str) -> Option<[&weft_oracle::State; 2]> {
        let (oracle, id) = (self.blind(server)?, id.try_into().ok()?);
        Some([oracle.state_before(id).ok()?, oracle.state_after(id).ok()?])
    }

    fn blind_rejection(&self, server: usize, id: &str) -> Option<bool> {
        self.blind(server)?.is_rejected(id.try_into().ok()?).ok()
    }

    /// Whether `id` is allowed by what `server` can judge, if that is not everything.
    pub fn seems_allowed(&self, server: usize, id: &str) -> bool {
        self.blind_rejection(server, id) == Some(false)
    }

    pub fn seems_refused(&self, server: usize, id: &str) -> bool {
        self.blind_rejection(server, id) == Some(true)
    }
}
