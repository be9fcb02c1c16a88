//! The people and rooms on one server, and the set-up that grows them to a level.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    iter::StepBy,
    ops::Range,
};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{
    content::{self, MEGOLM, Photo},
    gateway::Gateway,
    model::{GUESTS, Habits, Place},
    wire::{Caller, Wire},
};
use crate::{
    client::{fresh, text},
    launch::Server,
};

/// How many requests a set-up has under way.
pub const PARALLEL: usize = 64;
/// A backlog comes from a room's first few members, since a sender has read what came before.
const BACKLOG_SENDERS: usize = 10;
pub const DEVICES: [&str; 2] = ["DESKTOP", "PHONE"];

pub struct Person {
    pub id: String,
    pub habits: Habits,
    pub desktop: Caller,
    pub phone: Caller,
    /// The ID of the desktop's filter.
    pub filter: String,
    /// The desktop's last `next_batch`.
    pub since: RefCell<String>,
    pub away: Cell<bool>,
}

pub struct Room {
    pub id: String,
    /// Indexes of `World::people`, ascending.
    pub members: Vec<usize>,
    /// The newest message that was sent on this server, for receipts and reactions.
    pub latest: RefCell<String>,
}

pub struct World {
    pub seed: u64,
    pub server: Caller,
    pub gateway: Gateway,
    pub photo: Photo,
    pub people: Vec<Person>,
    /// The users of the other server, if there is one. The first listens.
    pub guests: Vec<Person>,
    pub rooms: BTreeMap<Place, Room>,
}

/// Does `job` for each item, several at a time, and gives the results in order.
pub async fn for_all<I, T>(items: impl IntoIterator<Item = I>, job: impl AsyncFn(I) -> Result<T>) -> Result<Vec<T>> {
    let job = &job;
    let jobs = stream::iter(items).enumerate().map(async |(index, item)| anyhow::Ok((index, job(item).await?)));
    let done: BTreeMap<usize, T> = jobs.buffer_unordered(PARALLEL).try_collect().await?;
    Ok(done.into_values().collect())
}

impl Room {
    /// Gives the event's ID.
    pub async fn send(&self, wire: &mut Wire, kind: &str, content: &Value) -> Result<String> {
        text(&wire.json("PUT", &format!("v3/rooms/{}/send/{kind}/{}", self.id, fresh()), content).await?["event_id"])
    }
}

impl Person {
    /// Registers on the desktop and logs in on the phone.
    async fn sign_up(anonymous: Caller, habits: Habits) -> Result<Self> {
        let (mut wire, name) = (anonymous.wire(), fresh());
        let body =
            json!({"username": name, "password": "secret", "device_id": DEVICES[0], "auth": {"type": "m.login.dummy"}});
        let account = wire.json("POST", "v3/register", &body).await?;
        let (id, desktop) = (text(&account["user_id"])?, anonymous.with_token(&text(&account["access_token"])?));
        let user = json!({"type": "m.id.user", "user": name});
        let body =
            json!({"type": "m.login.password", "identifier": user, "password": "secret", "device_id": DEVICES[1]});
        let phone = anonymous.with_token(&text(&wire.json("POST", "v3/login", &body).await?["access_token"])?);
        for (caller, device) in [(&phone, DEVICES[1]), (&desktop, DEVICES[0])] {
            wire.act_as(caller);
            wire.call("POST", "v3/keys/upload", &content::keys(&id, device)).await?;
        }
        let timeline = json!({"limit": 20, "unread_thread_notifications": true});
        let filter = json!({"room": {"state": {"lazy_load_members": true}, "timeline": timeline}});
        let filter = text(&wire.json("POST", &format!("v3/user/{id}/filter"), &filter).await?["filter_id"])?;
        Ok(Self { id, habits, desktop, phone, filter, since: RefCell::default(), away: Cell::new(false) })
    }

    /// Every room is open to join, which saves the set-up an invite for each member.
    async fn found(&self, place: Place) -> Result<Room> {
        let mut options = json!({"preset": "public_chat", "room_version": "11"});
        if let Some(name) = place.name() {
            options["name"] = name.into();
        }
        if place.is_encrypted() {
            options["initial_state"] =
                json!([{"type": "m.room.encryption", "state_key": "", "content": {"algorithm": MEGOLM}}]);
        }
        let id = text(&self.desktop.wire().json("POST", "v3/createRoom", &options).await?["room_id"])?;
        Ok(Room { id, members: Vec::new(), latest: RefCell::default() })
    }

    async fn add_pusher(&self, url: &str) -> Result<()> {
        let pusher = json!({
            "kind": "http",
            "app_id": "org.example.phone",
            "pushkey": fresh(),
            "app_display_name": "Chat",
            "device_display_name": "Phone",
            "lang": "en",
            "data": {"url": url, "format": "event_id_only"},
        });
        self.phone.wire().call("POST", "v3/pushers/set", &pusher).await.map(drop)
    }
}

impl World {
    pub async fn new(seed: u64, server: &Server, other: Option<&Server>) -> Result<Self> {
        let server = Caller::new(&server.fronts).await?;
        // The address from which we reach the server is one at which it can reach us.
        let gateway = Gateway::start(server.connect().await?.local_addr()?.ip())?;
        let mut guests = Vec::new();
        if let Some(other) = other {
            let other = Caller::new(&other.fronts).await?;
            guests =
                for_all(0..GUESTS, async |n| Person::sign_up(other.numbered(n), Habits::of(seed, n)).await).await?;
        }
        Ok(Self { seed, server, gateway, photo: Photo::new()?, people: Vec::new(), guests, rooms: BTreeMap::new() })
    }

    pub async fn grow(&mut self, people: usize) -> Result<()> {
        let newcomers = self.people.len()..people;
        let sign_up = async |index| Person::sign_up(self.server.numbered(index), Habits::of(self.seed, index)).await;
        let signed_up = for_all(newcomers.clone(), sign_up).await?;
        self.people.extend(signed_up);
        let founded = self.found_rooms(newcomers.start).await?;
        self.admit_guests(&founded).await?;
        for_all(newcomers.clone(), async |index| self.move_in(index).await).await?;
        self.leave_backlogs(newcomers.start).await?;
        for_all(&self.people[newcomers], async |person| person.add_pusher(&self.gateway.url).await).await.map(drop)
    }

    /// Has each missing room made by its first member, and lists the newcomers in their rooms. Gives the new rooms.
    async fn found_rooms(&mut self, first_newcomer: usize) -> Result<BTreeSet<Place>> {
        let mut arrivals: BTreeMap<Place, Vec<usize>> = BTreeMap::new();
        for (index, person) in self.people.iter().enumerate().skip(first_newcomer) {
            person.habits.places.iter().for_each(|&place| arrivals.entry(place).or_default().push(index));
        }
        let missing: BTreeSet<_> = arrivals.keys().copied().filter(|place| !self.rooms.contains_key(place)).collect();
        let rooms = for_all(&missing, async |place| self.people[arrivals[place][0]].found(*place).await).await?;
        self.rooms.extend(missing.iter().copied().zip(rooms));
        for (place, room) in &mut self.rooms {
            room.members.extend(arrivals.remove(place).unwrap_or_default());
        }
        Ok(missing)
    }

    async fn admit_guests(&self, founded: &BTreeSet<Place>) -> Result<()> {
        let (_, via) = self.people[0].id.split_once(':').context("a user ID names no server")?;
        let admit = async |place: &Place| {
            for guest in &self.guests {
                let path = format!("v3/join/{}?via={via}", self.rooms[place].id);
                guest.desktop.wire().call("POST", &path, &json!({})).await?;
            }
            Ok(())
        };
        for_all(founded.iter().filter(|place| place.is_federated()), admit).await.map(drop)
    }

    async fn move_in(&self, index: usize) -> Result<()> {
        let person = &self.people[index];
        let mut wire = person.desktop.wire();
        for place in person.habits.places {
            let Room { id, members, .. } = &self.rooms[&place];
            if members[0] != index {
                wire.call("POST", &format!("v3/join/{id}"), &json!({})).await?;
            }
            if person.habits.mentions_only && !place.is_encrypted() {
                wire.call("PUT", &format!("v3/pushrules/global/room/{id}"), &json!({"actions": []})).await?;
            }
        }
        Ok(())
    }

    async fn leave_backlogs(&self, first_newcomer: usize) -> Result<()> {
        let shares = self.rooms.iter().flat_map(|(&place, room)| {
            let count = place.backlog(room.members.len(), room.members.last() >= Some(&first_newcomer));
            let senders = if place.is_encrypted() { 1 } else { count.min(BACKLOG_SENDERS) };
            (0..senders).map(move |turn| (place, room, room.members[turn], (turn..count).step_by(senders)))
        });
        let send = async |(place, room, sender, numbers): (Place, &Room, usize, StepBy<Range<usize>>)| {
            let mut wire = self.people[sender].desktop.wire();
            for number in numbers {
                let (kind, content) = content::message(place, 1000 * sender + number, "", None);
                room.latest.replace(room.send(&mut wire, kind, &content).await?);
            }
            Ok(())
        };
        for_all(shares, send).await.map(drop)
    }
}
