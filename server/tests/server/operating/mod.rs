//! Installing, configuring, watching and keeping a daemon.

mod config;
mod crowd;
mod data_dir;
mod doctor;
mod first_hour;
mod growth;
mod inspection;
mod install;
mod keep;
pub(crate) mod kept_store;
mod kill;
mod monitoring;
mod transport;
