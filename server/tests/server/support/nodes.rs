//! The nodes of one cluster, each a daemon.

use std::collections::BTreeMap;

use serde_json::Value;
use tempfile::TempDir;
use weft_actors::migrations::FORMAT;
use weft_runtime::{Direction, Store, production::RocksStore};

use super::{Daemon, Reply, User, eventually, free_port, request};

pub const SECRET: &str = "a secret that only the tests know";

pub struct Nodes {
    pub all: Vec<Daemon>,
    pub name: String,
    /// The shared folder for media is `media` in here.
    pub folder: TempDir,
}

impl Daemon {
    pub fn health(&self) -> Option<Reply> {
        request("GET", &format!("{}/health", self.url), &[], b"").ok()
    }

    /// `None` unless it is healthy, and knows of a leader.
    pub fn role(&self) -> Option<String> {
        let text = String::from_utf8(self.health().filter(|reply| reply.status == 200)?.bytes).unwrap();
        text.lines().find_map(|line| line.strip_prefix("role: ")).filter(|role| *role != "seeking").map(str::to_owned)
    }

    pub fn cluster_status(&self) -> Value {
        serde_json::from_slice(&self.command("cluster status -o json").output().unwrap().stdout).unwrap_or_default()
    }

    fn rows(&self) -> BTreeMap<Vec<u8>, Vec<u8>> {
        let (store, mut rows) = (RocksStore::read_only(&self.path("data"), FORMAT, 1 << 20).unwrap(), BTreeMap::new());
        let mut keep = |key: &[u8], value: &[u8]| rows.insert(key.to_vec(), value.to_vec()).is_none();
        store.snapshot().scan(&[], &[u8::MAX], Direction::Forward, &mut keep).unwrap();
        rows
    }
}

impl User {
    /// The same device, on another node.
    pub fn on(&self, node: &Daemon) -> Self {
        Self { url: node.url.clone(), ..self.clone() }
    }
}

impl Nodes {
    pub fn named(name: &str) -> Self {
        Self { all: Vec::new(), name: name.to_owned(), folder: TempDir::new().unwrap() }
    }

    /// Three healthy nodes, which were started one after another, so that the first leads.
    pub fn start(postgres: &str, settings: &str) -> Self {
        let mut nodes = Self::named("cluster.test");
        for _ in 0..3 {
            nodes.add(postgres, settings).restart();
            nodes.leader();
        }
        nodes
    }

    /// The settings that make a daemon one of these nodes.
    pub fn settings(&self, postgres: &str) -> String {
        format!(
            "server_name = '{}'
            media.directory = {:?}
            cluster.postgres = '{postgres}'
            cluster.address = '127.0.0.1:{}'
            cluster.secret = '{SECRET}'\n",
            self.name,
            self.folder.path().join("media"),
            free_port(),
        )
    }

    /// A node that is not started yet.
    pub fn add(&mut self, postgres: &str, settings: &str) -> &mut Daemon {
        self.all.push(Daemon::prepare(&(self.settings(postgres) + settings)));
        self.all.last_mut().unwrap()
    }

    /// Waits until every node is healthy, and gives the number of the one that leads.
    #[track_caller]
    pub fn leader(&self) -> usize {
        let roles = || Vec::from_iter(self.all.iter().map(Daemon::role));
        let leads = |role: &Option<String>| role.as_deref() == Some("leader");
        let is_whole =
            |roles: &Vec<_>| roles.iter().all(Option::is_some) && roles.iter().filter(|it| leads(it)).count() == 1;
        eventually("every node is healthy", roles, is_whole).iter().position(leads).unwrap()
    }

    /// Waits until all stores are the same, then stops the nodes and checks each store. Gives the number of rows.
    #[track_caller]
    pub fn end(&mut self) -> usize {
        let look = || {
            let stores = Vec::from_iter(self.all.iter().map(Daemon::rows));
            (stores.iter().all(|rows| *rows == stores[0]), Vec::from_iter(stores.iter().map(BTreeMap::len)))
        };
        let (_, rows) = eventually("the stores are identical", look, |(are_same, _)| *are_same);
        for node in &mut self.all {
            node.stop();
            node.outcome("check");
        }
        rows[0]
    }
}
