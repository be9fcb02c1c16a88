//! A room under probe: its model, what the visitor knows of it, and the taking in of the events that servers make.

use std::collections::{BTreeMap, BTreeSet};

use http::Method;
use serde_json::{Value, json};
use weft_oracle::{
    Act,
    model::{MEMBER, Model, Receipt, Verdict, Viewer, server_of},
};

use super::{HOMES, Lab, VISITOR};
use crate::{
    cluster::{OUTSIDE, encoded, items, server_name, text},
    plan::Person,
};

/// The user through whom new events are found.
pub const OBSERVER: Person = Person { server: 0, role: crate::plan::Role::Admin };

pub struct Site {
    pub model: Model,
    /// The join with which the visitor came, while it is in the room. It has the events from there on.
    pub visit: Option<usize>,
    /// The rogue builds on no earlier event, since some server may lack those.
    pub floor: usize,
    /// The events that the rogue made up as auth events. No event follows them.
    pub outliers: BTreeSet<usize>,
    /// While the visitor is out, the invites and knocks that it holds, each with its sender.
    pub outside: BTreeMap<String, (String, String)>,
    /// The receipts that have moved during the visit.
    pub visitors_receipts: BTreeSet<Receipt>,
    pub typists: BTreeSet<String>,
    /// How far the observer has read, as a token and in the model.
    read: (String, usize),
}

impl Site {
    pub fn path(&self, rest: &str) -> String {
        format!("/rooms/{}{rest}", encoded(&self.model.id))
    }

    pub fn residents(&self) -> std::ops::Range<usize> {
        0..HOMES + usize::from(self.visit.is_some())
    }

    /// Whether `user` is of the visitor, and that is not in the room.
    pub fn is_away(&self, user: &str) -> bool {
        self.visit.is_none() && server_of(user) == server_name(VISITOR)
    }

    /// The events that every server in the room has in its timeline.
    pub fn common(&self) -> impl Iterator<Item = usize> {
        (self.visit.unwrap_or(0)..self.model.events.len()).filter(|place| self.model.is_logged(*place))
    }

    /// Without the room's state, a server knows only of the inviter that they may withdraw an invite.
    fn tell_outside(&mut self, place: usize) {
        let entry = &self.model.events[place];
        let (user, sender) = (entry.text("state_key").to_owned(), entry.text("sender").to_owned());
        let was_waiting = matches!(self.model.membership(&entry.before, &user), Some("invite" | "knock"));
        let is_entitled = |(held, by): &(String, String)| was_waiting && (held == "knock" || *by == sender);
        match entry.content()["membership"].as_str() {
            Some(held @ ("invite" | "knock")) => drop(self.outside.insert(user, (held.to_owned(), sender))),
            _ if self.outside.get(&user).is_some_and(is_entitled) => drop(self.outside.remove(&user)),
            _ => {}
        }
        self.floor = place;
    }

    /// Follows the visitor's coming or going, and says whether it has.
    fn follow_visitor(&mut self) -> bool {
        let (model, last) = (&self.model, self.model.events.len() - 1);
        if model.has_member_on(&server_name(VISITOR)) == self.visit.is_some() {
            return false;
        }
        (self.visit, self.floor) = (self.visit.is_none().then_some(last), last);
        self.visitors_receipts.clear();
        let held = |user: String| {
            let entry = &model.events[model.holder(&model.current, MEMBER, &user)?];
            Some((user, (text(&entry.content()["membership"]).ok()?, entry.text("sender").to_owned())))
        };
        self.outside = model.members(&model.current, &["invite", "knock"]).into_iter().filter_map(held).collect();
        true
    }
}

impl Lab {
    pub(super) fn site(&mut self, room: usize) -> &mut Site {
        self.sites.get_mut(&room).expect("a room is founded before its probe is played")
    }

    /// Makes a public room with both homes' admins in it, unless it is there.
    pub(super) async fn found(&mut self, room: usize) -> anyhow::Result<()> {
        if self.sites.contains_key(&room) {
            return Ok(());
        }
        let (client, version) = (&self.cluster.client, self.world.rooms[room % self.world.rooms.len()]);
        let admins = (usize::from(version >= 12)..HOMES).map(|home| (Person::admin(home).id(), json!(100)));
        let events = json!({"m.room.tombstone": 150});
        let levels = json!({"users": Value::from_iter(admins), "events": events, "invite": 0});
        let encryption = json!({"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}});
        let body = json!({
            "preset": "public_chat", "room_version": version.to_string(), "power_level_content_override": levels,
            "initial_state": Vec::from_iter(version.is_multiple_of(3).then_some(encryption)),
        });
        let id = text(&client.post(&self.users[&OBSERVER], "/createRoom", &body).await?["room_id"])?;
        self.peer.versions.borrow_mut().insert(id.clone(), version);
        let (other, path) = (&self.users[&Person::admin(1)], format!("/join/{}?via={}", encoded(&id), server_name(0)));
        client.post(other, &path, &json!({})).await?;
        self.rest().await?;
        // This fetches the history, so that the two homes have the same events.
        let states = || self.cluster.journal.marked("gap_state_fetched");
        let before = states();
        client.get(other, &format!("/rooms/{}/messages?dir=b&limit=50", encoded(&id))).await?;
        self.expect("a backfill that reaches the start asks for no state", &before, &states())?;
        let (visit, floor, outliers, outside, visitors_receipts, typists, read) = Default::default();
        let model = Model::new(id, version)?;
        self.sites.insert(room, Site { model, visit, floor, outliers, outside, visitors_receipts, typists, read });
        let last = self.learn(room).await?.pop();
        self.site(room).floor = last.unwrap_or(0);
        Ok(())
    }

    /// Puts an event in the model, and on the rogue's shelf.
    pub(super) fn take(&mut self, room: usize, id: &str, pdu: Value) -> anyhow::Result<Verdict> {
        self.peer.shelf.borrow_mut().insert(id.to_owned(), pdu.clone());
        Ok(self.site(room).model.take(id, pdu)?)
    }

    /// Takes in the events that servers have made, and gives their places. Each must build on the room as it stands.
    async fn learn(&mut self, room: usize) -> anyhow::Result<Vec<usize>> {
        let (site, mut made) = (&self.sites[&room], Vec::new());
        let (from, start) = site.read.clone();
        let path = site.path(&format!("/messages?dir=f&limit=200{from}"));
        let page = self.cluster.client.get(&self.users[&OBSERVER], &path).await?;
        let ids = items(&page["chunk"]).iter().map(|event| text(&event["event_id"])).collect::<Result<Vec<_>, _>>()?;
        for id in &ids {
            if self.sites[&room].model.place(id).is_none() {
                let pdu = self.held_by(0, id).await?.ok()?["pdus"][0].take();
                made.push(self.take_made(room, id, pdu)?);
            }
        }
        let model = &self.sites[&room].model;
        let expected = model.ids(model.timeline(Viewer::new(&OBSERVER.id()), start));
        self.expect("a timeline has the accepted events, in order", &expected, &ids)?;
        let end = model.events.len();
        self.site(room).read = (text(&page["end"]).map_or(from, |end| format!("&from={}", encoded(&end))), end);
        Ok(made)
    }

    fn take_made(&mut self, room: usize, id: &str, pdu: Value) -> anyhow::Result<usize> {
        let model = &self.sites[&room].model;
        let (place, tips, is_followed) = (model.events.len(), model.tips.clone(), model.has_member_on(OUTSIDE));
        let (sender, state_key) = (text(&pdu["sender"])?, text(&pdu["state_key"]).ok());
        let kind = if pdu["type"] == MEMBER { MEMBER } else { "any" };
        let act = Act { sender, kind, state_key, content: pdu["content"].clone() };
        let (grounds, is_admitted) = (model.grounds(&act, &model.current)?, model.admits(OUTSIDE));
        let depth = model.write(&act, &tips, &grounds, 0)["depth"].take();
        self.expect_json("an event is one deeper than its parents", &depth, &pdu["depth"])?;
        let verdict = self.take(room, id, pdu)?;
        self.expect("a server makes only events that the rules allow", &Verdict::Accepted, &verdict)?;
        let model = &self.sites[&room].model;
        let cited = ["prev_events", "auth_events"].map(|field| BTreeSet::from_iter(model.cited(place, field)));
        self.expect("an event cites the extremities and the current state", &[tips, grounds], &cited)?;

        let target = act.state_key.as_deref().filter(|_| kind == MEMBER).unwrap_or_default();
        let was_sent = self.peer.received.borrow().contains(id);
        if is_admitted && server_of(&act.sender) != OUTSIDE && (is_followed || server_of(target) != OUTSIDE) {
            self.expect("an event goes to the servers in the room, and to no other", &is_followed, &was_sent)?;
        }
        if self.sites[&room].is_away(target) {
            self.site(room).tell_outside(place);
        }
        Ok(place)
    }

    /// Asks `server` for an event in its own name.
    pub(super) async fn held_by(&self, server: usize, id: &str) -> anyhow::Result<crate::cluster::Reply> {
        let (signer, path) = (self.cluster.machines[server].signer()?, format!("/v1/event/{}", encoded(id)));
        self.cluster.client.ask(&signer, server, &path, &Value::Null).await
    }

    /// Servers that have taken in the same events differ in nothing, and a repair has nothing to do.
    pub(super) async fn audit(&mut self, server: usize, room: usize, repair: bool) -> anyhow::Result<()> {
        let (client, site) = (&self.cluster.client, &self.sites[&room]);
        let operator = client.register_admin(server, &format!("operator{}", self.serial)).await?;
        let (method, path) =
            if repair { (Method::POST, site.path("/repair")) } else { (Method::GET, site.path("/audit")) };
        let audit = client.call(&operator, method, &format!("/_synapse/admin/v1{path}"), &Value::Null).await?.ok()?;
        let others = items(&audit["servers"]).iter().filter(|other| other["server"] != OUTSIDE);
        let seen = others.map(|other| Ok((text(&other["server"])?, json!([other["error"], other["differences"]]))));
        let seen = seen.collect::<anyhow::Result<Value>>()?;
        let others = site.residents().filter(|other| *other != server);
        let expected = Value::from_iter(others.map(|other| (server_name(other), json!([null, []]))));
        self.expect_json("an audit finds no difference where there is none", &expected, &seen)?;
        let made = self.settle(room).await?;
        self.expect("an audit makes no event", &Vec::new(), &made)
    }

    /// Lets the servers come to rest, and gives the events that they made.
    pub(super) async fn settle(&mut self, room: usize) -> anyhow::Result<Vec<usize>> {
        self.rest().await?;
        let made = self.learn(room).await?;
        let site = self.site(room);
        if site.follow_visitor() && site.model.tips.len() > 1 {
            // A later merge of these branches could bring the visitor's users back without its knowledge.
            let path = self.sites[&room].path(&format!("/send/org.example.knot/{}", self.serial));
            self.call(OBSERVER, Method::PUT, &path, &json!({})).await?.ok()?;
            self.rest().await?;
            let knot = self.learn(room).await?.pop();
            self.site(room).floor = knot.unwrap_or(0);
        }
        Ok(made)
    }
}
