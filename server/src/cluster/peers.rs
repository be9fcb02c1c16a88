//! The other nodes that are alive, by their reports to the log.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use sha2::{Digest, Sha256};
use tokio::sync::watch;

use super::{
    link::Link,
    member::{BRIEFLY, Member},
};

/// A node reports each second.
const SILENCE: Duration = Duration::from_millis(2500);

/// What clients know a node by. They can't work its address out, since they never see the cluster's name.
pub fn tag(cluster: &str, node: &str) -> String {
    hex::encode(&Sha256::digest(format!("{cluster} {node}"))[..4])
}

/// The role of a follower whose leader does not answer it.
pub const UNHEARD: &str = "unheard";
/// The same, if nobody has reached that follower either. It would make no better leader.
pub const ISOLATED: &str = "isolated";

#[derive(Default)]
pub struct Peers {
    /// By tag, those that are worth passing a request to.
    links: watch::Sender<BTreeMap<String, Arc<Link>>>,
    is_one_unheard: AtomicBool,
}

impl Peers {
    /// If the log does not answer, the links stay, since every sliding sync on them would be sent its rooms again.
    pub async fn refresh(&self, member: &Arc<Member>) {
        let Ok(mut alive) = member.within(BRIEFLY, member.log.sightings()).await else {
            return self.is_one_unheard.store(false, Relaxed);
        };
        alive.retain(|it| it.node != member.name && it.ago < SILENCE && !["stopped", ISOLATED].contains(&&*it.role));
        self.is_one_unheard.store(alive.extract_if(.., |it| it.role == UNHEARD).count() > 0, Relaxed);
        let cluster = member.replica.member().map(|it| it.cluster).unwrap_or_default();
        self.links.send_if_modified(|links| {
            let mut before = std::mem::take(links);
            links.extend(alive.iter().filter_map(|sighting| {
                let (tag, address) = (tag(&cluster, &sighting.node), sighting.node.parse().ok()?);
                let link = before.remove(&tag).unwrap_or_else(|| Arc::new(Link::new(member, address, 0)));
                Some((tag, link))
            }));
            !before.is_empty()
        });
    }

    pub fn link(&self, tag: &str) -> Option<Arc<Link>> {
        self.links.borrow().get(tag).cloned()
    }

    pub async fn gone(&self, tag: &str) {
        drop(self.links.subscribe().wait_for(|links| !links.contains_key(tag)).await);
    }

    pub fn is_one_unheard(&self) -> bool {
        self.is_one_unheard.load(Relaxed)
    }
}
