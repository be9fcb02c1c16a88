//! Probes that stand beside a room's life: founding one, an operator's view of one, and a peer that chokes on an event.

use std::{collections::BTreeSet, time::Duration};

use futures_util::future::try_join_all;
use http::Method;
use serde_json::{Value, json};

use super::{
    Lab,
    plan::{Deed, Founding, Rogue, Who},
    site::OBSERVER,
};
use crate::{
    cluster::{OUTSIDE, encoded, items, server_name, text},
    plan::{Person, Role},
};

/// How soon an event that a peer has refused for a moment is offered again.
const SECOND_OFFER: Duration = Duration::from_secs(10);

impl Lab {
    pub(super) async fn found_oddly(&mut self, founding: Founding) -> anyhow::Result<()> {
        let (version, bob) = (self.world.rooms[0], Person { server: 0, role: Role::Bob });
        let (content, is_sound) = match founding {
            Founding::Unfederated => (json!({"m.federate": false}), true),
            Founding::HalfFederated => (json!({"m.federate": "no"}), false),
            Founding::Shared => (json!({"additional_creators": [bob.id()]}), true),
            Founding::SharedWithNobody => (json!({"additional_creators": [bob.id(), "bob"]}), version < 12),
        };
        let body = json!({"preset": "public_chat", "room_version": version.to_string(), "creation_content": content});
        let reply = self.call(OBSERVER, Method::POST, "/createRoom", &body).await?;
        self.expect_status(
            "a room is founded if its create event is sound",
            if is_sound { &[200] } else { &[400] },
            &reply,
        )?;
        let Ok(id) = text(&reply.body["room_id"]).map(|id| encoded(&id)) else { return Ok(()) };
        let path = |rest: &str| format!("/rooms/{id}/{rest}");
        self.call(bob, Method::POST, &path("join"), &json!({})).await?.ok()?;
        let named = self.call(bob, Method::PUT, &path("state/m.room.name"), &json!({"name": "ours"})).await?;
        let is_creator = founding == Founding::Shared && version >= 12;
        self.expect_status("a second creator has a creator's power", if is_creator { &[200] } else { &[403] }, &named)?;
        if founding == Founding::Unfederated {
            let (rule, mallory) =
                ("a room that is not federated lets no other server in", Who::Rogue(Rogue::Mallory).id());
            for verb in ["invite", "ban"] {
                let reply = self.call(OBSERVER, Method::POST, &path(verb), &json!({"user_id": mallory})).await?;
                self.expect_status(rule, &[403], &reply)?;
            }
            let path = format!("/v1/make_join/{id}/{}?ver={version}", encoded(&mallory));
            self.expect_status(
                rule,
                &[403],
                &self.cluster.client.ask(&self.peer.signer, 0, &path, &Value::Null).await?,
            )?;
        }
        // It must not make room mates of these two.
        for user in [bob, OBSERVER] {
            self.call(user, Method::POST, &path("leave"), &json!({})).await?.ok()?;
        }
        Ok(())
    }

    pub(super) async fn inspect(&mut self, server: usize, room: usize) -> anyhow::Result<()> {
        let (client, model) = (&self.cluster.client, &self.sites[&room].model);
        let operator = client.register_admin(server, &format!("inspector{}", self.serial)).await?;
        let get = async |kind: &str, rest: &str| {
            client.get(&operator, &format!("/_synapse/admin/v1/{kind}/{}{rest}", encoded(&model.id))).await
        };
        let state =
            Vec::from_iter(items(&get("rooms", "/state").await?["state"]).iter().map(|it| it["event_id"].clone()));
        self.expect_json(
            "an operator sees the state, by type and key",
            &json!(Vec::from_iter(model.current.values())),
            &json!(state),
        )?;

        let members = model.members(&model.current, &["join"]);
        let seen = items(&get("rooms", "/members").await?["members"]).iter().map(text).collect::<Result<_, _>>()?;
        self.expect("an operator sees the members", &members, &seen)?;
        let local = members.iter().filter(|user| user.ends_with(&server_name(server))).count();
        let (details, said) = (get("rooms", "").await?, |kind, field| &model.said(&model.current, kind, "")[field]);
        let fields = ["joined_members", "joined_local_members", "state_events", "name", "topic"];
        let expected = json!([
            members.len(),
            local,
            model.current.len(),
            said("m.room.name", "name"),
            said("m.room.topic", "topic")
        ]);
        self.expect_json("an operator sees a room's figures", &expected, &json!(fields.map(|field| &details[field])))?;

        let (media, shown) = (get("room", "/media").await?, model.events.iter().map(|entry| &entry.content()["url"]));
        let seen = items(&media["local"]).iter().chain(items(&media["remote"])).filter_map(Value::as_str);
        let rule = "an operator sees the files that a room's events show";
        self.expect(rule, &BTreeSet::from_iter(shown.filter_map(Value::as_str)), &BTreeSet::from_iter(seen))
    }

    /// The rogue refuses every transaction that holds one of several messages, and later takes it.
    pub(super) async fn choke(&mut self, server: usize, room: usize) -> anyhow::Result<()> {
        let user = Person::admin(server);
        let Some(act) = self.act(Who::Person(user), room, &Deed::Say).await? else { return Ok(()) };
        let (site, peer) = (&self.sites[&room], self.peer.clone());
        // Messages that wait for a policy server at the same time become a fork.
        let (model, is_policed) =
            (&site.model, site.model.said(&site.model.current, "m.room.policy", "")["via"].is_string());
        if is_policed || !(model.has_member_on(OUTSIDE) && model.admits(OUTSIDE) && model.allows(&act)?) {
            return Ok(());
        }
        peer.is_choking.set(true);
        let sends = (0..4).map(async |number| {
            let path = site.path(&format!("/send/org.example.morsel/{}.{number}", self.serial));
            text(&self.call(user, Method::PUT, &path, &json!({"bone": number == 2})).await?.ok()?["event_id"])
        });
        let ids = try_join_all(sends).await?;
        let taken = || Vec::from_iter(ids.iter().map(|id| peer.received.borrow().contains(id)));
        self.rest().await?;
        self.expect("an event that a peer refuses holds up no other", &vec![true, true, false, true], &taken())?;
        peer.is_choking.set(false);
        self.cluster.within(SECOND_OFFER, async || taken()[2]).await;
        self.expect("an event that a peer has refused is offered again", &vec![true; 4], &taken())?;
        self.mark("event_set_aside");
        self.settle(room).await.map(drop)
    }
}
