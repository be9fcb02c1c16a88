//! OpenID Connect providers, played by a peer that says what each test tells it to.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ring::hmac;
use serde_json::{Value, json};

use super::{
    browser::{Browser, form},
    start,
};
use crate::support::{Daemon, Peer, encoded, now_ms};

const SECRET: &str = "a secret that is long enough for HS256";

struct Provider(Peer);

impl Provider {
    fn start() -> Self {
        let provider = Self(Peer::start());
        let issuer = provider.issuer();
        let metadata = json!({
            "issuer": issuer, "authorization_endpoint": format!("{issuer}/auth"), "token_endpoint": format!("{issuer}/token"),
            "jwks_uri": format!("{issuer}/keys"), "response_types_supported": ["code"], "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["HS256", "none"],
        });
        provider.0.answer("/.well-known/openid-configuration", move |_| (200, metadata.clone()));
        provider.0.answer("/keys", |_| (200, json!({"keys": []})));
        provider
    }

    fn issuer(&self) -> String {
        format!("https://{}", self.0.name)
    }

    fn settings(&self, id: &str, more: &str) -> String {
        format!(
            "oidc.{id} = {{ name = 'The {id}', issuer = '{}', client_id = 'weft', client_secret = '{SECRET}'{more} }}\n",
            self.issuer()
        )
    }

    /// Sends back a browser that has come to it. The claims `alg` and `key` say how the token is signed.
    #[track_caller]
    fn vouch<'a>(&self, browser: &'a mut Browser, given: Value) -> &'a mut Browser {
        assert!(
            browser.url.starts_with(&self.issuer()) && browser.given("code_challenge_method") == "S256",
            "{}",
            browser.text
        );
        let mut claims = json!({"iss": self.issuer(), "aud": "weft", "nonce": browser.given("nonce"), "iat": 0, "exp": now_ms() / 1000 + 600, "alg": "HS256", "key": SECRET});
        claims.as_object_mut().unwrap().extend(given.as_object().unwrap().clone());
        let signed =
            [&json!({"alg": claims["alg"]}), &claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mac = hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, claims["key"].as_str().unwrap().as_bytes()),
            signed.as_bytes(),
        );
        let tokens = json!({"access_token": "a", "token_type": "Bearer", "id_token": format!("{signed}.{}", URL_SAFE_NO_PAD.encode(mac))});
        self.0.answer("/token", move |_| (200, tokens.clone()));
        browser.open(&format!(
            "{}?{}",
            browser.given("redirect_uri"),
            form(&[("code", "c"), ("state", &browser.given("state"))])
        ))
    }

    #[track_caller]
    fn sign_in(&self, daemon: &Daemon, id: &str, claims: Value) -> Browser {
        let mut browser = Browser::new(daemon);
        self.vouch(browser.open(&format!("sso?provider={id}")), claims);
        browser
    }
}

fn named(subject: &str, name: &str) -> Value {
    json!({"sub": subject, "preferred_username": name})
}

#[test]
fn an_account_goes_with_the_issuer_and_the_subject_and_never_with_a_name_or_an_address() {
    let (corp, club) = (Provider::start(), Provider::start());
    let mut daemon = start(&(corp.settings("corp", "") + &club.settings("club", "")));
    let (admin, alice) = (daemon.register_admin("root"), format!("@alice:{}", daemon.name));
    let first = json!({"sub": "1", "preferred_username": "Alice", "name": "Alice A.", "email": "a@corp.test", "email_verified": true});
    corp.sign_in(&daemon, "corp", first.clone()).shows(200, &alice).shows(200, "a@corp.test");
    assert_eq!(admin.get(&format!("/profile/{alice}")).ok()["displayname"], "Alice A.");
    corp.sign_in(&daemon, "corp", named("1", "renamed")).shows(200, &alice);
    let mut twin = club.sign_in(&daemon, "club", first);
    daemon.restart();
    twin.shows(200, "Choose a user name")
        .submit(&[("name", "root")])
        .shows(400, "is taken")
        .submit(&[("name", "twin")])
        .shows(200, "@twin:");
    let unverified =
        corp.sign_in(&daemon, "corp", json!({"sub": "2", "preferred_username": "bob", "email": "b@corp.test"})).text;
    assert!(unverified.contains("@bob:") && !unverified.contains("corp.test") && !twin.text.contains("corp.test"));

    // The two change places in the config.
    daemon.reload(&(club.settings("corp", "") + &corp.settings("club", "")));
    daemon.restart();
    club.sign_in(&daemon, "corp", named("1", "x")).shows(200, "@twin:");
    club.sign_in(&daemon, "corp", named("2", "carol")).shows(200, "@carol:");
    corp.sign_in(&daemon, "club", named("1", "x")).shows(200, &alice);
    let moved = Provider::start();
    daemon.reload(&moved.settings("club", &format!(", former_issuer = '{}'", corp.issuer())));
    daemon.restart();
    moved.sign_in(&daemon, "club", named("1", "x")).shows(200, &alice);
}

#[test]
fn a_link_as_synapse_names_it_works_and_a_user_can_connect_a_provider() {
    let corp = Provider::start();
    let daemon = start(&corp.settings("corp", ", create_accounts = false, require.groups = 'chat'"));
    let (admin, alice, bob) = (daemon.register_admin("root"), daemon.register("alice"), daemon.register("bob"));
    let member = |subject| json!({"sub": subject, "preferred_username": "alice", "groups": ["staff", "chat"]});
    corp.sign_in(&daemon, "corp", member("1")).shows(403, "No account here is linked");
    admin
        .put(
            &format!("/_synapse/admin/v2/users/{}", alice.id),
            json!({"external_ids": [{"auth_provider": "oidc-corp", "external_id": "1"}]}),
        )
        .ok();
    corp.sign_in(&daemon, "corp", member("1")).shows(200, &alice.id);
    corp.sign_in(&daemon, "corp", json!({"sub": "1", "groups": ["staff"]})).shows(403, "may not use this server");
    let mut browser = Browser::of(&daemon, "bob");
    browser.open("sso?provider=corp&link=yes").shows(403, "out of date");
    let connect = browser.open("account?action=providers").between(r#"second" href=""#, '"');
    corp.vouch(browser.open(&connect), member("1")).shows(409, "linked to another account");
    corp.vouch(browser.open(&connect), member("2")).shows(200, "can now sign in");
    corp.sign_in(&daemon, "corp", member("2")).shows(200, &bob.id);
    corp.vouch(browser.open(&connect), member("3")).shows(403, "Disconnect it first");
    browser.open("account?action=providers").submit(&[("remove", "oidc-corp")]).shows(200, "no longer signs");
    corp.sign_in(&daemon, "corp", member("2")).shows(403, "No account here is linked");
}

#[test]
fn a_token_that_is_not_right_an_answer_for_another_browser_and_a_provider_that_is_down_sign_nobody_in() {
    let corp = Provider::start();
    let daemon = start(&corp.settings("corp", ""));
    for (claim, value) in [
        ("nonce", json!("old")),
        ("aud", json!("other")),
        ("iss", json!("https://other.test")),
        ("exp", json!(1)),
        ("key", json!("other")),
        ("alg", json!("none")),
    ] {
        corp.sign_in(&daemon, "corp", json!({"sub": "1", "preferred_username": "alice", claim: value}))
            .shows(503, "The corp can&#39;t be used just now");
    }
    let (mut victim, mut attacker) = (Browser::new(&daemon), Browser::new(&daemon));
    victim.open("sso?provider=corp").url = attacker.open("sso?provider=corp").url.clone();
    corp.vouch(&mut victim, named("1", "alice")).shows(403, "another browser");
    let mixed_up = format!("sso/corp?code=c&iss=https://other.test&state={}", attacker.given("state"));
    attacker.open(&mixed_up).shows(503, "just now");
    daemon.anonymous().get("/register/available?username=alice").ok();
    drop(corp);
    victim.open("sso?provider=corp").shows(503, "Try again in a few minutes");
}

#[test]
fn the_older_login_asks_before_it_goes_to_an_unknown_app_and_confirms_through_the_provider() {
    let corp = Provider::start();
    let daemon = start(
        &(corp.settings("corp", "")
            + "passwords.enabled = false\nsessions.trusted_clients = ['https://chat.test/app']"),
    );
    let anyone = daemon.anonymous();
    assert_eq!(
        anyone.get("/login").ok()["flows"][0],
        json!({"type": "m.login.sso", "identity_providers": [{"id": "corp", "name": "The corp"}]})
    );
    daemon.register_admin("root");
    anyone
        .post("/login", json!({"type": "m.login.password", "user": "root", "password": "secret"}))
        .refused(403, "M_FORBIDDEN");
    anyone.post("/register", json!({"username": "a", "password": "a"})).refused(403, "M_FORBIDDEN");
    let mut browser = Browser::new(&daemon);
    let mut arrive = |provider: &str, app: &str| {
        browser.open(&format!("/_matrix/client/v3/login/sso/redirect{provider}?redirectUrl={}", encoded(app)));
        corp.vouch(&mut browser, named("1", "alice")).status
    };
    assert_eq!(arrive("", "javascript:alert(1)"), 400);
    assert_eq!(
        ["https://chat.test/app/?x=1", "https://chat.test/apples", "https://chat.test.evil.test/app"]
            .map(|app| arrive("", app)),
        [303, 200, 200]
    );
    arrive("/corp", "https://other.test/?loginToken=theirs");
    let token = browser.shows(200, "other.test").submit(&[("allow", "yes")]).given("loginToken");
    let log_in = || anyone.post("/login", json!({"type": "m.login.token", "token": token}));
    let alice = anyone.with_session(&log_in().ok());
    log_in().refused(403, "M_FORBIDDEN");
    alice.post("/account/password", json!({"new_password": "mine"})).refused(403, "M_FORBIDDEN");

    corp.sign_in(&daemon, "corp", named("2", "bob"))
        .open("account?action=providers")
        .submit(&[("remove", "oidc-corp")])
        .shows(403, "only way");
    let remembered = json!({"sub": "1", "auth_time": now_ms() / 1000 - 3600});
    corp.sign_in(&daemon, "corp", remembered.clone())
        .shows(200, &alice.id)
        .open("account?action=providers")
        .shows(200, "show again that it is you");
    let remove = |auth| alice.call("DELETE", &format!("/devices/{}", alice.device), json!({"auth": auth}));
    let challenge = remove(Value::Null).json;
    assert_eq!(challenge["flows"], json!([{"stages": ["m.login.sso"]}]));
    let page =
        format!("/_matrix/client/v3/auth/m.login.sso/fallback/web?session={}", challenge["session"].as_str().unwrap());
    let onward = browser.open(&page).shows(200, "remove a device").between(r#"button" href=""#, '"');
    assert_eq!(browser.open(&onward).given("prompt"), "login");
    corp.vouch(&mut browser, named("2", "bob")).shows(403, "another account");
    assert_eq!(remove(json!({"type": "m.login.sso", "session": challenge["session"]})).status, 401);
    corp.vouch(browser.open(&onward), remembered).shows(403, "did not ask you to sign in again");
    corp.vouch(browser.open(&onward), named("1", "alice")).shows(200, "authDone");
    remove(json!({"session": challenge["session"]})).ok();
}
