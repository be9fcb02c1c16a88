//! Wakes the workers that each commit gives work.

use std::sync::Arc;

use weft_accounts::{
    e2ee::{Announcers, Resyncs},
    mail::Mail,
};
use weft_federation::{Menders, link::Links};
use weft_room::RoomLayer;
use weft_services::{appservice::Bridges, departures::Departures, hub::Hubs};
use weft_store::{
    db::{Commits, Notice, Subscription},
    shell::contained,
};
use weft_sync::push::Push;

use crate::{
    Hs,
    admin::{deletion::Deleters, history::Purgers},
    duties::Duties,
};

const WORKERS: [fn(&Hs, &Notice); 11] = [
    |hs, notice| Announcers::hear(hs, notice),
    |hs, notice| Bridges::hear(hs, notice),
    |hs, notice| Deleters::hear(hs, notice),
    |hs, notice| Departures::hear(hs, notice),
    |hs, notice| Duties::hear(hs, notice),
    |hs, notice| Hubs::hear(hs, notice),
    |hs, notice| Mail::hear(hs, notice),
    |hs, notice| Menders::hear(hs, notice),
    |hs, notice| Purgers::hear(hs, notice),
    |hs, notice| Resyncs::hear(hs, notice),
    |hs, notice| RoomLayer::hear(hs, notice),
];

/// A panic loses one wake-up of one kind of worker. Its work is in the store, and the next wake-up finds it.
/// Links are the exception, since they learn from notices which rooms to read. So their part only updates maps.
pub(crate) async fn wake_workers(hs: Hs, commits: Arc<Subscription>) {
    loop {
        commits.posted().await;
        commits.catch_up(|Commits { reader, notices }| {
            if hs.config.is_stand_in {
                return notices.iter().for_each(|(_, notice)| Purgers::hear(&hs, notice));
            }
            contained(&hs.metrics, || Links::hear(&hs, reader.position, &notices));
            for (position, notice) in &notices {
                contained(&hs.metrics, || Push::hear(&hs, *position, notice));
                for hear in WORKERS {
                    contained(&hs.metrics, || hear(&hs, notice));
                }
            }
        });
    }
}
