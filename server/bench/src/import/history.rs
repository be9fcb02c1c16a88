//! What the imported server has: its users, the servers that it knows, and the course of its rooms.

use std::net::Ipv4Addr;

use anyhow::Result;

use super::{
    room::{Database, Room, User},
    tables::{Psql, Tables, bytea},
};
use crate::{
    client::sentence,
    resident::signer::{Signer, now_ms},
};

/// That of the user who owns every room.
pub const TOKEN: &str = "syt_owner";
const SERVERS: u32 = 200;
/// One in so many people is this server's.
const LOCAL_SHARE: usize = 10;
const LARGE_ROOM_PERCENT: usize = 30;
const SMALL_ROOM_EVENTS: usize = 1000;
const SMALL_ROOM_MEMBERS: usize = 10;
/// Of so many events after the joins, one changes a member's name and one forks the room.
const CYCLE: usize = 50;

/// What a server must say of a room.
pub struct Expected {
    pub id: String,
    pub members: usize,
    pub last_message: String,
}

struct Course<'a> {
    room: Room<'a>,
    /// How many events it is to have after its opening, and how many it has.
    events: usize,
    written: usize,
    members: usize,
    /// Where among the people its members start.
    offset: usize,
}

impl<'a> Course<'a> {
    /// Everyone joins, and then they talk. The last event is a message.
    fn step(&mut self, database: &mut Database<'_>, people: &[User<'a>]) -> Result<()> {
        self.written += 1;
        let joined = self.room.members.len();
        if joined < self.members {
            // The first of the people is the owner, who has joined already.
            return self.room.join(database, people[1 + (self.offset + joined) % (people.len() - 1)].clone());
        }
        let user = self.room.members[self.written.wrapping_mul(7919) % joined].clone();
        match (self.events - self.written) % CYCLE {
            1 => self.room.rename(database, &user),
            turn => self.room.say(database, &user, sentence(database.events), turn == CYCLE / 2),
        }
    }
}

fn add_servers(tables: &mut Tables<'_>) -> Result<Vec<Signer>> {
    // Nothing is owed to them, so nothing asks at these addresses.
    let address = |number| (Ipv4Addr::from_bits(Ipv4Addr::new(127, 77, 0, 1).to_bits() + number), 8448).into();
    let servers = (0..SERVERS).map(|number| Signer::new(address(number))).collect::<Result<Vec<_>>>()?;
    for server in &servers {
        let (name, now, keys) = (&server.name, now_ms(), serde_json::to_value(server.published_keys()?)?);
        let valid_until = &keys["valid_until_ts"];
        tables.add(
            "server_keys_json (server_name, key_id, from_server, ts_added_ms, ts_valid_until_ms, key_json)",
            &[name, &"ed25519:1", name, &now, valid_until, &bytea(keys.to_string().as_bytes())],
        )?;
        tables.add(
            "server_signature_keys (server_name, key_id, from_server, ts_added_ms, ts_valid_until_ms, verify_key)",
            &[name, &"ed25519:1", name, &now, valid_until, &bytea(&server.public_key())],
        )?;
    }
    Ok(servers)
}

fn add_people<'a>(
    tables: &mut Tables<'_>,
    home: &'a Signer,
    servers: &'a [Signer],
    count: usize,
) -> Result<Vec<User<'a>>> {
    let mut people = Vec::new();
    for number in 0..count {
        let is_local = number % LOCAL_SHARE == 0;
        let server = if is_local { home } else { &servers[number / LOCAL_SHARE % servers.len()] };
        let (name, id) = (format!("user{number}"), format!("@user{number}:{}", server.name));
        if is_local {
            let token = if number == 0 { TOKEN.to_owned() } else { format!("syt_{name}") };
            tables.add("users (name, creation_ts)", &[&id, &1_600_000_000])?;
            tables.add("profiles (user_id, full_user_id, displayname)", &[&name, &id, &name])?;
            tables.add("devices (user_id, device_id)", &[&id, &"DEVICE"])?;
            tables.add("access_tokens (id, user_id, device_id, token)", &[&(number + 1), &id, &"DEVICE", &token])?;
        }
        people.push(User { id, server, is_local });
    }
    Ok(people)
}

/// Loads just `events` events. The rooms grow side by side, so that no room's rows lie together.
pub fn write(psql: &Psql<'_>, home: &Signer, events: usize, members: usize) -> Result<Vec<Expected>> {
    let mut database = Database { tables: Tables::new(psql), events: 0, state_groups: 0 };
    let servers = add_servers(&mut database.tables)?;
    let people = add_people(&mut database.tables, home, &servers, members)?;

    let small_rooms = events * (100 - LARGE_ROOM_PERCENT) / 100 / SMALL_ROOM_EVENTS;
    let large = (events - small_rooms * SMALL_ROOM_EVENTS, members);
    let sizes = [large].into_iter().chain(std::iter::repeat_n((SMALL_ROOM_EVENTS, SMALL_ROOM_MEMBERS), small_rooms));
    let mut courses = Vec::new();
    for (number, (events, members)) in sizes.enumerate() {
        let (room, offset) = (Room::new(&mut database, number, &people[0])?, number * SMALL_ROOM_MEMBERS);
        courses.push(Course { room, events: events - Room::OPENING, written: 0, members, offset });
    }
    for round in 1..=SMALL_ROOM_EVENTS {
        for course in &mut courses {
            while course.written < course.events * round / SMALL_ROOM_EVENTS {
                course.step(&mut database, &people)?;
            }
        }
    }
    for course in &courses {
        course.room.finish(&mut database.tables)?;
    }
    database.tables.finish()?;

    let (events, groups) = (database.events, database.state_groups);
    psql.run(&[
        &format!("SELECT setval('events_stream_seq', {events}), setval('state_group_id_seq', {groups})"),
        &format!("INSERT INTO stream_positions VALUES ('events', 'master', {events})"),
        // Synapse has sent and counted all of it.
        &format!("UPDATE federation_stream_position SET stream_id = {events} WHERE type = 'events'"),
        &format!("UPDATE appservice_stream_position SET stream_ordering = {events}"),
        &format!("UPDATE event_push_summary_stream_ordering SET stream_ordering = {events}"),
        "VACUUM ANALYZE",
        "CHECKPOINT",
    ])?;
    let expected = |Course { room, members, .. }: &Course<'_>| Expected {
        id: room.id.clone(),
        members: *members,
        last_message: room.last_message.clone(),
    };
    Ok(courses.iter().take(2).chain(courses.last()).map(expected).collect())
}
