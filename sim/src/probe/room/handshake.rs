//! The rogue joins, knocks, leaves and invites through a server's routes, soundly or not.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use weft_oracle::{
    Act,
    model::{MEMBER, server_of},
};

use super::{
    HEROES, Lab, VISITOR,
    plan::{Deed, Flaw, Rogue, Who},
};
use crate::{
    cluster::{OUTSIDE, encoded, items, server_name, text},
    plan::{Person, Role},
};

const RULE: &str = "a handshake is granted if it is sound and the room allows it, and only then";
const PREVIEWED: [&str; 5] = ["m.room.create", "m.room.encryption", "m.room.join_rules", "m.room.name", "m.room.topic"];

impl Lab {
    pub(super) async fn handshake(
        &mut self,
        user: Rogue,
        server: usize,
        room: usize,
        deed: &Deed,
        flaw: Flaw,
    ) -> anyhow::Result<()> {
        let Some(act) = self.act(Who::Rogue(user), room, deed).await? else { return Ok(()) };
        let (verb, act) = match deed {
            Deed::Join => ("join", self.vouched(act, room, &Person::admin(server).id())),
            Deed::Knock => ("knock", act),
            Deed::Leave => ("leave", act),
            Deed::Invite(Who::Person(invitee)) if invitee.server < VISITOR => {
                return self.invite(act, room, invitee.server, flaw).await;
            }
            _ => return Ok(()),
        };
        let (model, peer) = (&self.sites[&room].model, self.peer.clone());
        let is_allowed = model.admits(OUTSIDE)
            && model.allows(&act)?
            && (verb != "join" || self.may_be_vouched_for(&act.sender, room));
        let mut event = model.write(&act, &model.tips, &model.grounds(&act, &model.current)?, self.now_ms());
        if flaw != Flaw::SelfMade {
            let user = if flaw == Flaw::OthersUser {
                Person { server: VISITOR, role: Role::Carol }.id()
            } else {
                act.sender.clone()
            };
            let version = if flaw == Flaw::WrongVersion { model.version % 12 + 1 } else { model.version };
            let path = format!("/v1/make_{verb}/{}/{}?ver={version}", encoded(&model.id), encoded(&user));
            let mut reply = self.cluster.client.ask(&peer.signer, server, &path, &Value::Null).await?;
            let statuses: &[u16] = match flaw {
                Flaw::OthersUser => &[403],
                Flaw::WrongVersion if verb != "leave" && model.admits(OUTSIDE) => &[400],
                _ if is_allowed => &[200],
                _ => &[403],
            };
            self.expect_status(RULE, statuses, &reply)?;
            if reply.status != 200 {
                self.mark("handshake_refused");
                return Ok(());
            }
            event = reply.body["event"].take();
            self.expect_json("a template names its maker", &json!(server_name(server)), &event["origin"])?;
        }

        let signer = if flaw == Flaw::BadSignature { &peer.unknown } else { &peer.signer };
        let (id, mut event) = self.sign(room, event, signer)?;
        // A repeat in the same millisecond would be the same event.
        if model.place(&id).is_some() {
            return Ok(());
        }
        if flaw == Flaw::BadSignature {
            event["signatures"] =
                json!({OUTSIDE: {peer.signer.key_id(): event["signatures"][OUTSIDE][signer.key_id()]}});
        }
        let route = match (verb, flaw == Flaw::WrongRoute) {
            ("join", false) | ("knock" | "leave", true) => "v2/send_join",
            ("knock", false) => "v1/send_knock",
            _ => "v2/send_leave",
        };
        let (named, partial) = (if flaw == Flaw::WrongId { &model.events[0].id } else { &id }, flaw == Flaw::Partial);
        let path = format!("/{route}/{}/{}?omit_members={partial}", encoded(&model.id), encoded(named));
        let visitor = self.cluster.machines[VISITOR].signer()?;
        let asker = if flaw == Flaw::Relayed { &visitor } else { &peer.signer };
        let reply = self.cluster.client.ask(asker, server, &path, &event).await?;
        let statuses: &[u16] = match flaw {
            Flaw::WrongId | Flaw::WrongRoute => &[400],
            Flaw::BadSignature | Flaw::Relayed => &[403],
            _ if is_allowed => &[200],
            _ => &[403],
        };
        self.expect_status(RULE, statuses, &reply)?;
        if reply.status != 200 {
            self.mark("handshake_refused");
            return self.expect_kept(room, &id, None).await;
        }
        let made = self.settle(room).await?;
        self.expect("a handshake makes its one event", &vec![id], &self.sites[&room].model.ids(made.clone()))?;
        self.mark("handshake_granted");
        match verb {
            "join" => self.expect_welcome(room, made[0], partial, &reply.body),
            "knock" => self.expect_preview(room, &reply.body["knock_room_state"]),
            _ => Ok(()),
        }
    }

    fn expect_preview(&self, room: usize, preview: &Value) -> anyhow::Result<()> {
        let model = &self.sites[&room].model;
        let owed = PREVIEWED.into_iter().filter(|kind| model.holder(&model.current, kind, "").is_some());
        let given = items(preview).iter().filter_map(|event| event["type"].as_str());
        self.expect("a knock is given the state that describes the room", &BTreeSet::from_iter(owed), &given.collect())
    }

    /// The answer to a join has the state before it with its auth chain, and without the members names their servers.
    fn expect_welcome(&self, room: usize, join: usize, partial: bool, answer: &Value) -> anyhow::Result<()> {
        let model = &self.sites[&room].model;
        let (before, state) = (&model.events[join].before, self.places(room, &answer["state"])?);
        let mut expected = model.holders(before);
        let cited = model.cited(join, "auth_events");
        let is_owed = |place: &usize| !partial || model.events[*place].text("type") != MEMBER || cited.contains(place);
        expected.retain(|place| is_owed(place) || state.contains(place));
        self.expect("a join is given the state before it", &expected, &state)?;
        let is_unnamed = model.holder(before, "m.room.name", "").is_none();
        let present = model.members(before, &["join", "invite"]);
        let heroes = state.iter().filter(|place| present.contains(model.events[**place].text("state_key")));
        let heroes = heroes.filter(|place| model.events[**place].text("type") == MEMBER).count();
        let least = if is_unnamed { present.len().min(HEROES) } else { 0 };
        let spare = state.iter().filter(|place| !is_owed(place)).count();
        let sides = || (format!("{least} to {HEROES}"), format!("{heroes}, and {spare} members that it does not cite"));
        self.require(heroes >= least && spare <= least, "a join without members is given the room's heroes", sides)?;
        let given = &state | &self.places(room, &answer["auth_chain"])?;
        let lacking = &model.closure(state.iter().copied().chain([join]), "auth_events") - &given;
        self.expect("a join is given the auth chain of that state", &BTreeSet::new(), &lacking)?;
        let servers = model.members(before, &["join"]).into_iter().map(|user| server_of(&user).to_owned());
        let named = items(&answer["servers_in_room"]).iter().map(text).collect::<anyhow::Result<BTreeSet<_>>>()?;
        self.expect("a join without members is given their servers", &servers.filter(|_| partial).collect(), &named)
    }

    /// The invitee's server signs a sound invite, which is then pushed. Nobody hears of any other.
    async fn invite(&mut self, mut act: Act, room: usize, mut server: usize, flaw: Flaw) -> anyhow::Result<()> {
        let (model, peer) = (&self.sites[&room].model, self.peer.clone());
        let is_sound = matches!(flaw, Flaw::None | Flaw::Partial | Flaw::SelfMade) && model.admits(OUTSIDE);
        // The invitee's server does not hold an invite against the room's state.
        if is_sound && !model.allows(&act)? {
            return Ok(());
        }
        match flaw {
            Flaw::OthersUser => server = 1 - server,
            Flaw::WrongRoute => act.content["membership"] = json!("ban"),
            Flaw::Relayed => act.sender = format!("@admin:{}", server_name(VISITOR)),
            _ => {}
        }
        let event = model.write(&act, &model.tips, &model.grounds(&act, &model.current)?, self.now_ms());
        let (id, event) = self.sign(room, event, if flaw == Flaw::BadSignature { &peer.old } else { &peer.signer })?;
        if flaw == Flaw::BadSignature && model.version < 5 {
            return Ok(());
        }
        let version = if flaw == Flaw::WrongVersion { model.version % 10 + 3 } else { model.version };
        let state = [&model.events[0].pdu];
        let body = json!({"room_version": version.to_string(), "event": event, "invite_room_state": state});
        let named = if flaw == Flaw::WrongId { &model.events[0].id } else { &id };
        let path = format!("/v2/invite/{}/{}", encoded(&model.id), encoded(named));
        let reply = self.cluster.client.ask(&peer.signer, server, &path, &body).await?;
        self.expect_status(RULE, if is_sound { &[200] } else { &[400, 403, 404] }, &reply)?;
        if !is_sound {
            self.mark("handshake_refused");
            return self.expect_kept(room, &id, None).await;
        }
        let signed = &reply.body["event"];
        let signers = Vec::from_iter(signed["signatures"].as_object().into_iter().flat_map(|all| all.keys().cloned()));
        self.expect("an invitee's server signs the invite", &vec![server_name(server), OUTSIDE.to_owned()], &signers)?;
        let (residents, verdict) = (self.sites[&room].residents(), self.take(room, &id, signed.clone())?);
        self.send_to(residents, std::slice::from_ref(signed), &[]).await?;
        self.mark("handshake_granted");
        self.expect_kept(room, &id, Some(verdict)).await
    }
}
