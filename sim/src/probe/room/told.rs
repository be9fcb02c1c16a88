//! What a client has folded from its syncs must be what the model says it is owed.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use weft_oracle::model::{MAIN, MEMBER, Receipt, Verdict, Viewer};

use super::{
    HEROES, Lab, PATIENCE, VISITOR,
    client::{Folded, Follower, Shown, Syncer},
    plan::Style,
    site::Site,
};
use crate::{check::Slots, cluster::items, journal::now, plan::Person};

/// A long poll that has been out for this many ticks has no news.
const IDLE_TICKS: u32 = 4;

/// How things stood for one user.
pub struct Moment {
    /// For each room that they had joined, the event since which they had, and how many events it had.
    stays: BTreeMap<usize, (usize, usize)>,
    /// The members of those rooms, and how often their devices had changed.
    mates: BTreeMap<String, u64>,
    /// Those who were invited there, each with the room.
    invitees: BTreeSet<(String, usize)>,
}

impl Moment {
    fn follows(&self, user: &str) -> bool {
        self.mates.contains_key(user) || self.invitees.iter().any(|(invitee, _)| invitee == user)
    }
}

impl Lab {
    pub(super) async fn catch_up(&mut self, user: Person, style: Style, stays: bool) -> anyhow::Result<()> {
        let known = self.followers.get(&user);
        if known.is_some_and(|known| known.stays) {
            return Ok(());
        }
        if known.is_none_or(|known| known.syncer.style != style) {
            let syncer = Syncer::new(self.users[&user].clone(), style, self.world.timeline_limit);
            self.followers.insert(user, Follower { syncer, stays: false, last: None });
        }
        let syncer = self.followers[&user].syncer.clone();
        syncer.sync(&self.cluster, 0).await?;
        self.judge_client(user)?;
        if let Some(follower) = self.followers.get_mut(&user).filter(|_| stays) {
            follower.stays = true;
            tokio::task::spawn_local(syncer.follow(self.cluster.clone()));
        }
        Ok(())
    }

    /// Judges the clients that are in long polls, once they have had their news.
    pub(super) async fn judge_followers(&mut self) -> anyhow::Result<()> {
        self.rest().await?;
        let (cluster, from) = (&self.cluster, now());
        let staying = || self.followers.iter().filter(|(_, follower)| follower.stays);
        let is_idle = |follower: &Follower| {
            let idle =
                |since: std::time::Duration| now() >= (since + cluster.tick * IDLE_TICKS).max(from + cluster.tick * 2);
            follower.syncer.polling.get().is_some_and(idle)
        };
        let idle = cluster.within(PATIENCE, async || staying().all(|(_, follower)| is_idle(follower))).await;
        self.expect("a long poll with no news waits", &true, &idle)?;
        Vec::from_iter(staying().map(|(user, _)| *user)).into_iter().try_for_each(|user| self.judge_client(user))
    }

    fn moment(&self, user: &str) -> Moment {
        let (mut stays, mut mates, mut invitees) = (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
        for (&room, Site { model, .. }) in &self.sites {
            let Some(arrival) = model.arrival(user) else { continue };
            stays.insert(room, (arrival, model.events.len()));
            let with_devices = |mate: String| (mate.clone(), self.devices.get(&mate).copied().unwrap_or(0));
            mates.extend(model.members(&model.current, &["join"]).into_iter().map(with_devices));
            invitees.extend(model.members(&model.current, &["invite"]).into_iter().map(|invitee| (invitee, room)));
        }
        Moment { stays, mates, invitees }
    }

    fn judge_client(&mut self, person: Person) -> anyhow::Result<()> {
        let (follower, moment) = (&self.followers[&person], self.moment(&person.id()));
        let (syncer, playing) = (follower.syncer.clone(), self.playing.len());
        self.playing += &format!(", for {person} by {:?} sync", syncer.style);
        let (follower, folded) = (&self.followers[&person], &mut *syncer.folded.borrow_mut());
        for (room, site) in &self.sites {
            self.judge_standing(person, site, folded)?;
            let Some(shown) = folded.joined.get(&site.model.id) else { continue };
            let stay = follower.last.as_ref().and_then(|last| last.stays.get(room));
            let from = stay.filter(|(arrival, _)| *arrival == moment.stays[room].0).map(|(_, end)| *end);
            // A sliding sync starts over when its server restarts.
            let from = from.filter(|_| !(shown.is_afresh && syncer.style == Style::Sliding));
            self.judge_timeline(person, site, shown, from)?;
            self.judge_copies(person, site, shown)?;
            self.judge_line(person, site, shown, syncer.style, from)?;
            self.judge_state(person, site, shown, syncer.style)?;
            self.judge_signals(person, site, shown, syncer.style)?;
        }
        if let Some(last) = &follower.last {
            self.judge_devices(&person.id(), [last, &moment], folded, follower.stays)?;
        }
        (folded.sights, folded.devices) = Default::default();
        folded
            .joined
            .values_mut()
            .for_each(|shown| (shown.timeline, shown.has_gap, shown.replaced, shown.is_afresh) = Default::default());
        self.followers.get_mut(&person).into_iter().zip([moment]).for_each(|(follower, now)| follower.last = Some(now));
        self.playing.truncate(playing);
        Ok(())
    }

    fn judge_standing(&self, person: Person, site: &Site, folded: &Folded) -> anyhow::Result<()> {
        let (model, user) = (&site.model, person.id());
        let expected = match site.is_away(&user) {
            true => site.outside.get(&user).map(|(membership, _)| membership.as_str()),
            false => model.membership(&model.current, &user).filter(|it| ["join", "invite", "knock"].contains(it)),
        };
        let outside = folded.outside.get(&model.id);
        let seen = folded.joined.contains_key(&model.id).then_some("join").or(outside.map(|(how, _)| how.as_str()));
        self.expect("a client knows where it is joined, invited and knocking", &expected, &seen)?;
        if let Some((membership, stripped)) = outside {
            let has =
                |kind: &str, key: &str| items(stripped).iter().rfind(|it| it["type"] == kind && it["state_key"] == key);
            let seen = json!([
                has("m.room.create", "").is_some(),
                has(MEMBER, &user).map(|own| &own["content"]["membership"])
            ]);
            self.expect_json("an invite or a knock comes with stripped state", &json!([true, membership]), &seen)?;
        }
        let mut sights = folded.sights.iter().filter(|(room, _)| *room == model.id).map(|(_, id)| id);
        // A server that hears of no decline makes up an event for it, and a redaction may wait for its target.
        let leaked = sights.find(|id| {
            model.place(id).map_or(person.server != VISITOR, |place| {
                let entry = &model.events[place];
                let is_held = entry.verdict == Verdict::Accepted
                    || person.server == VISITOR && entry.verdict != Verdict::Rejected;
                !is_held || !model.may_see(&user, place) && entry.pdu["state_key"] != user
            })
        });
        self.expect("a sync shows only what the user may see", &None, &leaked)
    }

    /// `from` is where the client's timeline ended, if it has stayed in the room since.
    fn judge_timeline(&self, person: Person, site: &Site, shown: &Shown, from: Option<usize>) -> anyhow::Result<()> {
        let (model, start) = (&site.model, site.visit.filter(|_| person.server == VISITOR).unwrap_or(0));
        let mut expected = model.timeline(Viewer::new(&person.id()), from.unwrap_or(0));
        // A timeline is cut short only for state that lost a merge, or on the visitor for history that came late.
        let needs_one = person.server != VISITOR && expected.last().is_some_and(|last| !model.events[*last].is_state());
        // A redaction that comes before its target is shown only once that is in.
        let is_early = |place: usize| model.redacted_with(place).is_some_and(|target| target > place);
        expected.retain(|place| *place >= start && !is_early(*place));
        let seen = shown.timeline.iter().filter_map(|id| model.place(id));
        let [expected, seen] =
            [model.ids(expected), model.ids(seen.filter(|place| *place >= start && !is_early(*place)))];
        let holds = if shown.has_gap || from.is_none() { expected.ends_with(&seen) } else { expected == seen };
        let holds = holds && !(needs_one && shown.timeline.is_empty());
        let sides = || (format!("{expected:?}"), format!("{seen:?}, limited: {}", shown.has_gap));
        self.require(holds, "a sync gives the new events, or says that it leaves some out", sides)
    }

    fn judge_copies(&self, person: Person, site: &Site, shown: &Shown) -> anyhow::Result<()> {
        self.expect("a sync's events are in the form for clients", &BTreeSet::new(), &shown.federated)?;
        // The visitor may itself have been given an event without its content.
        let blanks = shown.blanks.iter().filter(|_| person.server != VISITOR).filter_map(|id| site.model.place(id));
        let stale = site.model.ids(blanks.filter(|place| *site.model.events[*place].content() != json!({})));
        self.expect("a client is told when an event gets its content back", &Vec::new(), &stale)
    }

    /// If the events since `from` are one line that the user may see, a sync has no choice in what it says of them.
    fn judge_line(
        &self,
        person: Person,
        site: &Site,
        shown: &Shown,
        style: Style,
        from: Option<usize>,
    ) -> anyhow::Result<()> {
        let (model, Some(from)) = (&site.model, from) else { return Ok(()) };
        let news = model.timeline(Viewer::new(&person.id()), from);
        let is_line = news.iter().copied().eq(from..model.events.len())
            && news.iter().all(|place| model.cited(*place, "prev_events") == [place - 1])
            && model.tips.len() == 1;
        if !is_line || person.server == VISITOR {
            return Ok(());
        }
        let (limit, given) = (self.world.timeline_limit as usize, shown.timeline.len());
        // A full timeline does not look at what lies before it, which may be hidden, and newer than the client's token.
        let follows_hidden = !model.timeline(Viewer::new(&person.id()), from - 1).contains(&(from - 1));
        let holds = !shown.has_gap || given >= limit && (news.len() > limit || follows_hidden);
        let sides = || (format!("{} events, or the last {limit}", news.len()), format!("{given} after a gap"));
        self.require(holds, "a timeline is limited only if it is full", sides)?;
        let replaced = shown.replaced.iter().filter(|_| style == Style::Plain);
        for (place, held) in replaced.filter_map(|(id, held)| Some((model.place(id)?, held))) {
            let entry = &model.events[place];
            let before = model.ids(model.holder(&entry.before, entry.text("type"), entry.text("state_key"))).pop();
            self.expect("a sync's state is that before its timeline", &(&entry.id, &before), &(&entry.id, held))?;
        }
        Ok(())
    }

    fn judge_state(&self, person: Person, site: &Site, shown: &Shown, style: Style) -> anyhow::Result<()> {
        let (model, user) = (&site.model, person.id());
        let senders = shown.timeline.iter().filter_map(|id| model.place(id)).map(|at| model.events[at].text("sender"));
        let needed = BTreeSet::from_iter(senders.chain([user.as_str()]));
        let is_owed = |slot: &(String, String)| {
            style != Style::Lazy
                || slot.0 != MEMBER
                || needed.contains(slot.1.as_str())
                || shown.state.contains_key(slot)
        };
        let state =
            model.current.iter().filter(|(slot, _)| is_owed(slot)).map(|(slot, id)| (slot.clone(), id.to_string()));
        let state: Slots = state.collect();
        let only = |one: &Slots, other: &Slots| {
            Vec::from_iter(one.clone().into_iter().filter(|(at, id)| other.get(at) != Some(id)))
        };
        let sides = || (format!("{:?}", only(&state, &shown.state)), format!("{:?}", only(&shown.state, &state)));
        self.require(state == shown.state, "a client's state is the room's", sides)?;

        let counts = ["join", "invite"].map(|it| Some(model.members(&model.current, &[it]).len() as u64));
        self.expect("the joined and invited counts are those of the state", &counts, &shown.counts)?;
        if style == Style::Sliding {
            self.expect_json(
                "a room is named by its state",
                &model.said(&model.current, "m.room.name", "")["name"],
                &shown.name,
            )?;
        }
        let Some(others) = model.heroes(&user) else { return Ok(()) };
        let (first, seen) = (&others[..others.len().min(HEROES)], &shown.heroes);
        // Only the founder has met all members in the room's own order.
        let is_fit = BTreeSet::from_iter(seen).len() == first.len() && seen.iter().all(|hero| others.contains(hero));
        let holds = if person.server == 0 { first == seen } else { is_fit };
        self.require(holds, "a room with no name has heroes", || (format!("{first:?}"), format!("{seen:?}")))
    }

    fn judge_signals(&self, person: Person, site: &Site, shown: &Shown, style: Style) -> anyhow::Result<()> {
        let (model, user) = (&site.model, person.id());
        self.expect("a client knows who is typing", &site.typists, &shown.typists)?;
        // A sliding sync has room for one receipt of a user on an event, and the visitor was not sent the old ones.
        let is_compared = |receipt: &Receipt| {
            (style != Style::Sliding || receipt.thread.is_none())
                && (person.server != VISITOR || site.visitors_receipts.contains(receipt))
        };
        let owed = model.receipts.iter().filter(|(it, _)| is_compared(it) && (it.kind == "m.read" || it.user == user));
        let expected = BTreeMap::from_iter(owed.map(|(receipt, place)| (receipt, &model.events[*place].id)));
        let seen = BTreeMap::from_iter(shown.receipts.iter().filter(|(receipt, _)| is_compared(receipt)));
        self.expect("a client has the public receipts, and its own", &expected, &seen)?;

        let unread = model.unread(&user);
        let threads = unread.keys().copied().chain(shown.unread.keys().map(Option::as_deref));
        for thread in BTreeSet::from_iter(threads) {
            let is_given = match style {
                Style::Plain | Style::Lazy => thread.is_none(),
                Style::Modern => thread.is_some(),
                Style::Sliding => thread != Some(MAIN),
            };
            let expected = unread.get(&thread).cloned().unwrap_or([0..=0, 0..=0]);
            let seen = shown.unread.get(&thread.map(str::to_owned)).copied().unwrap_or_default();
            let holds = !is_given || expected.iter().zip(&seen).all(|(range, count)| range.contains(count));
            let sides = || (format!("{expected:?} in the thread {thread:?}"), format!("{seen:?}"));
            self.require(holds, "notifications and highlights count what is unread", sides)?;
        }
        Ok(())
    }

    /// A client that `stays` has been judged at every moment, so it can have been told of nobody else.
    fn judge_devices(&self, user: &str, [then, now]: [&Moment; 2], folded: &Folded, stays: bool) -> anyhow::Result<()> {
        let changed =
            now.mates.iter().filter(|(mate, count)| then.mates.get(*mate) != Some(count)).map(|(mate, _)| mate);
        let invited = now
            .invitees
            .difference(&then.invitees)
            .filter(|(_, room)| then.stays.get(room).is_some_and(|(arrival, _)| *arrival == now.stays[room].0));
        let changed = changed.chain(invited.map(|(invitee, _)| invitee)).map(|mate| (mate, true));
        let left = then.mates.keys().filter(|mate| !now.follows(mate)).map(|mate| (mate, false));
        for (mate, is_change) in changed.chain(left).filter(|(mate, _)| *mate != user) {
            let rule = "device_lists names who changed or came (true), and who left (false)";
            self.expect(rule, &(mate, Some(&is_change)), &(mate, folded.devices.get(mate)))?;
        }
        let wrong = folded.devices.iter().find(|(other, is_change)| match is_change {
            true => stays && *other != user && !then.follows(other) && !now.follows(other),
            false => now.mates.contains_key(*other),
        });
        self.expect_json("device_lists names no stranger, and drops no room mate", &Value::Null, &json!(wrong))
    }
}
