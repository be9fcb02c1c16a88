//! Many events at once, as in a state or an auth chain. Only a chunk of them is held parsed at a time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use http::StatusCode;
use ruma::{
    OwnedEventId, OwnedRoomId, OwnedServerName, RoomId, ServerName, api::error::ErrorCode,
    room_version_rules::RoomVersionRules,
};
use serde_json::value::RawValue;
use weft_event::{CREATE, MEMBER, Pdu, Unverified};
use weft_room::{Blocker, Role, is_vital};
use weft_store::{Error, Result};

use crate::{
    FederationLayer,
    keys::{
        keyring::Need,
        search::{ASK_INTERVAL, BackoffUse, Causes, Wanted, search},
        verify::{Checked, Flaw, check_each, needs},
    },
    request::Fields,
};

const EVENTS_PER_TURN: usize = 500;

/// The little that stays in memory of an event until its chunk is checked.
struct Summary {
    id: OwnedEventId,
    auth: Vec<OwnedEventId>,
    rank: (bool, u64),
    vital: bool,
    needs: Vec<(OwnedServerName, Need)>,
    json: Box<RawValue>,
}

pub struct Bundle {
    room: OwnedRoomId,
    rules: RoomVersionRules,
    source: OwnedServerName,
    /// Each after its auth events.
    events: Vec<Summary>,
    foreign: Vec<OwnedEventId>,
    /// The IDs of the events that were sent as the state.
    pub state: Vec<OwnedEventId>,
    /// Whether that state has a malformed event where the room can't do without one.
    maimed: bool,
    /// The members of that state whom the bundle was asked to look out for.
    own: Vec<OwnedEventId>,
}

fn in_order(mut summaries: BTreeMap<OwnedEventId, Summary>) -> Vec<Summary> {
    let mut roots = Vec::from_iter(summaries.values().map(|summary| (summary.rank, summary.id.clone())));
    roots.sort_unstable();
    let mut sorted = Vec::with_capacity(roots.len());
    for (_, id) in roots {
        let mut stack = Vec::from_iter(summaries.remove(&id));
        while let Some(top) = stack.last() {
            match top.auth.iter().find_map(|id| summaries.remove(id)) {
                Some(cited) => stack.push(cited),
                None => sorted.extend(stack.pop()),
            }
        }
    }
    sorted
}

fn looks_vital(json: &RawValue) -> bool {
    let Ok(fields) = serde_json::from_str::<Fields>(json.get()) else { return false };
    fields.get::<String>("type").is_some_and(|kind| is_vital(&kind, fields.get::<String>("state_key").as_deref()))
}

/// Why a join can't go on. Every resident server would send the same state.
pub fn is_unverifiable(error: &Error) -> bool {
    matches!(error, Error::Refused(refusal) if refusal.status == StatusCode::BAD_GATEWAY)
}

fn unverifiable(pdu: &Pdu, server: &ServerName, cause: &Error) -> Error {
    let message = format!(
        "The room can't be shown without its {} event, which {server} signed, and neither that server nor a notary gives its key: {cause}",
        pdu.kind
    );
    Error::refuse(StatusCode::BAD_GATEWAY, ErrorCode::Unknown, message)
}

impl Bundle {
    pub fn new(room: &RoomId, rules: &RoomVersionRules, source: &ServerName) -> Self {
        Self {
            room: room.to_owned(),
            rules: rules.clone(),
            source: source.to_owned(),
            events: Vec::new(),
            foreign: Vec::new(),
            state: Vec::new(),
            maimed: false,
            own: Vec::new(),
        }
    }

    /// Fills the bundle with a `state` and with `others`. Malformed events are left out. `joiner` is who asked for them.
    pub async fn read(
        mut self,
        hs: &Arc<FederationLayer>,
        (state, others): (Vec<Box<RawValue>>, Vec<Box<RawValue>>),
        joiner: Option<String>,
    ) -> Result<Self> {
        let work = move || {
            let (stated, mut summaries) = (state.len(), BTreeMap::new());
            for (index, json) in state.into_iter().chain(others).enumerate() {
                let Ok(event) = Unverified::parse_historic(&json, &self.rules) else {
                    self.maimed |= index < stated && looks_vital(&json);
                    continue;
                };
                let (needs, pdu) = (needs(&event, &self.rules), event.claims());
                // Where an ID is no hash, only the event's signatures can show that it belongs to another room.
                if pdu.room != self.room && !self.rules.event_format.require_event_id {
                    self.foreign.push(pdu.id.clone());
                    continue;
                }
                let is_stated = index < stated && pdu.room == self.room;
                if is_stated {
                    self.state.push(pdu.id.clone());
                    self.own.extend((pdu.kind == MEMBER && pdu.state_key == joiner).then(|| pdu.id.clone()));
                }
                summaries.entry(pdu.id.clone()).or_insert_with(|| Summary {
                    id: pdu.id.clone(),
                    auth: pdu.auth_events.clone(),
                    rank: (pdu.kind != CREATE, pdu.depth),
                    vital: is_stated && is_vital(&pdu.kind, pdu.state_key.as_deref()),
                    needs,
                    json,
                });
            }
            self.events = in_order(summaries);
            self
        };
        hs.rt.tasks.blocking(work).await.ok_or_else(|| Error::invariant("reading events panicked"))
    }

    fn wanted(events: &[Summary]) -> Wanted {
        let mut wanted = Wanted::default();
        for (server, need) in events.iter().flat_map(|summary| &summary.needs) {
            wanted.add(server, need);
        }
        wanted
    }

    async fn check(&self, hs: &Arc<FederationLayer>, events: Vec<Summary>, causes: &Causes) -> Result<Vec<Checked>> {
        let rules = self.rules.clone();
        let parse = move || events.iter().map(|summary| Unverified::parse_historic(&summary.json, &rules)).collect();
        let events: Option<Result<_>> = hs.rt.tasks.blocking(parse).await;
        check_each(hs, events.ok_or_else(|| Error::invariant("reading events panicked"))??, &self.rules, causes).await
    }

    /// Takes out and verifies what `join` can't do without: the vital state, and all that authorizes that or the join.
    /// Keys are asked for again and again until `patience` ends.
    pub async fn take_core(&mut self, hs: &Arc<FederationLayer>, join: &Pdu, patience: Duration) -> Result<Vec<Pdu>> {
        if self.maimed {
            return Err(Error::bad_answer(&self.source, "a part of its state that the room needs is malformed"));
        }
        let mut ids = BTreeSet::from_iter(join.auth_events.iter().chain(&self.own).cloned());
        for summary in self.events.iter().rev() {
            if summary.vital || ids.contains(&summary.id) {
                ids.extend(summary.auth.iter().chain([&summary.id]).cloned());
            }
        }
        let core: Vec<_> = self.events.extract_if(.., |summary| ids.contains(&summary.id)).collect();
        let deadline = hs.rt.clock.uptime() + patience.max(ASK_INTERVAL);
        let causes = loop {
            let left = deadline.saturating_sub(hs.rt.clock.uptime());
            let causes = search(hs, Self::wanted(&core), left, BackoffUse::Insistent).await;
            if !causes.values().any(Error::is_transient) || hs.rt.clock.uptime() + ASK_INTERVAL >= deadline {
                break causes;
            }
            hs.rt.clock.sleep(ASK_INTERVAL).await;
        };
        let sound = |Checked { pdu, flaw }| match flaw {
            None => Ok(pdu),
            Some(Flaw { blocker: Blocker::Key { server, .. }, error }) => Err(unverifiable(&pdu, &server, &error)),
            Some(Flaw { error, .. }) => Err(Error::bad_answer(&self.source, error)),
        };
        self.check(hs, core, &causes).await?.into_iter().map(sound).collect()
    }

    /// Stores the events beside the room's log. Those whose keys have not come within `patience` are kept until they do.
    pub async fn store(mut self, hs: &Arc<FederationLayer>, patience: Duration) -> Result<()> {
        let causes = search(hs, Self::wanted(&self.events), patience, BackoffUse::Routine).await;
        let mut events = std::mem::take(&mut self.events).into_iter();
        while events.len() > 0 || !self.foreign.is_empty() {
            let checked = self.check(hs, events.by_ref().take(EVENTS_PER_TURN).collect(), &causes).await?;
            let (source, foreign) = (self.source.clone(), std::mem::take(&mut self.foreign));
            let turn = hs.room(&self.room, move |room| {
                foreign.iter().try_for_each(|id| room.note_foreign(id))?;
                let mut sound = Vec::new();
                for Checked { pdu, flaw } in checked {
                    match flaw {
                        None if pdu.room != room.id => room.note_foreign(&pdu.id)?,
                        Some(_) if pdu.room != room.id => {}
                        None => sound.push(pdu),
                        // If anything needs it, it is asked for again. Of a vital one, the room must know meanwhile.
                        Some(Flaw { blocker: Blocker::Forged, error })
                            if !is_vital(&pdu.kind, pdu.state_key.as_deref()) =>
                        {
                            tracing::debug!(%error, "dropped an event")
                        }
                        Some(Flaw { blocker, .. }) => room.keep(&pdu, &source, Role::Outlier, &blocker)?,
                    }
                }
                room.add_or_keep(sound, &source)
            });
            turn.await?;
        }
        Ok(())
    }
}
