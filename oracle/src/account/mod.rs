//! What two homeservers owe their users, outside the rules of rooms: sessions, keys, push, bridges, media and admins.
//!
//! The model does no IO. It turns each probe into [`Step`]s, which say what to ask and what the answer must be. Between
//! probes it has its player look at whatever may have changed, and at one user who was owed nothing.

mod act;
mod admin;
mod aliases;
mod backup;
mod bridge;
mod closing;
mod data;
mod dehydrated;
mod delayed;
mod glance;
mod keys;
mod media;
mod membership;
mod outside;
mod pattern;
mod people;
mod presence;
pub mod probe;
mod profile;
mod push;
mod registration;
mod reports;
mod room;
mod rules;
mod sessions;
mod spaces;
mod step;
mod sticky;
mod sync;
mod talk;
mod threads;
mod time;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::{Index, IndexMut},
};

pub use self::{
    bridge::registration,
    media::describe,
    outside::{Health, Outside, PORT, Request},
    pattern::{Mismatch, Names},
    people::Who,
    probe::Probe,
    step::{Ask, Pages, Step},
};
use self::{people::Account, probe::Alias};

/// The settings that the model takes the servers to have.
pub const CONFIG: &str = "registration.guests = true
sessions.refresh_seconds = 40
rooms.directory_over_federation = true
media = { max_file_mib = 1, max_user_mib = 1, remote_days = 3, url_previews = true, preview_networks = ['192.168.0.0/16'] }";

/// A part of what the servers hold, which can be looked at on its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Sync(Who),
    Sessions(Who),
    Profile(Who),
    Presence(Who),
    Data(Who, Option<u8>, &'static str),
    Backup(Who),
    Keys(Who),
    Rules(Who),
    Pushers(Who),
    Delayed(Who),
    Dehydrated(Who),
    Threads(Who),
    Room(u8),
    Alias(Alias),
    Directory(usize),
    File(u8),
    Accounts,
    Tokens,
    Reports,
}

/// What comes of a probe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// Its subject does not exist, or the spec leaves its answer open.
    Nothing,
    Refused,
    Done,
}

#[derive(Default)]
pub struct Model {
    accounts: [Account; 8],
    rooms: BTreeMap<u8, room::Room>,
    /// Each alias's room and creator.
    aliases: BTreeMap<Alias, (u8, Who)>,
    delayed: BTreeMap<u8, delayed::Delayed>,
    files: BTreeMap<u8, media::File>,
    reports: Vec<reports::Report>,
    registration: registration::Registration,
    bridge: bridge::Owed,
    clock: time::Clock,
    /// All that a probe has ever been about.
    touched: BTreeSet<Subject>,
    /// What is to be looked at before the next probe.
    stale: BTreeSet<Subject>,
    /// Whether the servers may have work to do.
    unsettled: bool,
    /// Whether a request of this probe is to succeed.
    allowed: bool,
    steps: Vec<Step>,
    serial: usize,
}

impl Index<Who> for Model {
    type Output = Account;

    fn index(&self, user: Who) -> &Account {
        &self.accounts[user as usize]
    }
}

impl IndexMut<Who> for Model {
    fn index_mut(&mut self, user: Who) -> &mut Account {
        &mut self.accounts[user as usize]
    }
}

impl Model {
    /// Its first steps make the users.
    pub fn new() -> Self {
        let mut model = Self::default();
        model.register_everyone();
        model
    }

    /// The steps of `probe`. Call this once [`Self::next`] has no more.
    pub fn play(&mut self, probe: &Probe) -> (Outcome, Vec<Step>) {
        self.allowed = false;
        self.act(probe);
        if self.steps.is_empty() {
            return (Outcome::Nothing, Vec::new());
        }
        self.unsettled = true;
        let bystander = Who::ALL[self.serial() % Who::ALL.len()];
        self.stale.insert(Subject::Sync(bystander));
        (if self.allowed { Outcome::Done } else { Outcome::Refused }, mem::take(&mut self.steps))
    }

    /// What is to be done at the time `now_ms`, before another probe.
    pub fn next(&mut self, now_ms: u64) -> Option<Vec<Step>> {
        self.pass_time(now_ms);
        self.log_in_again();
        if mem::take(&mut self.unsettled) {
            self.steps.push(Step::Rest);
            self.hear();
        }
        while self.steps.is_empty() {
            let subject = self.stale.pop_first()?;
            self.look(subject);
        }
        Some(mem::take(&mut self.steps))
    }

    /// Lets `ms` pass without looking at anything, for one who only wants to know what probes would come to.
    pub fn skip(&mut self, ms: u64) {
        self.pass_time(self.clock.now_ms - self.clock.skew_ms + ms);
        self.log_in_again();
        self.steps.clear();
    }

    /// Has everything looked at once more.
    pub fn audit(&mut self) {
        self.stale.extend(self.touched.iter().copied().chain(Who::ALL.iter().copied().map(Subject::Sync)));
    }

    fn touch(&mut self, subject: Subject) {
        self.touched.insert(subject);
        self.stale.insert(subject);
    }

    fn serial(&mut self) -> usize {
        self.serial += 1;
        self.serial
    }

    /// A new name for something that the server chooses.
    fn name(&mut self, kind: &str) -> String {
        format!("<{kind}{}>", self.serial())
    }

    /// Has a request made, which `rule` judges, and says whether it is to succeed.
    fn ask(&mut self, rule: &'static str, ask: Ask) -> bool {
        let allowed = ask.is_allowed();
        self.allowed |= allowed;
        self.steps.push(Step::Ask(Box::new(Ask { rule, ..ask })));
        allowed
    }

    fn look(&mut self, subject: Subject) {
        match subject {
            Subject::Sync(user) => self.sync(user),
            Subject::Sessions(user) => self.look_at_sessions(user),
            Subject::Profile(user) => self.look_at_profile(user),
            Subject::Presence(user) => self.look_at_presence(user),
            Subject::Data(user, room, kind) => self.look_at_data(user, room, kind),
            Subject::Backup(user) => self.look_at_backup(user),
            Subject::Keys(user) => self.look_at_keys(user),
            Subject::Rules(user) => self.look_at_rules(user),
            Subject::Pushers(user) => self.look_at_pushers(user),
            Subject::Delayed(user) => self.look_at_delayed(user),
            Subject::Dehydrated(user) => self.look_at_dehydrated(user),
            Subject::Threads(user) => self.look_at_threads(user),
            Subject::Room(room) => self.look_at_room(room),
            Subject::Alias(alias) => self.look_at_alias(alias),
            Subject::Directory(server) => self.list_rooms([Who::Root, Who::Carol][server], server, None, false),
            Subject::File(file) => self.look_at_file(file),
            Subject::Accounts => self.look_at_accounts(),
            Subject::Tokens => self.look_at_tokens(),
            Subject::Reports => self.look_at_reports(),
        }
    }
}
