//! The rogue pushes events, and each server must accept, soft-fail, reject or drop them as the model does.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use http::{Method, header};
use serde_json::{Value, json};
use weft_event::Signer;
use weft_oracle::{
    Act, State,
    model::{MEMBER, Model, REDACTION, Verdict},
};

use super::{
    HOMES, Lab, counting_back,
    plan::{Cites, Deed, Delivery, Pose, Rogue, Who},
    site::OBSERVER,
};
use crate::{
    cluster::{Client, OUTSIDE, server_name},
    pdu,
    plan::Person,
};

/// With more extremities than an event can name, each server would tie them up in its own way.
const MAX_TIPS: usize = 8;
const LONGEST_CHAIN: u8 = 45;
const CONTRABAND: &str = "contraband";
const LEVELS: &str = "m.room.power_levels";

/// A signed event and its ID.
type Signed = (String, Value);

/// The auth events of `act`, which follows the state `before`.
fn grounds(model: &Model, act: &Act, before: &State, cites: Cites) -> anyhow::Result<BTreeSet<usize>> {
    let of_kind = |kinds: &[&str]| {
        let fits = |place: &usize| model.is_logged(*place) && kinds.contains(&model.events[*place].text("type"));
        Vec::from_iter((0..model.events.len()).filter(fits))
    };
    let mut grounds = model.grounds(act, before)?;
    match cites {
        Cites::Current => grounds = model.grounds(act, &model.current)?,
        Cites::Stale(back) => {
            let change = counting_back(&of_kind(&[LEVELS, MEMBER, "m.room.join_rules"]), back).unwrap_or(0);
            grounds = model.grounds(act, &model.events[change].before)?;
        }
        Cites::Fewer(back) => {
            let dropped = counting_back(&Vec::from_iter(grounds.clone()), back);
            grounds.retain(|ground| Some(*ground) != dropped);
        }
        Cites::Needless => grounds.extend(model.holder(before, "m.room.history_visibility", "")),
        Cites::Double => grounds.extend(of_kind(&[LEVELS]).first()),
        Cites::Parents | Cites::Outlier | Cites::OtherRoom => {}
    }
    Ok(grounds)
}

/// Adds what no hash or signature covers. A server must pass none of it on.
fn with_contraband(mut event: Value) -> Value {
    let lie = json!({CONTRABAND: true, "event_id": "$contraband"});
    event["unsigned"] =
        json!({CONTRABAND: true, "prev_content": lie, "redacted_because": lie, "transaction_id": CONTRABAND});
    event
}

impl Lab {
    pub(super) fn sign(&self, room: usize, event: Value, signer: &Signer) -> anyhow::Result<Signed> {
        let rules = pdu::rules(self.sites[&room].model.version)?;
        let event = pdu::sign(event, signer, &rules)?;
        Ok((pdu::event_id(&event, &rules)?, event))
    }

    /// `act` after `parents`, unsigned. No two events have one timestamp.
    fn place(&self, room: usize, act: &Act, parents: &BTreeSet<usize>, cites: Cites) -> anyhow::Result<Value> {
        let model = &self.sites[&room].model;
        let grounds = grounds(model, act, &model.resolve(parents)?, cites)?;
        Ok(model.write(act, parents, &grounds, self.now_ms() - 50 + model.events.len() as u64 % 50))
    }

    /// Signs `event`, and has the model take it in.
    fn adopt(&mut self, room: usize, event: Value) -> anyhow::Result<(usize, Value)> {
        let (id, event) = self.sign(room, event, &self.peer.signer)?;
        self.take(room, &id, event.clone())?;
        Ok((self.sites[&room].model.events.len() - 1, event))
    }

    fn parents(&self, room: usize, back: u8, merging: bool) -> BTreeSet<usize> {
        let site = &self.sites[&room];
        let open = Vec::from_iter((site.floor..site.model.events.len()).filter(|place| !site.outliers.contains(place)));
        let far = open.iter().rev().take(back.into()).next_back().filter(|_| site.model.tips.len() < MAX_TIPS);
        site.model.tips.iter().filter(|_| far.is_none() || merging).chain(far).copied().collect()
    }

    /// `event` as it is sent, and whether a server must drop it.
    fn tampered(&self, room: usize, mut event: Value, delivery: Delivery) -> anyhow::Result<(Signed, bool)> {
        let (peer, version) = (&self.peer, self.sites[&room].model.version);
        let (signer, is_dropped) = match delivery {
            Delivery::OldKey => (&peer.old, false),
            Delivery::ExpiredKey => (&peer.old, version >= 5),
            Delivery::UnknownKey => (&peer.unknown, true),
            Delivery::Unvouched => (&peer.signer, version >= 8),
            Delivery::BadSignature | Delivery::Impostor | Delivery::Oversized | Delivery::Malformed(_) => {
                (&peer.signer, true)
            }
            _ => (&peer.signer, false),
        };
        match delivery {
            Delivery::Backdated => event["origin_server_ts"] = json!(self.began_ms + self.serial),
            Delivery::OldKey => event["origin_server_ts"] = json!(peer.expiry_ms - 1),
            Delivery::Unvouched => event["content"]["join_authorised_via_users_server"] = json!(OBSERVER.id()),
            Delivery::Oversized => event["content"]["more"] = json!("x".repeat(65_536)),
            Delivery::Malformed(kind) => {
                let (field, value) = match kind % 6 {
                    0 => ("depth", json!("1")),
                    1 => ("type", json!("t".repeat(256))),
                    2 => ("event_id", json!(if version < 3 { "$of-no-server" } else { "$own:rogue.test" })),
                    3 => ("prev_events", json!(vec![&event["prev_events"][0]; 21])),
                    4 => ("auth_events", json!(vec![&event["auth_events"][0]; 11])),
                    _ => ("state_key", Value::Null),
                };
                event[field] = value;
            }
            _ => {}
        }
        let (id, mut event) = self.sign(room, event, signer)?;
        match delivery {
            Delivery::AlteredContent => event["content"]["body"] = json!("changed after signing"),
            Delivery::BadSignature => {
                let mut other = event.clone();
                other["depth"] = json!(0);
                event["signatures"] = self.sign(room, other, signer)?.1["signatures"].take();
            }
            _ => {}
        }
        Ok(((id, event), is_dropped))
    }

    pub(super) async fn push(
        &mut self,
        user: Rogue,
        room: usize,
        deed: &Deed,
        (back, cites, delivery): (u8, Cites, Delivery),
    ) -> anyhow::Result<()> {
        // What no server may store, and what is stored without its content, is a plain message.
        let deed = match (delivery, cites) {
            (Delivery::Unvouched, _) => &Deed::Join,
            (
                Delivery::AlteredContent
                | Delivery::Refilled
                | Delivery::Redacted
                | Delivery::ExpiredKey
                | Delivery::UnknownKey,
                _,
            ) => &Deed::Say,
            (Delivery::OldKey, _) | (_, Cites::OtherRoom) => &Deed::Say,
            _ => deed,
        };
        let Some(mut act) = self.act(Who::Rogue(user), room, deed).await? else { return Ok(()) };
        if self.sites[&room].is_away(act.state_key.as_deref().unwrap_or_default()) {
            return Ok(());
        }
        if delivery == Delivery::Impostor {
            act.sender = Person::admin(1).id();
        }
        let (is_heard, residents) = (self.sites[&room].model.admits(OUTSIDE), self.sites[&room].residents());
        let (mut parents, mut batch) = (self.parents(room, back, delivery == Delivery::Merging), Vec::new());
        if let (Delivery::Behind(length) | Delivery::Batch(length), true) = (delivery, is_heard) {
            for _ in 0..length.min(LONGEST_CHAIN) {
                let filler = self.place(room, &Act::message(&act.sender), &parents, Cites::Parents)?;
                let (place, filler) = self.adopt(room, filler)?;
                batch.extend(matches!(delivery, Delivery::Batch(_)).then_some(filler));
                parents = [place].into();
            }
        }
        let mut event = self.place(room, &act, &parents, cites)?;
        let is_plain = matches!(delivery, Delivery::Plain | Delivery::Twice | Delivery::Merging) && is_heard;
        let foreign = self.sites.get(&(1 - room)).filter(|_| cites == Cites::OtherRoom && is_plain);
        let foreign = foreign.map(|other| other.model.ids(other.model.holder(&other.model.current, LEVELS, "")));
        let mut added = foreign.clone();
        if cites == Cites::Outlier && is_plain {
            let levels = Act::state(&act.sender, LEVELS, json!({"users": {&act.sender: 100}}));
            let (place, _) = self.adopt(room, self.place(room, &levels, &parents, Cites::Parents)?)?;
            self.site(room).outliers.insert(place);
            added = Some(self.sites[&room].model.ids([place]));
        }
        if let Some(added) = added {
            let model = &self.sites[&room].model;
            let mut kept = model.grounds(&act, &model.resolve(&parents)?)?;
            kept.retain(|ground| model.events[*ground].text("type") != LEVELS);
            event["auth_events"] = json!([model.ids(kept), added].concat());
        }
        let ((id, event), is_dropped) = self.tampered(room, event, delivery)?;
        if delivery == Delivery::Redacted && is_heard {
            let redaction = Act { kind: REDACTION, content: json!({"redacts": id}), ..Act::message(&act.sender) };
            let (_, redaction) = self.adopt(room, self.place(room, &redaction, &parents, Cites::Parents)?)?;
            self.send_to(residents.clone(), &[redaction], &[]).await?;
        }
        let mut kept = event.clone();
        if delivery == Delivery::AlteredContent {
            kept["content"] = json!({});
        }
        let is_judged = is_heard && !is_dropped && foreign.is_none();
        let verdict = if is_judged { Some(self.take(room, &id, kept)?) } else { None };
        if delivery == Delivery::Refilled {
            let mut altered = event.clone();
            altered["content"]["body"] = json!("changed after signing");
            self.send_to(residents.clone(), &[altered], &[]).await?;
        }
        batch.push(event);
        for _ in 0..=usize::from(delivery == Delivery::Twice) {
            self.send_to(residents.clone(), &batch, &[]).await?;
        }
        self.mark(match verdict {
            None if !is_heard => "push_denied",
            None => "push_dropped",
            Some(Verdict::Rejected) => "push_rejected",
            Some(Verdict::SoftFailed) => "push_soft_failed",
            Some(Verdict::Accepted) => "push_accepted",
        });
        self.expect_kept(room, &id, verdict).await
    }

    /// No such event changes the room, so one transaction can hold them all.
    pub(super) async fn barrage(&mut self, room: usize) -> anyhow::Result<()> {
        use Delivery::*;
        let (model, mallory) = (&self.sites[&room].model, Who::Rogue(Rogue::Mallory).id());
        let (mut ids, mut events) = (Vec::new(), Vec::new());
        for delivery in
            [BadSignature, ExpiredKey, Impostor, Unvouched, Oversized].into_iter().chain((0..6).map(Malformed))
        {
            let mut act = match delivery {
                Unvouched => Act::member(&mallory, &mallory, "join"),
                Impostor => Act::message(&Person::admin(1).id()),
                _ => Act::message(&mallory),
            };
            act.content["shot"] = json!([self.serial as usize, ids.len()]);
            let ((id, event), is_dropped) =
                self.tampered(room, self.place(room, &act, &model.tips, Cites::Parents)?, delivery)?;
            ids.extend(is_dropped.then_some(id));
            events.extend(is_dropped.then_some(event));
        }
        let server = self.serial as usize % HOMES;
        self.send_to(server..server + 1, &events, &[]).await?;
        self.cluster.journal.mark("push_dropped", ids.len() as u64);
        let made = self.settle(room).await?;
        self.expect("only what the model accepts comes into a timeline", &Vec::new(), &made)?;
        let replies = try_join_all(ids.iter().map(|id| self.held_by(server, id))).await?;
        replies.iter().try_for_each(|reply| self.expect_status("an event that is not sound is dropped", &[404], reply))
    }

    /// Only an event that is accepted or soft-failed can be had from a server. The timelines tell those two apart.
    pub(super) async fn expect_kept(&mut self, room: usize, id: &str, verdict: Option<Verdict>) -> anyhow::Result<()> {
        let made = self.settle(room).await?;
        self.expect("only what the model accepts comes into a timeline", &Vec::new(), &made)?;
        let is_kept = matches!(verdict, Some(Verdict::Accepted | Verdict::SoftFailed));
        let replies = try_join_all(self.sites[&room].residents().map(|server| self.held_by(server, id))).await?;
        let rule =
            format!("a server keeps an event only if it passes the checks on receipt (the model says {verdict:?})");
        for reply in replies {
            self.expect_status(&rule, if is_kept { &[200] } else { &[404] }, &reply)?;
            let given = reply.body.to_string();
            let sides = || (format!("no {CONTRABAND}"), given.clone());
            self.require(!given.contains(CONTRABAND), "a server passes on nothing that a peer left unsigned", sides)?;
        }
        Ok(())
    }

    pub(super) async fn send_to(
        &self,
        servers: impl Iterator<Item = usize>,
        pdus: &[Value],
        edus: &[Value],
    ) -> anyhow::Result<()> {
        let pdus = Vec::from_iter(pdus.iter().cloned().map(with_contraband));
        let (path, body) = self.peer.transaction(&pdus, edus);
        let asked = servers.map(|server| self.cluster.client.ask(&self.peer.signer, server, &path, &body));
        let rule = "a transaction is taken, whatever is wrong with its items";
        try_join_all(asked).await?.iter().try_for_each(|reply| self.expect_status(rule, &[200], reply))
    }

    /// Sends a sound message in a transaction that is not.
    pub(super) async fn pose(&mut self, server: usize, room: usize, pose: Pose) -> anyhow::Result<()> {
        let (peer, other) = (&self.peer, server_name(1 - server));
        let message = Act::message(&Who::Rogue(Rogue::Mallory).id());
        let message = self.place(room, &message, &self.sites[&room].model.tips, Cites::Parents)?;
        let (id, event) = self.sign(room, message, &peer.signer)?;
        let pdus = vec![event; if pose == Pose::TooManyPdus { 51 } else { 1 }];
        let edus =
            vec![json!({"edu_type": "m.typing", "content": {}}); if pose == Pose::TooManyEdus { 101 } else { 0 }];
        let (path, mut body) = peer.transaction(&pdus, &edus);
        if matches!(pose, Pose::OthersName | Pose::OthersOrigin) {
            body["origin"] = json!(other);
        }
        let impostor = Signer::new(other.clone().try_into()?, "k0", &[7; 32])?;
        let signer = match pose {
            Pose::OthersName => &impostor,
            Pose::ExpiredKey => &peer.old,
            Pose::UnknownKey => &peer.unknown,
            _ => &peer.signer,
        };
        let to = if pose == Pose::OtherDestination { 1 - server } else { server };
        let mut request = Client::signed(signer, to, Method::PUT, &path, &body)?;
        match pose {
            Pose::Unsigned => drop(request.headers_mut().remove(header::AUTHORIZATION)),
            Pose::ChangedBody => {
                body["origin_server_ts"] = json!(1);
                *request.body_mut() = body.to_string().into();
            }
            _ => {}
        }
        let status = match pose {
            Pose::TooManyPdus | Pose::TooManyEdus => 400,
            Pose::OthersOrigin => 403,
            _ => 401,
        };
        let reply = self.cluster.client.send(server, request).await?;
        self.expect_status("a transaction must be signed by its origin, and within the limits", &[status], &reply)?;
        self.mark("pose");
        self.expect_kept(room, &id, None).await
    }
}
