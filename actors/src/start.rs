//! Starting a homeserver: its layers are opened from the lowest up, and each resumes what the store says is owed.

use std::sync::Arc;

use http::Extensions;
use weft_accounts::{
    AccountLayer,
    e2ee::{Announcers, Resyncs},
    mail::Mail,
};
use weft_event::Signer;
use weft_federation::{FederationLayer, Menders, link::Links};
use weft_media::MediaLayer;
use weft_room::{RoomLayer, latest_time};
use weft_runtime::Runtime;
use weft_services::{
    ServiceLayer,
    appservice::Bridges,
    departures::Departures,
    hub::{self, Hubs},
    membership::Retractions,
    policy_lists::Followers,
    timeouts,
};
use weft_signin::SignInLayer;
use weft_store::{Result, StoreLayer, config::Config};
use weft_sync::{SyncLayer, push::Push};

use crate::{
    Homeserver, Hs,
    admin::{deletion::Deleters, history::Purgers},
    duties::Duties,
    features::AllFeatures,
    housekeeping::Housekeeper,
};

impl Homeserver {
    pub(crate) async fn open(config: Config, rt: Runtime) -> Result<Hs> {
        crate::migrations::migrate(&*rt.store, rt.clock.now_ms()).await?;
        let signer = Signer::load(&config, &rt, latest_time).await?;
        let hub_memory = Arc::new(hub::Memory::new(config.hub.enabled, rt.entropy.token(16)));
        let mut extensions = Extensions::new();
        extensions.insert(hub_memory.clone());
        extensions.insert(config.services.clone());
        extensions.insert(Arc::new(config.clone()));
        let rooms = RoomLayer::open(StoreLayer::open(config, rt)?, signer, Box::new(AllFeatures), extensions);
        let accounts = AccountLayer::open(FederationLayer::open(rooms, Box::new(AllFeatures))?);
        let below = SignInLayer::open(SyncLayer::open(ServiceLayer::open(MediaLayer::open(accounts), hub_memory)));
        Ok(Arc::new(Self {
            deleters: Deleters::new(below.idle()),
            duties: Duties::new(),
            purgers: Purgers::new(below.idle()),
            housekeeper: Housekeeper::new(below.idle()),
            last_healthy: Default::default(),
            below,
        }))
    }

    /// Starts the actors, and resumes whatever the store says is still owed.
    pub async fn start(config: Config, rt: Runtime) -> Result<Hs> {
        let hs = Self::open(config, rt).await?;
        let (db, commits, sync) = (hs.db.clone(), hs.db.subscribe(), hs.below.clone());
        hs.rt.tasks.spawn_writer(Box::pin(async move { db.commit_forever().await }));
        sync.follow_commits();
        hs.rt.tasks.spawn(crate::subscribers::wake_workers(hs.clone(), commits));
        weft_store::claim::claim_store(&hs.db, &hs.config.server_name).await?;
        if hs.config.is_stand_in {
            return Ok(hs);
        }
        let this = hs.clone();
        hs.rt.tasks.spawn(async move {
            loop {
                this.rt.clock.sleep(this.idle()).await;
                this.drop_idle();
                this.outbound.close_idle();
            }
        });
        timeouts::resume(&hs)?;
        Announcers::resume(&hs);
        Deleters::resume(&hs)?;
        Departures::resume(&hs)?;
        hs.rt.tasks.spawn(weft_media::expire_forever(Arc::<MediaLayer>::clone(&hs)));
        Mail::resume(&hs);
        Push::resume(&hs)?;
        Resyncs::resume(&hs)?;
        Menders::resume(&hs).await?;
        Retractions::resume(&hs)?;
        Hubs::resume(&hs)?;
        Self::heed_config(&hs).await?;
        Purgers::resume(&hs)?;
        Duties::resume(&hs)?;
        Ok(hs)
    }

    /// Wakes the workers that the config gives work, at a start and whenever it has changed.
    pub async fn heed_config(hs: &Hs) -> Result<()> {
        Bridges::resume(hs).await?;
        Links::resume(hs)?;
        Followers::resume(hs)?;
        Housekeeper::resume(hs);
        Ok(())
    }
}
