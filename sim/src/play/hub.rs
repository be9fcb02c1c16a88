//! Hub mode: charters, and hubs that misbehave.

use std::{cell::RefCell, time::Duration};

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use weft_services::hub::{Attestation, HUB};

use super::{Room, Stage};
use crate::{
    Plan,
    cluster::{encoded, server_name},
    plan::{Person, Step},
    runtime::Ignored,
};

/// A position that no run reaches, so that only the two forged attestations are at odds there.
const FAR_AHEAD: u64 = 1_000_000;

pub struct Hubs {
    /// Whether the hub stays healthy and only participants write, so that nothing may fork.
    pub orderly: bool,
    pub lies: RefCell<Vec<Equivocation>>,
}

pub struct Equivocation {
    pub room: usize,
    pub hub: String,
    /// Whether both sides of it reached homes that take part.
    pub seen: bool,
}

impl Hubs {
    pub(super) fn new(plan: &Plan) -> Self {
        let world = &plan.world;
        let participants =
            !world.hubs.is_empty() && world.plain.is_empty() && !world.rogue && world.homes == world.servers;
        Self { orderly: participants && plan.steps.iter().all(Step::leaves_hubs_healthy), lies: RefCell::default() }
    }
}

pub(super) fn charter(hubs: &[usize]) -> Value {
    let names: Vec<_> = hubs.iter().map(|server| server_name(*server)).collect();
    names.split_first().map_or(json!({}), |(hub, successors)| json!({"hub": hub, "successors": successors}))
}

impl Stage {
    pub async fn hub_status(&self, server: usize, room: &Room) -> anyhow::Result<Value> {
        let path = format!("/_matrix/client/unstable/{HUB}/rooms/{}", encoded(&room.id));
        self.cluster.client.get(&self.users[&Person::admin(server)], &path).await
    }

    /// Has `server` ignore some requests for a while.
    pub(super) async fn ignore(&self, server: usize, ignored: Ignored, ms: u64) {
        let socket = &self.cluster.machines[server].hardware.socket;
        socket.ignore(ignored, true);
        self.cluster.within(Duration::from_millis(ms), async || self.calm.get()).await;
        socket.ignore(ignored, false);
    }

    /// Signs two orders with the key of the hub that `victims[0]` follows. With one victim, the second order is at odds
    /// with the hub's real one. With two, neither can tell without the other.
    pub(super) async fn equivocate(&self, victims: [usize; 2], room: usize) -> anyhow::Result<()> {
        let room = self.room(room)?;
        let real: Attestation =
            serde_json::from_value(self.hub_status(victims[0], &room).await?["attestation"].take())?;
        let hub =
            (0..self.world.servers).find(|server| server_name(*server) == real.epoch.hub).context("no such hub")?;
        ensure!(!victims.contains(&hub), "a hub does not lie to itself");
        let (signer, place) = (self.cluster.machines[hub].signer()?, self.hubs.lies.borrow().len());
        self.hubs.lies.borrow_mut().push(Equivocation { room: room.number, hub: server_name(hub), seen: false });
        let (alone, far) = (victims[0] == victims[1], FAR_AHEAD + 6 * self.serial());
        // A server that has yet to get the charter does not listen to its hub.
        let heeded =
            self.hub_status(victims[1], &room).await?["attestation"]["epoch"]["charter"] == json!(real.epoch.charter);
        // Every other time the two are neighbours, and only the later one's `previous` gives them away.
        for (victim, step) in victims.iter().zip([0, far / 2 % 2]).skip(alone.into()) {
            let mut lie = real.clone();
            lie.event_id = format!("$lie-{place}-for-hs{victim}").try_into()?;
            lie.position = if alone { real.position } else { far + step };
            let edu = json!({"edu_type": HUB, "content": {"room_id": room.id, "attestations": [lie.signed(&signer)?]}});
            let body = json!({"origin": signer.name(), "origin_server_ts": 0, "pdus": [], "edus": [edu]});
            self.cluster.client.ask(&signer, *victim, &format!("/v1/send/lie{}", self.serial()), &body).await?.ok()?;
        }
        // A visitor may have left by now, and then nobody listens to it.
        let honest = |victim: &usize| room.is_home(*victim) && !self.world.plain.contains(victim);
        self.hubs.lies.borrow_mut()[place].seen = heeded && room.is_home(hub) && victims.iter().all(honest);
        Ok(())
    }
}
