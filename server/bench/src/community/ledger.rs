//! Which messages were sent in a level, and which listener got each of them when.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
    time::{Duration, Instant},
};

use anyhow::{Error, Result, bail};
use memchr::memmem::Finder;

use super::model::Place;

/// A marker is this, the level, a dot, the message's index and a tilde.
const MARK: &str = "~mark";
static MARKS: LazyLock<Finder> = LazyLock::new(|| Finder::new(MARK));

struct Message {
    place: Place,
    started: Instant,
    /// How many listeners have yet to get it.
    awaited: usize,
}

/// What one listener may get, and has got.
pub struct Inbox {
    places: Vec<Place>,
    seen: BTreeSet<usize>,
}

pub struct Ledger {
    /// The level and the dot, which set this level's markers apart from earlier ones.
    prefix: String,
    /// How many listeners each room has.
    audiences: BTreeMap<Place, usize>,
    messages: Vec<Message>,
    faults: Vec<Error>,
    pub latencies: Vec<Duration>,
}

impl Ledger {
    pub fn new(level: usize) -> Self {
        let prefix = format!("{level}.");
        Self { prefix, audiences: BTreeMap::new(), messages: Vec::new(), faults: Vec::new(), latencies: Vec::new() }
    }

    /// Enrols a listener, which must get all that is sent to `places` from now on.
    pub fn inbox(&mut self, places: Vec<Place>) -> Inbox {
        places.iter().for_each(|&place| *self.audiences.entry(place).or_default() += 1);
        Inbox { places, seen: BTreeSet::new() }
    }

    pub fn audience(&self, place: Place) -> usize {
        self.audiences.get(&place).copied().unwrap_or_default()
    }

    /// Starts a message's clock. Gives its number, and the marker that it must hold.
    pub fn start(&mut self, place: Place) -> (usize, String) {
        let number = self.messages.len();
        self.messages.push(Message { place, started: Instant::now(), awaited: self.audience(place) });
        (number, format!("{MARK}{}{number}~", self.prefix))
    }

    /// Notes the messages that an answer is the first to bring to a listener.
    pub fn receive(&mut self, inbox: &mut Inbox, answer: &[u8]) -> Result<()> {
        for at in MARKS.find_iter(answer) {
            let Some(rest) = answer[at + MARK.len()..].strip_prefix(self.prefix.as_bytes()) else { continue };
            let digits = rest.iter().take_while(|byte| byte.is_ascii_digit());
            let number = digits.fold(0, |number, digit| number * 10 + usize::from(digit - b'0'));
            let Some(message) = self.messages.get_mut(number).filter(|message| inbox.places.contains(&message.place))
            else {
                bail!("a listener got message {number}, which was not sent to any of its rooms");
            };
            if inbox.seen.insert(number) {
                message.awaited -= 1;
                self.latencies.push(message.started.elapsed());
            }
        }
        Ok(())
    }

    pub fn fault(&mut self, error: Error) {
        self.faults.push(error);
    }

    pub fn sent(&self) -> usize {
        self.messages.len()
    }

    /// How many deliveries have yet to happen.
    pub fn missing(&self) -> usize {
        self.messages.iter().map(|message| message.awaited).sum()
    }

    /// Fails if a request failed, or a message has not reached all of its listeners.
    pub fn check(&self) -> Result<()> {
        if let Some(first) = self.faults.first() {
            bail!("{} requests failed, the first with: {first:#}", self.faults.len());
        }
        if let Some(Message { place, awaited, .. }) = self.messages.iter().find(|message| message.awaited > 0) {
            let (missing, audience) = (self.missing(), self.audience(*place));
            bail!(
                "{missing} deliveries are missing; a message in {place:?} did not reach {awaited} of {audience} listeners"
            );
        }
        Ok(())
    }
}
