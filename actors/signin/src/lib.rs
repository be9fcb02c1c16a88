//! Signing in through a browser: the OAuth 2.0 API, OpenID Connect providers, and the rendezvous for QR codes.
//!
//! It decides, and `server` has the pages. Nothing here is kept in memory alone.

pub mod oauth;
pub mod oidc;
pub mod rendezvous;

use std::sync::Arc;

use weft_store::{Result, outbound::Outbound};
use weft_sync::SyncLayer;

pub struct SignInLayer {
    below: Arc<SyncLayer>,
    client_rates: oauth::client::Rates,
    /// It keeps no connection, because a request that fails on a kept one is sent again, and a code works once.
    providers: Outbound,
}

weft_store::layer!(SignInLayer, SyncLayer);

impl SignInLayer {
    pub fn open(below: Arc<SyncLayer>) -> Arc<Self> {
        let providers = Outbound::trusting(&below.rt).through(&below.config.proxy).keeping(0);
        Arc::new(Self { client_rates: oauth::client::Rates::new(&below), providers, below })
    }

    /// Deletes the flows that have expired.
    pub async fn sweep_sign_ins(&self) -> Result<()> {
        oauth::sweep(self).await?;
        oidc::NEWCOMERS.sweep(self).await?;
        rendezvous::SESSIONS.sweep(self).await
    }
}

weft_store::catalog!(oauth::TABLES, oidc::TABLES, rendezvous::TABLES);
