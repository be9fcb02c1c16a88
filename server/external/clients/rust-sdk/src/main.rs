//! One device on matrix-rust-sdk, set up as Element X sets it up, and worked from standard input.
//!
//! Each line in is `{"command": [arguments]}`, for a method of `Puppet` in `support/puppet.ts`. Each line out is
//! `{"ok": value}` or `{"error": text}`. The SDK's log goes to standard error.

#![recursion_limit = "256"]

mod encryption;
mod oauth;
mod rooms;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use matrix_sdk::{
    Client, ThreadingSupport,
    encryption::{BackupDownloadStrategy, EncryptionSettings},
    ruma::{OwnedEventId, OwnedRoomId},
    sliding_sync::VersionBuilder,
};
use matrix_sdk_ui::{Timeline, sync_service::SyncService};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tracing_subscriber::EnvFilter;

struct Puppet {
    client: Client,
    sync: SyncService,
    /// The open timelines, by room and thread.
    timelines: BTreeMap<(OwnedRoomId, Option<OwnedEventId>), Arc<Timeline>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Command {
    Rooms(rooms::Command),
    Encryption(encryption::Command),
}

impl Puppet {
    async fn log_in(url: &str, user: &str, password: &str, store: &str) -> Result<Self> {
        let client = Client::builder()
            .homeserver_url(url)
            .sqlite_store(store, None)
            .sliding_sync_version_builder(VersionBuilder::DiscoverNative)
            .with_threading_support(ThreadingSupport::Enabled { with_subscriptions: false })
            .with_encryption_settings(EncryptionSettings {
                backup_download_strategy: BackupDownloadStrategy::AfterDecryptionFailure,
                ..EncryptionSettings::default()
            })
            .build()
            .await?;
        client.matrix_auth().login_username(user, password).await?;
        client.encryption().wait_for_e2ee_initialization_tasks().await;
        let sync = SyncService::builder(client.clone()).with_offline_mode().build().await?;
        sync.start().await;
        Ok(Self { client, sync, timelines: BTreeMap::new() })
    }

    async fn obey(&mut self, line: &str) -> Result<Value> {
        match serde_json::from_str(line).context("not a command")? {
            Command::Rooms(command) => self.in_rooms(command).await,
            Command::Encryption(command) => self.with_keys(command).await,
        }
    }
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_env_filter(EnvFilter::from_default_env()).with_writer(std::io::stderr).init();
    let arguments = Vec::from_iter(std::env::args());
    let (url, user, password, store) = match &arguments[1..] {
        [url, user, password, store] => (url, user, password, store),
        [way, url, store] => return oauth::sign_in(way, url, store).await,
        _ => anyhow::bail!("usage: rust-sdk-puppet (URL USER PASSWORD | code URL | scan URL) STORE"),
    };
    let mut puppet = Puppet::log_in(url, user, password, store).await?;
    println!("{}", json!({"ok": puppet.client.device_id()}));
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        match puppet.obey(&line).await {
            Ok(value) => println!("{}", json!({"ok": value})),
            Err(error) => println!("{}", json!({"error": format!("{error:#}")})),
        }
    }
    Ok(())
}
