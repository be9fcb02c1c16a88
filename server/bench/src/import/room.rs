//! A room that grows by signed events, and writes the rows that Synapse keeps for each.

use std::collections::BTreeMap;

use anyhow::Result;
use ruma::signatures::reference_hash;
use serde_json::{Value, json};

use super::tables::{Nullable, Tables};
use crate::resident::signer::{RULES, Signer, VERSION};

const CREATE: &str = "m.room.create";
const JOIN_RULES: &str = "m.room.join_rules";
const MEMBER: &str = "m.room.member";
const POWER_LEVELS: &str = "m.room.power_levels";
/// After so many deltas, Synapse stores a room's whole state again.
const MOST_DELTAS: usize = 100;
/// Synapse's number for the format of events from room version 4 on.
const FORMAT: u8 = 3;
const FIRST_MS: u64 = 1_700_000_000_000;

/// What all rooms share: the tables, and the last numbers that were given out.
pub struct Database<'a> {
    pub tables: Tables<'a>,
    pub events: usize,
    pub state_groups: usize,
}

#[derive(Clone)]
pub struct User<'a> {
    pub id: String,
    pub server: &'a Signer,
    pub is_local: bool,
}

struct Placed {
    id: String,
    position: usize,
}

#[derive(Default)]
pub struct Room<'a> {
    pub id: String,
    pub members: Vec<User<'a>>,
    pub last_message: String,
    state: BTreeMap<(&'static str, String), Placed>,
    state_group: Option<usize>,
    deltas: usize,
    heads: Vec<String>,
    depth: usize,
    /// The parents of the newest event, if that is a message and the only head.
    fork_point: Option<Vec<String>>,
}

impl<'a> Room<'a> {
    /// How many events a new room has.
    pub const OPENING: usize = 6;

    pub fn new(database: &mut Database<'_>, number: usize, owner: &User<'a>) -> Result<Self> {
        let mut room = Self { id: format!("!room{number:014}:{}", owner.server.name), ..Self::default() };
        let table = "rooms (room_id, is_public, creator, room_version, has_auth_chain_index)";
        database.tables.add(table, &[&room.id, &false, &owner.id, &VERSION, &false])?;
        database.tables.add("room_depth (room_id, min_depth)", &[&room.id, &1])?;
        room.add(database, owner, CREATE, Some(""), json!({"room_version": VERSION}))?;
        room.join(database, owner.clone())?;
        for (kind, content) in [
            (POWER_LEVELS, json!({"users": {&owner.id: 100}})),
            (JOIN_RULES, json!({"join_rule": "public"})),
            ("m.room.history_visibility", json!({"history_visibility": "shared"})),
            ("m.room.name", json!({"name": format!("Room {number}")})),
        ] {
            room.add(database, owner, kind, Some(""), content)?;
        }
        Ok(room)
    }

    pub fn join(&mut self, database: &mut Database<'_>, user: User<'a>) -> Result<()> {
        self.rename(database, &user)?;
        self.members.push(user);
        Ok(())
    }

    pub fn rename(&mut self, database: &mut Database<'_>, user: &User<'_>) -> Result<()> {
        let number = database.events;
        let avatar = format!("mxc://{}/{number:024}", user.server.name);
        let content = json!({"membership": "join", "displayname": format!("User {number}"), "avatar_url": avatar});
        self.add(database, user, MEMBER, Some(&user.id), content)
    }

    /// With `forks`, the message is a sibling of the one before it, where it can be. The next event merges the two.
    pub fn say(&mut self, database: &mut Database<'_>, user: &User<'_>, body: String, forks: bool) -> Result<()> {
        let mut siblings = Vec::new();
        if let Some(parents) = self.fork_point.take().filter(|_| forks) {
            siblings = std::mem::replace(&mut self.heads, parents);
            self.depth -= 1;
        }
        let parents = self.heads.clone();
        self.add(database, user, "m.room.message", None, json!({"msgtype": "m.text", "body": body}))?;
        (self.fork_point, self.last_message) = (siblings.is_empty().then_some(parents), body);
        self.heads.extend(siblings);
        Ok(())
    }

    fn add(
        &mut self,
        database: &mut Database<'_>,
        sender: &User<'_>,
        kind: &'static str,
        key: Option<&str>,
        content: Value,
    ) -> Result<()> {
        (database.events, self.depth, self.fork_point) = (database.events + 1, self.depth + 1, None);
        let (position, room, depth) = (database.events, self.id.clone(), self.depth);
        let sent_ms = FIRST_MS + 1000 * position as u64;
        let in_state = |kind, key: &str| self.state.get(&(kind, key.to_owned())).map(|event| event.id.clone());
        let slots = [(CREATE, ""), (POWER_LEVELS, ""), (MEMBER, &sender.id)];
        let slots = slots.into_iter().chain((kind == MEMBER).then_some((JOIN_RULES, "")));
        let auth_events = Vec::from_iter(slots.filter_map(|(kind, key)| in_state(kind, key)));
        let mut event = json!({
            "room_id": room,
            "sender": sender.id,
            "type": kind,
            "content": content,
            "origin_server_ts": sent_ms,
            "depth": depth,
            "prev_events": self.heads,
            "auth_events": auth_events,
            "unsigned": {"age_ts": sent_ms},
        });
        if let Some(key) = key {
            event["state_key"] = key.into();
        }
        if let Some(replaced) = key.and_then(|key| in_state(kind, key)) {
            event["unsigned"]["replaces_state"] = replaced.into();
        }
        let event = sender.server.seal(event)?;
        let id = format!("${}", reference_hash(&event, &RULES)?);

        let tables = &mut database.tables;
        tables.add(
            "events (stream_ordering, topological_ordering, depth, event_id, room_id, type, state_key, sender, \
             origin_server_ts, received_ts, processed, outlier, contains_url, instance_name)",
            &[
                &position,
                &depth,
                &depth,
                &id,
                &room,
                &kind,
                &Nullable(key),
                &sender.id,
                &sent_ms,
                &sent_ms,
                &true,
                &false,
                &false,
                &"master",
            ],
        )?;
        let is_sent_here = sender.is_local && key.is_none();
        let metadata =
            if is_sent_here { json!({"device_id": "DEVICE", "txn_id": format!("m{sent_ms}")}) } else { json!({}) };
        tables.add(
            "event_json (event_id, room_id, internal_metadata, json, format_version)",
            &[&id, &room, &metadata, &serde_json::to_string(&event)?, &FORMAT],
        )?;
        for parent in std::mem::replace(&mut self.heads, vec![id.clone()]) {
            tables.add("event_edges (event_id, prev_event_id)", &[&id, &parent])?;
        }
        if let Some(key) = key {
            tables.add("state_events (event_id, room_id, type, state_key)", &[&id, &room, &kind, &key])?;
            for cited in &auth_events {
                tables.add("event_auth (event_id, room_id, auth_id)", &[&id, &room, cited])?;
            }
            if kind == MEMBER {
                let (name, avatar) =
                    (Nullable(content["displayname"].as_str()), Nullable(content["avatar_url"].as_str()));
                tables.add(
                    "room_memberships (event_id, room_id, user_id, sender, membership, display_name, avatar_url, \
                     event_stream_ordering)",
                    &[&id, &room, &key, &key, &"join", &name, &avatar, &position],
                )?;
            }
            self.change_state(database, (kind, key.to_owned()), Placed { id: id.clone(), position })?;
        }
        database.tables.add("event_to_state_groups (event_id, state_group)", &[&id, &Nullable(self.state_group)])
    }

    fn change_state(&mut self, database: &mut Database<'_>, slot: (&'static str, String), event: Placed) -> Result<()> {
        database.state_groups += 1;
        let (group, tables) = (database.state_groups, &mut database.tables);
        tables.add("state_groups (id, room_id, event_id)", &[&group, &self.id, &event.id])?;
        self.state.insert(slot.clone(), event);
        let stored = match self.state_group.replace(group).filter(|_| self.deltas < MOST_DELTAS) {
            Some(previous) => {
                self.deltas += 1;
                tables.add("state_group_edges (state_group, prev_state_group)", &[&group, &previous])?;
                self.state.range(&slot..=&slot)
            }
            None => {
                self.deltas = 0;
                self.state.range(..)
            }
        };
        for ((kind, key), event) in stored {
            let table = "state_groups_state (state_group, room_id, type, state_key, event_id)";
            tables.add(table, &[&group, &self.id, kind, key, &event.id])?;
        }
        Ok(())
    }

    /// Writes what Synapse keeps of the room as it is now.
    pub fn finish(&self, tables: &mut Tables<'_>) -> Result<()> {
        for head in &self.heads {
            tables.add("event_forward_extremities (event_id, room_id)", &[head, &self.id])?;
        }
        for ((kind, key), event) in &self.state {
            tables.add(
                "current_state_events (event_id, room_id, type, state_key, membership, event_stream_ordering)",
                &[&event.id, &self.id, kind, key, &Nullable((*kind == MEMBER).then_some("join")), &event.position],
            )?;
        }
        for member in self.members.iter().filter(|member| member.is_local) {
            let event = &self.state[&(MEMBER, member.id.clone())];
            tables.add(
                "local_current_membership (room_id, user_id, event_id, membership, event_stream_ordering)",
                &[&self.id, &member.id, &event.id, &"join", &event.position],
            )?;
        }
        Ok(())
    }
}
