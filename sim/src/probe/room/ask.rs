//! Another server reads a room. It gets what it asks for if it is in the room, and whole only what it may see.

use std::collections::BTreeSet;

use anyhow::Context;
use http::Method;
use serde_json::{Value, json};
use weft_oracle::model::{MEMBER, Verdict};

use super::{Lab, VISITOR, counting_back, plan::Question};
use crate::{
    cluster::{Client, encoded, items},
    pdu,
};

/// The types of which redaction keeps no content, or for a membership not its name.
const SECRETS: [(&str, &str); 6] = [
    ("m.room.message", "body"),
    ("m.reaction", "m.relates_to"),
    ("m.room.topic", "topic"),
    ("m.room.name", "name"),
    ("org.example.note", "text"),
    (MEMBER, "displayname"),
];

impl Lab {
    fn place_of(&self, room: usize, event: &Value) -> anyhow::Result<usize> {
        let model = &self.sites[&room].model;
        let id =
            event.as_str().map_or_else(|| pdu::event_id(event, &pdu::rules(model.version)?), |id| Ok(id.to_owned()))?;
        self.require(model.place(&id).is_some(), "a server gives only the room's events", || {
            ("none".into(), id.clone())
        })?;
        model.place(&id).context("no such event")
    }

    /// The places of a list of events or of IDs.
    pub(super) fn places(&self, room: usize, events: &Value) -> anyhow::Result<BTreeSet<usize>> {
        items(events).iter().map(|event| self.place_of(room, event)).collect()
    }

    /// Gives the places of `events`. Each must be whole if `asker` may see it or `is_open` holds, and otherwise redacted.
    fn expect_copies(
        &self,
        (room, asker): (usize, &str),
        events: &Value,
        is_open: impl Fn(usize) -> bool,
    ) -> anyhow::Result<BTreeSet<usize>> {
        let (model, mut places) = (&self.sites[&room].model, BTreeSet::new());
        for event in items(events) {
            let place = self.place_of(room, event)?;
            let entry = &model.events[place];
            places.insert(place);
            let Some((_, field)) = SECRETS.iter().find(|(kind, _)| entry.text("type") == *kind) else { continue };
            let needs_authoriser = model.version == 8 && !entry.content()["join_authorised_via_users_server"].is_null();
            let is_whole = is_open(place)
                || needs_authoriser
                || model.server_may_see(asker, place)
                || model.holders(&model.current).contains(&place);
            self.cluster.journal.mark("history_withheld", (!is_whole).into());
            let expected = if is_whole { &entry.content()[field] } else { &Value::Null };
            let rule = "a server is given whole what history visibility lets it see, and no more";
            self.expect_json(rule, &json!([entry.id, expected]), &json!([entry.id, event["content"][field]]))?;
        }
        Ok(places)
    }

    pub(super) async fn ask(
        &self,
        rogue: bool,
        server: usize,
        room: usize,
        question: Question,
        (back, limit): (u8, u8),
    ) -> anyhow::Result<()> {
        let (site, visitor) = (&self.sites[&room], self.cluster.machines[VISITOR].signer()?);
        let (model, signer) = (&site.model, if rogue { &self.peer.signer } else { &visitor });
        let is_rejected = |place: usize| model.events[place].verdict == Verdict::Rejected;
        let candidates = (1..model.events.len()).filter(|place| !site.outliers.contains(place));
        let candidates = Vec::from_iter(candidates.filter(|place| match question {
            Question::Event => true,
            Question::Date => model.is_logged(*place),
            _ => !is_rejected(*place),
        }));
        let Some(place) = counting_back(&candidates, back) else { return Ok(()) };
        let (entry, limit) = (&model.events[place], usize::from(limit).clamp(1, 100));
        let (room_id, id, ts) = (encoded(&model.id), encoded(&entry.id), &entry.pdu["origin_server_ts"]);
        let earliest = place.saturating_sub(limit + 2);
        let (path, body) = match question {
            Question::Event => (format!("event/{id}"), Value::Null),
            Question::EventAuth => (format!("event_auth/{room_id}/{id}"), Value::Null),
            Question::State => (format!("state/{room_id}?event_id={id}"), Value::Null),
            Question::StateIds => (format!("state_ids/{room_id}?event_id={id}"), Value::Null),
            Question::Backfill => (format!("backfill/{room_id}?v={id}&limit={limit}"), Value::Null),
            Question::Date => (format!("timestamp_to_event/{room_id}?dir=f&ts={ts}"), Value::Null),
            Question::MissingEvents => (
                format!("get_missing_events/{room_id}"),
                json!({"latest_events": [entry.id], "earliest_events": model.ids([earliest]), "limit": limit}),
            ),
        };
        let method = if body.is_null() { Method::GET } else { Method::POST };
        let request = Client::signed(signer, server, method, &format!("/v1/{path}"), &body)?;
        let (reply, asker) = (self.cluster.client.send(server, request).await?, signer.name().as_str());

        let is_member = model.has_member_on(asker) && model.admits(asker);
        let statuses: &[u16] = match (is_member, is_rejected(place)) {
            (true, false) => &[200],
            (true, true) => &[404],
            (false, false) => &[403],
            (false, true) => &[403, 404],
        };
        self.expect_status("only a server that is in a room and is not denied may read it", statuses, &reply)?;
        self.mark(if reply.status == 200 { "question_answered" } else { "question_refused" });
        if reply.status != 200 {
            return Ok(());
        }
        let (answer, whose, state) = (&reply.body, (room, asker), model.holders(&entry.before));
        let chain = |from: BTreeSet<usize>| &model.closure(from, "auth_events") | &BTreeSet::from([0]);
        match question {
            Question::Event => {
                let given = self.expect_copies(whose, &answer["pdus"], |_| false)?;
                self.expect("/event gives that event", &BTreeSet::from([place]), &given)
            }
            Question::EventAuth => {
                let given = self.places(room, &answer["auth_chain"])?;
                self.expect("/event_auth gives the auth chain", &chain([place].into()), &given)
            }
            Question::State | Question::StateIds => {
                let is_open = |at: usize| model.server_may_see(asker, place) || model.events[at].text("type") == MEMBER;
                let given = match question {
                    Question::State => [
                        self.expect_copies(whose, &answer["pdus"], is_open)?,
                        self.places(room, &answer["auth_chain"])?,
                    ],
                    _ => [self.places(room, &answer["pdu_ids"])?, self.places(room, &answer["auth_chain_ids"])?],
                };
                let expected = [state.clone(), chain(&state | &BTreeSet::from([place]))];
                self.expect("the state at an event is that before it, with its auth chain", &expected, &given)
            }
            Question::Backfill => {
                let given = self.expect_copies(whose, &answer["pdus"], |_| false)?;
                let all = &model.closure([place], "prev_events") | &BTreeSet::from([place]);
                let depth = |place: &usize| model.events[*place].pdu["depth"].as_u64();
                let is_deepest =
                    (&all - &given).iter().map(depth).max() <= given.iter().map(depth).min().or(Some(None));
                let holds = given.len() == all.len().min(limit) && given.is_subset(&all) && is_deepest;
                let sides = || (format!("the {limit} deepest of {all:?}"), format!("{given:?}"));
                self.require(holds, "/backfill gives an event and its ancestors", sides)
            }
            Question::MissingEvents => {
                let given = self.expect_copies(whose, &answer["events"], |_| false)?;
                let (mut stack, mut all) = (vec![place], BTreeSet::new());
                while let Some(child) = stack.pop() {
                    let parents = model.cited(child, "prev_events").into_iter();
                    stack.extend(parents.filter(|parent| *parent != earliest && all.insert(*parent)));
                }
                let holds = given.len() == all.len().min(limit) && given.is_subset(&all);
                let sides = || (format!("{limit} of {all:?}"), format!("{given:?}"));
                self.require(holds, "/get_missing_events gives the events between the two ends", sides)
            }
            Question::Date => {
                let times = (0..model.events.len()).filter(|place| model.is_logged(*place));
                let times = times.filter_map(|place| model.events[place].pdu["origin_server_ts"].as_u64());
                let nearest = times.filter(|time| Some(*time) >= ts.as_u64()).min();
                self.expect("a date leads to the nearest event", &nearest, &answer["origin_server_ts"].as_u64())
            }
        }
    }
}
