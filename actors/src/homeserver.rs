//! One running homeserver: its actors, and what each commit sets in motion.

use std::{sync::Arc, time::Duration};

use ruma::{OwnedRoomId, OwnedServerName, OwnedUserId, ServerName, UserId};
use weft_runtime::Runtime;

use crate::{
    Result,
    admin::deletion::Deleters,
    appservice::Bridges,
    config::Config,
    db::{Db, Notice, Position, Reader},
    e2ee::{Announcers, Resyncs},
    ephemeral::{Alarms, Claims},
    federation::{Backfills, Keyring, Menders, Routes, Signer},
    hub::{self, Hubs},
    link::Links,
    membership::Retractions,
    metrics::Metrics,
    outbound::Outbound,
    push::Push,
    room::{Env, RoomCache},
    shell::{KeyedLock, Registry},
    sync::{Feeds, sliding::Sliders},
    user::{Secrets, departures::Departures},
};

pub type Hs = Arc<Homeserver>;

/// The name of a writer of server-wide tables.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Desk(pub &'static str);

pub struct Homeserver {
    pub config: Config,
    pub rt: Runtime,
    pub metrics: Arc<Metrics>,
    pub signer: Arc<Signer>,
    pub outbound: Outbound,
    pub(crate) db: Arc<Db>,
    pub(crate) env: Arc<Env>,
    pub(crate) rooms: Registry<OwnedRoomId, RoomCache>,
    pub(crate) users: Registry<OwnedUserId, ()>,
    /// Writers of server-wide tables that need a check before a write, one per name.
    pub(crate) desks: Registry<Desk, ()>,
    pub(crate) links: Links,
    pub(crate) bridges: Bridges,
    pub(crate) deleters: Deleters,
    pub(crate) hubs: Hubs,
    pub(crate) keyring: Keyring,
    pub(crate) routes: Routes,
    pub(crate) backfills: Backfills,
    pub(crate) menders: Menders,
    pub(crate) retractions: Retractions,
    pub(crate) media: crate::media::Media,
    pub(crate) push: Push,
    pub(crate) feeds: Feeds,
    pub(crate) sliders: Sliders,
    pub(crate) alarms: Alarms,
    pub(crate) claims: Claims,
    pub(crate) walks: crate::directory::hierarchy::Walks,
    /// Held while a room is being joined over federation.
    pub(crate) joins: KeyedLock<OwnedRoomId>,
    /// Held while a server's transaction is being taken in.
    pub(crate) transactions: KeyedLock<OwnedServerName>,
    /// Held while a user's room for server notices is being made.
    pub(crate) notice_rooms: KeyedLock<OwnedUserId>,
    pub(crate) secrets: Secrets,
    pub(crate) announcers: Announcers,
    pub(crate) resyncs: Resyncs,
    pub(crate) departures: Departures,
}

impl Homeserver {
    /// Starts the actors, and resumes whatever the store says is still owed.
    pub async fn start(config: Config, rt: Runtime) -> Result<Hs> {
        let metrics = Arc::new(Metrics::default());
        crate::db::offline::migrate(&*rt.store).await?;
        let signer = Arc::new(Signer::load(&config, &rt).await?);
        let db =
            Arc::new(Db::open(rt.store.clone())?.with_cache(config.cache.rows_mib.saturating_mul(1 << 20), &metrics));
        let idle = Duration::from_secs(config.cache.idle_seconds.max(1));
        let env = Env::new(signer.clone(), metrics.clone(), &config.rooms, config.cache.state_nodes);
        let hs = Arc::new(Self {
            env: Arc::new(env.serving(&config.services, hub::Memory::new(config.hub.enabled, rt.entropy.token(16)))),
            rooms: Registry::new(&rt, &db, idle),
            users: Registry::new(&rt, &db, idle),
            desks: Registry::new(&rt, &db, idle),
            links: Links::new(&db.reader(), idle)?,
            bridges: Bridges::new(&rt, idle),
            deleters: Deleters::new(idle),
            hubs: Hubs::new(idle),
            keyring: Keyring::default(),
            routes: Routes::default(),
            backfills: Backfills::default(),
            menders: Menders::new(idle),
            retractions: Retractions::new(idle),
            media: crate::media::Media::new(&rt, &config.media, &config.proxy),
            push: Push::new(idle),
            feeds: Feeds::new(db.reader()),
            sliders: Sliders::default(),
            alarms: Alarms::default(),
            claims: Claims::default(),
            walks: Default::default(),
            joins: KeyedLock::default(),
            transactions: KeyedLock::default(),
            notice_rooms: KeyedLock::default(),
            secrets: Secrets::default(),
            announcers: Announcers::new(idle),
            resyncs: Resyncs::new(idle),
            departures: Departures::new(idle),
            outbound: Outbound::new(&rt, &config.federation.allow_networks).through(&config.proxy),
            config,
            rt,
            metrics,
            signer,
            db,
        });
        let this = hs.clone();
        hs.rt.tasks.spawn_writer(Box::pin(async move {
            this.db.commit_forever(|reader, notices| this.announce(reader, notices)).await;
        }));
        crate::claim::claim_store(&hs.db, &hs.config.server_name).await?;
        let this = hs.clone();
        hs.rt.tasks.spawn(async move {
            loop {
                this.rt.clock.sleep(idle).await;
                this.feeds.drop_idle();
                this.sliders.drop_idle(this.rt.clock.uptime());
                this.outbound.close_idle();
            }
        });
        Alarms::resume(&hs)?;
        Announcers::resume(&hs);
        Bridges::resume(&hs).await?;
        Deleters::resume(&hs)?;
        Departures::resume(&hs)?;
        hs.rt.tasks.spawn(crate::media::expire_forever(hs.clone()));
        Push::resume(&hs)?;
        Resyncs::resume(&hs)?;
        Menders::resume(&hs).await?;
        Retractions::resume(&hs)?;
        Hubs::resume(&hs)?;
        Links::resume(&hs)?;
        Ok(hs)
    }

    /// Runs after each group commit, before any of its batches is acknowledged.
    fn announce(self: &Hs, reader: Reader, notices: &[(Position, Notice)]) {
        self.metrics.commits.inc();
        Links::hear(self, reader.position, notices);
        self.feeds.apply(reader, notices);
        for (_, notice) in notices {
            Announcers::hear(self, notice);
            Bridges::hear(self, notice);
            Deleters::hear(self, notice);
            Departures::hear(self, notice);
            Hubs::hear(self, notice);
            Menders::hear(self, notice);
            Push::hear(self, notice);
            Resyncs::hear(self, notice);
        }
    }

    pub fn name(&self) -> &ServerName {
        &self.config.server_name
    }

    pub fn is_local(&self, user: &UserId) -> bool {
        user.server_name() == self.name()
    }

    pub fn now_ms(&self) -> u64 {
        self.rt.clock.now_ms()
    }

    /// Everything that is durable now.
    pub(crate) fn reader(&self) -> Reader {
        self.db.reader()
    }
}
