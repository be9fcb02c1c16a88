//! A user reads a room, member or not, and must be given just what the model shows them.

use std::collections::BTreeSet;

use anyhow::ensure;
use http::Method;
use serde_json::{Value, json};
use weft_oracle::{
    State,
    model::{MEMBER, Model, REDACTION, Verdict, Viewer},
};

use super::{Lab, VISITOR, counting_back, deed::WORDS, plan::View, site::Site};
use crate::{
    cluster::{Reply, encoded, items, text},
    plan::Person,
};

const ACCESS: &str = "a room is read by those who are or were in it, and by anyone if it is open";
const MAX_PAGES: usize = 300;

/// An event in the form of [`Model::shown`].
fn essence(event: &Value) -> Value {
    let (unsigned, bundle) = (&event["unsigned"], &event["unsigned"]["m.relations"]);
    let thread = bundle.get("m.thread").map(|it| {
        json!({"latest": it["latest_event"]["event_id"], "count": it["count"], "participated": it["current_user_participated"]})
    });
    let references = Vec::from_iter(items(&bundle["m.reference"]["chunk"]).iter().map(|it| &it["event_id"]));
    json!({
        "event_id": event["event_id"], "type": event["type"], "sender": event["sender"],
        "state_key": event["state_key"], "content": event["content"],
        "prev_content": unsigned["prev_content"], "prev_sender": unsigned["prev_sender"],
        "replaces_state": unsigned["replaces_state"],
        "redacted_because": unsigned["redacted_because"]["event_id"],
        "membership": unsigned["membership"],
        "bundle": {"thread": thread, "edit": bundle["m.replace"]["event_id"], "references": references},
    })
}

fn ids(events: &[Value]) -> Vec<String> {
    events.iter().filter_map(|event| text(&event["event_id"]).ok()).collect()
}

/// One user reading one room.
struct Reader<'a> {
    lab: &'a Lab,
    site: &'a Site,
    /// The room's.
    number: usize,
    model: &'a Model,
    person: Person,
    viewer: Viewer<'a>,
    /// The event that the reading is about.
    place: usize,
    limit: usize,
}

impl Lab {
    pub(super) async fn look(
        &self,
        person: Person,
        room: usize,
        view: View,
        (back, limit): (u8, u8),
        ignoring: bool,
    ) -> anyhow::Result<()> {
        let (site, user) = (&self.sites[&room], person.id());
        let (model, mut places) = (&site.model, Vec::from_iter(0..site.model.events.len()));
        if matches!(view, View::Relations | View::Descendants) {
            places.retain(|place| !model.children(*place).is_empty());
        }
        let place = counting_back(&places, back).unwrap_or(0);
        let ignored = Some(model.events[place].text("sender")).filter(|sender| ignoring && *sender != user);
        let ignore = async |users: Value| {
            let path = format!("/user/{}/account_data/m.ignored_user_list", encoded(&user));
            self.call(person, Method::PUT, &path, &json!({"ignored_users": users})).await?.ok()
        };
        if let Some(ignored) = ignored {
            ignore(json!({ignored: {}})).await?;
        }
        let (viewer, limit) = (Viewer { user: &user, ignored }, usize::from(limit.max(1)));
        let reader = Reader { lab: self, site, number: room, model, person, viewer, place, limit };
        self.mark(if model.reach(&user).is_some() { "look_allowed" } else { "look_refused" });
        match view {
            _ if person.server == VISITOR => reader.as_visitor().await,
            View::Backwards | View::Forwards | View::Filtered => reader.messages(view).await,
            View::State => reader.state().await,
            View::Members => reader.members().await,
            View::Event | View::Context => reader.around(view == View::Context).await,
            View::Relations | View::Descendants => reader.relations(view == View::Descendants).await,
            View::Threads => reader.threads().await,
            View::Search => reader.search().await,
            View::Date => reader.date().await,
            View::Summary => reader.summary().await,
        }?;
        if ignored.is_some() { ignore(json!({})).await.map(drop) } else { Ok(()) }
    }
}

impl Reader<'_> {
    /// A path that begins with `v1` is for that version of the API.
    async fn get(&self, rest: &str) -> anyhow::Result<Reply> {
        let path = rest
            .strip_prefix("v1")
            .map_or(self.site.path(rest), |rest| format!("/_matrix/client/v1{}", self.site.path(rest)));
        self.lab.call(self.person, Method::GET, &path, &Value::Null).await
    }

    /// `None` if it is refused, as it must be unless `allowed`.
    async fn read(&self, rest: &str, allowed: bool) -> anyhow::Result<Option<Value>> {
        let reply = self.get(rest).await?;
        self.lab.expect_status(ACCESS, if allowed { &[200] } else { &[403, 404] }, &reply)?;
        Ok(allowed.then_some(reply.body))
    }

    /// Every page's events. `next` names the field with the token for the next page.
    async fn pages(&self, rest: &str, next: &str, allowed: bool) -> anyhow::Result<Vec<Value>> {
        let (mut events, mut from) = (Vec::new(), String::new());
        for _ in 0..MAX_PAGES {
            let Some(page) = self.read(&format!("{rest}&limit={}{from}", self.limit), allowed).await? else { break };
            let chunk = items(&page["chunk"]);
            self.lab.expect("a page keeps its limit", &chunk.len().min(self.limit), &chunk.len())?;
            events.extend_from_slice(chunk);
            let Ok(token) = text(&page[next]) else { return Ok(events) };
            from = format!("&from={}", encoded(&token));
        }
        ensure!(!allowed, "{rest} has pages without end");
        Ok(events)
    }

    fn reach(&self) -> Option<&State> {
        self.model.reach(self.viewer.user).map(|(_, state)| state)
    }

    /// Whether the event may be asked for by its ID. It may lie past the user's leave, or be from someone they ignore.
    fn is_in_sight(&self) -> bool {
        self.reach().is_some() && self.model.is_logged(self.place) && self.model.may_see(self.viewer.user, self.place)
    }

    fn expect_events(&self, rule: &str, expected: &[usize], seen: &[Value]) -> anyhow::Result<()> {
        self.lab.expect(rule, &self.model.ids(expected.iter().copied()), &ids(seen))?;
        expected.iter().zip(seen).try_for_each(|(place, seen)| {
            let rule = "an event is shown with its content, its redaction and its aggregations";
            self.lab.expect_json(rule, &self.model.shown(self.viewer, *place), &essence(seen))
        })
    }

    fn expect_state(&self, rule: &str, expected: impl IntoIterator<Item = usize>, seen: &Value) -> anyhow::Result<()> {
        let expected = expected.into_iter().map(|place| &self.model.events[place]);
        let expected = Value::from_iter(expected.map(|entry| (entry.id.clone(), entry.content().clone())));
        let seen =
            Value::from_iter(ids(items(seen)).into_iter().zip(items(seen).iter().map(|it| it["content"].clone())));
        self.lab.expect_json(rule, &expected, &seen)
    }

    async fn messages(&self, view: View) -> anyhow::Result<()> {
        let (model, mut expected) = (self.model, self.model.timeline(self.viewer, 0));
        let (entry, mut filter) = (&model.events[self.place], json!({}));
        if view == View::Filtered {
            let choices = [("types", "type"), ("not_types", "type"), ("senders", "sender"), ("not_senders", "sender")];
            let (list, field) = choices[self.lab.serial as usize % choices.len()];
            filter[list] = json!([entry.text(field).replace("room", "*")]);
            expected.retain(|place| (model.events[*place].text(field) == entry.text(field)) != list.starts_with("not"));
        }
        if view != View::Forwards {
            expected.reverse();
        }
        let (direction, filter) = (if view == View::Forwards { 'f' } else { 'b' }, encoded(&filter.to_string()));
        let seen =
            self.pages(&format!("/messages?dir={direction}&filter={filter}"), "end", self.reach().is_some()).await?;
        self.expect_events("paging gives the events that the user may see", &expected, &seen)
    }

    async fn state(&self) -> anyhow::Result<()> {
        let (model, entry) = (self.model, &self.model.events[self.place]);
        let (Some(seen), Some(state)) = (self.read("/state", self.reach().is_some()).await?, self.reach()) else {
            return Ok(());
        };
        self.expect_state("/state is the room's, or that which the user left", model.holders(state), &seen)?;
        let held = model.said(state, entry.text("type"), entry.text("state_key"));
        let path = format!("/state/{}/{}", entry.text("type"), encoded(entry.text("state_key")));
        let seen = self.read(&path, !held.is_null()).await?;
        self.lab.expect_json("one slot of the state has its event's content", held, &seen.unwrap_or_default())
    }

    async fn members(&self) -> anyhow::Result<()> {
        let (model, user) = (self.model, self.viewer.user);
        let (field, wanted) =
            (["membership", "not_membership"][self.limit % 2], ["join", "leave", "invite"][self.place % 3]);
        let seen = self.read(&format!("/members?{field}={wanted}"), self.reach().is_some()).await?;
        if let Some((seen, state)) = seen.zip(self.reach()) {
            let fits = |place: &usize| {
                let entry = &model.events[*place];
                entry.text("type") == MEMBER && (entry.content()["membership"] == wanted) == (field == "membership")
            };
            self.expect_state(
                "/members has those that were asked for",
                model.holders(state).into_iter().filter(fits),
                &seen["chunk"],
            )?;
        }
        if let Some(seen) = self.read("/joined_members", model.is_joined(user) || model.is_open()).await? {
            let seen = BTreeSet::from_iter(seen["joined"].as_object().into_iter().flat_map(|all| all.keys().cloned()));
            self.lab.expect(
                "/joined_members has those who are joined",
                &model.members(&model.current, &["join"]),
                &seen,
            )?;
        }
        let rooms = self.lab.cluster.client.get(&self.lab.users[&self.person], "/joined_rooms").await?;
        self.lab.expect(
            "/joined_rooms has the user's rooms",
            &model.is_joined(user),
            &items(&rooms["joined_rooms"]).contains(&json!(model.id)),
        )
    }

    async fn around(&self, with_context: bool) -> anyhow::Result<()> {
        let (model, id) = (self.model, encoded(&self.model.events[self.place].id));
        let path =
            if with_context { format!("/context/{id}?limit={}", self.limit * 2) } else { format!("/event/{id}") };
        let Some(seen) = self.read(&path, self.is_in_sight()).await? else { return Ok(()) };
        let event = std::slice::from_ref(seen.get("event").unwrap_or(&seen));
        self.expect_events("an event is given by its ID", &[self.place], event)?;
        if with_context {
            let timeline = model.timeline(self.viewer, 0).into_iter();
            let before = Vec::from_iter(timeline.clone().rev().filter(|place| *place < self.place).take(self.limit));
            let after = Vec::from_iter(timeline.filter(|place| *place > self.place).take(self.limit));
            self.expect_events("/context has the events before", &before, items(&seen["events_before"]))?;
            self.expect_events("/context has the events after", &after, items(&seen["events_after"]))?;
            let last = &model.events[*after.last().unwrap_or(&self.place)];
            self.expect_state("/context has the state at its last event", model.holders(&last.after), &seen["state"])?;
        }
        Ok(())
    }

    async fn relations(&self, recurse: bool) -> anyhow::Result<()> {
        let (model, forwards) = (self.model, self.limit.is_multiple_of(2));
        let mut expected =
            if recurse { Vec::from_iter(model.descendants(self.place)) } else { model.children(self.place) };
        let kind = expected.first().and_then(|child| model.relation(*child)).map(|(kind, _)| kind);
        let kind = kind.filter(|_| !recurse && self.lab.serial.is_multiple_of(2));
        let is_of_kind = |child: usize| kind.is_none() || model.relation(child).map(|(kind, _)| kind) == kind;
        expected.retain(|child| self.is_in_sight() && model.shows(self.viewer, *child) && is_of_kind(*child));
        if !forwards {
            expected.reverse();
        }
        let (id, kind) =
            (encoded(&model.events[self.place].id), kind.map(|kind| format!("/{kind}")).unwrap_or_default());
        let path = format!("v1/relations/{id}{kind}?recurse={recurse}&dir={}", if forwards { 'f' } else { 'b' });
        let seen = self.pages(&path, "next_batch", self.is_in_sight()).await?;
        self.expect_events("/relations gives the children that the user may see", &expected, &seen)
    }

    async fn threads(&self) -> anyhow::Result<()> {
        let only_own = self.place.is_multiple_of(2);
        let path = format!("v1/threads?include={}", if only_own { "participated" } else { "all" });
        let seen = self.pages(&path, "next_batch", self.reach().is_some()).await?;
        let expected = self.model.ids(self.model.threads(self.viewer, only_own));
        self.lab.expect("/threads has the roots, by their latest reply", &expected, &ids(&seen))
    }

    async fn search(&self) -> anyhow::Result<()> {
        let (model, word) = (self.model, WORDS[self.place % WORDS.len()]);
        let (filter, order) = (json!({"rooms": [model.id], "limit": self.limit}), ["rank", "recent"][self.limit % 2]);
        let body =
            json!({"search_categories": {"room_events": {"search_term": word, "filter": filter, "order_by": order}}});
        let (mut seen, mut from) = (Vec::new(), Some(String::new()));
        while let Some(query) = from.filter(|_| seen.len() < MAX_PAGES) {
            let answer = self.lab.call(self.person, Method::POST, &format!("/search{query}"), &body).await?.ok()?;
            let found = &answer["search_categories"]["room_events"];
            let hits = items(&found["results"]).iter().map(|hit| text(&hit["result"]["event_id"]).ok());
            seen.extend(hits.map(|id| id.and_then(|id| model.place(&id))));
            from = text(&found["next_batch"]).ok().map(|token| format!("?next_batch={}", encoded(&token)));
        }
        seen.sort();
        let mut expected = Vec::from_iter(model.search(self.viewer, word).into_iter().map(Some));
        // Rooms that the user is not in need not be searched.
        expected.retain(|hit| model.is_joined(self.viewer.user) || seen.contains(hit));
        self.lab.expect(
            "a search finds, once, each event that now has the word and that the user may see",
            &expected,
            &seen,
        )
    }

    async fn date(&self) -> anyhow::Result<()> {
        let (model, forwards) = (self.model, self.limit.is_multiple_of(2));
        let time = |place: usize| model.events[place].pdu["origin_server_ts"].as_u64().unwrap_or(0);
        let (ts, timeline) = (time(self.place), model.timeline(Viewer::new(self.viewer.user), 0).into_iter().map(time));
        let nearest =
            if forwards { timeline.filter(|it| *it >= ts).min() } else { timeline.filter(|it| *it <= ts).max() };
        let reply =
            self.get(&format!("v1/timestamp_to_event?ts={ts}&dir={}", if forwards { 'f' } else { 'b' })).await?;
        if reply.status == 403 && !model.is_joined(self.viewer.user) {
            return Ok(());
        }
        self.lab.expect(
            "a date leads to the nearest event that the user may see",
            &nearest,
            &reply.body["origin_server_ts"].as_u64(),
        )
    }

    async fn summary(&self) -> anyhow::Result<()> {
        let (model, user) = (self.model, self.viewer.user);
        let path = format!("/_matrix/client/v1/room_summary/{}", encoded(&model.id));
        let reply = self.lab.call(self.person, Method::GET, &path, &Value::Null).await?;
        let is_shown = model.has_summary_for(user, self.lab.may_be_vouched_for(user, self.number));
        let rule = "a room's summary is for those who are in it, or could get in or read it";
        self.lab.expect_status(rule, if is_shown { &[200] } else { &[403, 404] }, &reply)?;
        let said = |kind, field| &model.said(&model.current, kind, "")[field];
        let joined = model.members(&model.current, &["join"]).len();
        let owed = [
            ("name", said("m.room.name", "name").clone()),
            ("topic", said("m.room.topic", "topic").clone()),
            ("encryption", said("m.room.encryption", "algorithm").clone()),
            ("room_version", json!(model.version.to_string())),
            ("num_joined_members", json!(joined)),
            ("world_readable", json!(model.is_open())),
        ];
        let seen = Value::from_iter(owed.iter().map(|(field, _)| (*field, reply.body[field].clone())));
        let expected = Value::from_iter(owed);
        if is_shown { self.lab.expect_json("a summary is that of the state", &expected, &seen) } else { Ok(()) }
    }

    /// The visitor fetches what came before its join, and may then show what others soft-failed, in another order.
    async fn as_visitor(&self) -> anyhow::Result<()> {
        let (model, user) = (self.model, self.viewer.user);
        let (Some(visit), true) = (self.site.visit, model.is_joined(user)) else { return Ok(()) };
        let is_fixed = |place: &usize| model.events[*place].text("type") != REDACTION;
        let seen = ids(&self.pages("/messages?dir=b", "end", true).await?);
        let is_hidden = |place: usize| model.events[place].verdict == Verdict::Rejected || !model.may_see(user, place);
        let leaked = seen.iter().find(|id| model.place(id).is_none_or(is_hidden));
        self.lab.expect("fetched history shows only what the user may see", &None, &leaked)?;
        let seen = Vec::from_iter(seen.iter().rev().filter_map(|id| model.place(id)).filter(is_fixed));
        let expected = Vec::from_iter(model.timeline(self.viewer, 0).into_iter().filter(is_fixed));
        let missing = Vec::from_iter(expected.iter().filter(|place| !seen.contains(place)).copied());
        self.lab.expect("paging back fetches the history that the user may see", &Vec::new(), &model.ids(missing))?;
        let recent = |places: Vec<usize>| model.ids(places.into_iter().filter(|place| *place >= visit));
        self.lab.expect("paging gives the events that the user may see", &recent(expected), &recent(seen))?;
        let state = BTreeSet::from_iter(ids(items(&self.get("/state").await?.ok()?)));
        self.lab.expect("/state is the room's", &BTreeSet::from_iter(model.ids(model.holders(&model.current))), &state)
    }
}
