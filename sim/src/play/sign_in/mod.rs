//! Signing in through OAuth 2.0, and ending the session. A step that a fault cuts short notes only what was acknowledged.

mod browser;
mod hosts;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::Duration,
};

use anyhow::{Context, ensure};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::Method;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use self::browser::{Browser, form, led_to};
pub use self::hosts::config;
use super::Stage;
use crate::{
    check::sessions,
    cluster::{Client, Cluster, text},
    journal::now,
    plan::{Ending, Way},
};

const BACK: &str = "https://app.test/back";
const VERIFIER: &str = "a-verifier-that-has-the-43-characters-it-needs";
const DEVICE_GRANT: &str = "urn:ietf:params:oauth:grant-type:device_code";

#[derive(Clone)]
pub struct Session {
    pub server: usize,
    client: String,
    pub access: String,
    refresh: String,
}

#[derive(Default)]
pub struct SignIns {
    /// Until when the provider and the mail server are down.
    down_until: Cell<Duration>,
    /// The last mail to each address.
    pub inboxes: RefCell<BTreeMap<String, String>>,
    /// The addresses that a server has said it would write to.
    pub promised: RefCell<Vec<(usize, String)>>,
    pub living: RefCell<Vec<Session>>,
    pub ended: RefCell<Vec<Session>>,
}

impl Session {
    fn new(server: usize, client: &str, tokens: &Value) -> anyhow::Result<Self> {
        let token = |name: &str| text(&tokens[name]).with_context(|| tokens.to_string());
        Ok(Self { server, client: client.to_owned(), access: token("access_token")?, refresh: token("refresh_token")? })
    }

    /// `None` if its refresh token is refused.
    pub async fn refreshed(&self, cluster: &Cluster) -> anyhow::Result<Option<Self>> {
        let body =
            form(&[("grant_type", "refresh_token"), ("client_id", &self.client), ("refresh_token", &self.refresh)]);
        let tokens = Browser::new(cluster, self.server).call("token", body).await?;
        (tokens["error"] != "invalid_grant").then(|| Self::new(self.server, &self.client, &tokens)).transpose()
    }
}

fn scope(device: &str) -> String {
    format!("urn:matrix:client:api:* urn:matrix:client:device:{device}")
}

impl Stage {
    /// The page that the next mail to `address` leads to.
    async fn mailed_page(&self, server: usize, address: &str) -> anyhow::Result<String> {
        self.sign_ins.promised.borrow_mut().push((server, address.to_owned()));
        let mail = || self.sign_ins.inboxes.borrow().get(address).cloned();
        self.cluster.within(Duration::from_secs(20), async || mail().is_some()).await;
        let mail = mail().context("no mail has come yet")?;
        Ok(mail.split("/weft/").nth(1).and_then(|rest| rest.lines().next()).context("the mail has no link")?.to_owned())
    }

    async fn sign_browser_in(&self, browser: &mut Browser<'_>, server: usize, way: Way) -> anyhow::Result<()> {
        let (name, mut password) = (format!("caller{}", self.serial()), Client::PASSWORD);
        if way == Way::Provider {
            let away = browser.open("sso?provider=corp", None).await?;
            let query =
                form(&[("state", &led_to(&away, "state")?), ("code", &format!("{name}.{}", led_to(&away, "nonce")?))]);
            ensure!(
                browser.open(&format!("sso/corp?{query}"), None).await?.status() == 303,
                "the provider's word was not taken"
            );
            self.cluster.journal.mark("provider_sign_in", 1);
            return Ok(());
        }
        if way == Way::Password {
            browser.submit("sign-up", &[("name", &name), ("password", password)]).await?;
        } else {
            let (admin, address) = (
                self.cluster.client.register_admin(server, &format!("{name}admin")).await?,
                format!("{name}@mail.test"),
            );
            let (path, account) = (
                format!("/_synapse/admin/v2/users/{}", admin.id.replace("admin", "")),
                json!({"password": password, "threepids": [{"medium": "email", "address": address}]}),
            );
            self.cluster.client.call(&admin, Method::PUT, &path, &account).await?;
            ensure!(browser.submit("forgot", &[("address", &address)]).await?.status() == 200, "no link is sent");
            password = "another";
            browser.submit(&self.mailed_page(server, &address).await?, &[("password", password)]).await?;
        }
        ensure!(
            browser.submit("sign-in", &[("name", &name), ("password", password)]).await?.status() == 303,
            "the password was not taken"
        );
        Ok(())
    }

    pub(super) async fn sign_in(
        &self,
        server: usize,
        way: Way,
        ending: Ending,
        outage: Duration,
    ) -> anyhow::Result<()> {
        self.sign_ins.down_until.set(now() + outage);
        let (cluster, mut browser) = (&self.cluster, Browser::new(&self.cluster, server));
        self.sign_browser_in(&mut browser, server, way).await?;
        let mut app = Browser::new(cluster, server);
        let metadata = json!({"client_uri": "https://app.test", "redirect_uris": [BACK], "grant_types": ["authorization_code", DEVICE_GRANT]});
        let client = text(&app.call("register", metadata.to_string()).await?["client_id"])?;

        let grant = app.call("device", form(&[("client_id", &client), ("scope", &scope("KEPT"))])).await?;
        browser.submit(&format!("link?code={}", text(&grant["user_code"])?), &[("allow", "yes")]).await?;
        let poll = form(&[
            ("grant_type", DEVICE_GRANT),
            ("client_id", &client),
            ("device_code", &text(&grant["device_code"])?),
        ]);
        let kept = Session::new(server, &client, &app.call("token", poll).await?)?;
        self.sign_ins.living.borrow_mut().push(kept);

        let (ours, challenge) =
            (form(&[("client_id", &client), ("redirect_uri", BACK)]), URL_SAFE_NO_PAD.encode(Sha256::digest(VERIFIER)));
        let asked = form(&[
            ("response_type", "code"),
            ("scope", &scope("ENDED")),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ]);
        let code = led_to(&browser.submit(&format!("authorize?{ours}&{asked}"), &[("allow", "yes")]).await?, "code")?;
        let redeem = format!("{ours}&grant_type=authorization_code&code={code}&code_verifier={VERIFIER}");
        let first = Session::new(server, &client, &app.call("token", redeem).await?)?;
        let mut latest = first.clone();
        for _ in 0..2 {
            let Some(next) = latest.refreshed(cluster).await? else {
                self.sign_ins.living.borrow_mut().push(latest);
                return Ok(());
            };
            latest = next;
        }
        let is_ended = match ending {
            Ending::Revocation => app.call("revoke", form(&[("token", &latest.access)])).await? == json!({}),
            Ending::Reuse => first.refreshed(cluster).await?.is_none(),
            Ending::AccountPage => {
                let answer = browser.submit("account?action=org.matrix.device_delete&device_id=ENDED", &[]).await?;
                led_to(&answer, "done").is_ok()
            }
        };
        ensure!(is_ended, "the session was not ended");
        cluster.journal.mark("session_ended", 1);
        if !self.calm.get() {
            cluster.machines[server].crash(0, Duration::from_millis(100));
        }
        self.sign_ins.ended.borrow_mut().push(latest.clone());
        sessions::stays_ended(cluster, &latest).await
    }
}
