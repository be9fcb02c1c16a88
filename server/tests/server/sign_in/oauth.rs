//! The OAuth 2.0 API, and the rendezvous.

use serde_json::{Value, json};

use super::{
    browser::{Browser, form},
    is_signed_in, start,
};
use crate::support::{Daemon, Reply, User, request};

const BACK: &str = "https://app.test/back";
const DEVICE_GRANT: &str = "urn:ietf:params:oauth:grant-type:device_code";
/// The example of RFC 7636.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

pub struct App {
    anyone: User,
    id: String,
    metadata: Value,
}

fn scope(device: &str) -> String {
    format!("urn:matrix:client:api:* urn:matrix:client:device:{device}")
}

#[track_caller]
fn refused(reply: Reply, error: &str) {
    assert_eq!((reply.status, reply.json["error"].as_str()), (400, Some(error)), "{}", reply.json);
}

impl App {
    pub fn register(daemon: &Daemon, name: &str) -> Self {
        let metadata = daemon.anonymous().get("/_matrix/client/v1/auth_metadata").ok();
        let mut app = Self { anyone: daemon.anonymous(), id: String::new(), metadata };
        let grants = ["authorization_code", "refresh_token", DEVICE_GRANT, "unknown"];
        let reply = app.post("registration", &json!({"client_name": name, "client_uri": "https://app.test", "redirect_uris": [BACK], "grant_types": grants}).to_string());
        assert_eq!((reply.status, &reply.json["grant_types"]), (201, &json!(grants[..3])), "{}", reply.json);
        app.id = reply.json["client_id"].as_str().unwrap().to_owned();
        app
    }

    fn post(&self, endpoint: &str, body: &str) -> Reply {
        request("POST", self.metadata[format!("{endpoint}_endpoint")].as_str().unwrap(), &[], body.as_bytes()).unwrap()
    }

    pub fn url(&self, scope: &str) -> String {
        let query = [
            ("client_id", &*self.id),
            ("redirect_uri", BACK),
            ("response_type", "code"),
            ("response_mode", "fragment"),
            ("scope", scope),
            ("state", "a&b"),
            ("code_challenge", CHALLENGE),
            ("code_challenge_method", "S256"),
        ];
        format!("{}?{}", self.metadata["authorization_endpoint"].as_str().unwrap(), form(&query))
    }

    fn code(&self, browser: &mut Browser, scope: &str) -> String {
        browser.open(&self.url(scope)).submit(&[("allow", "yes")]).given("code")
    }

    fn redeem(&self, code: &str, back: &str, verifier: &str) -> Reply {
        self.post(
            "token",
            &form(&[
                ("grant_type", "authorization_code"),
                ("client_id", &self.id),
                ("code", code),
                ("redirect_uri", back),
                ("code_verifier", verifier),
            ]),
        )
    }

    fn sign_in(&self, browser: &mut Browser, scope: &str) -> Value {
        self.redeem(&self.code(browser, scope), BACK, VERIFIER).ok()
    }

    fn refresh(&self, tokens: &Value) -> Reply {
        self.post(
            "token",
            &form(&[
                ("grant_type", "refresh_token"),
                ("client_id", &self.id),
                ("refresh_token", tokens["refresh_token"].as_str().unwrap()),
            ]),
        )
    }

    fn user(&self, tokens: &Value) -> User {
        User { token: tokens["access_token"].as_str().unwrap().to_owned(), ..self.anyone.clone() }
    }
}

#[test]
fn a_code_survives_a_restart_works_once_and_only_for_its_app_and_verifier() {
    let mut daemon = start("");
    let (alice, app, other) =
        (daemon.register("alice"), App::register(&daemon, "App"), App::register(&daemon, "Other"));
    assert_eq!(App::register(&daemon, "App").id, app.id);
    let mut browser = Browser::new(&daemon);
    browser
        .open(&app.url(&scope("PHONE")))
        .submit(&[("name", "Alice "), ("password", "secret")])
        .shows(200, "app.test");
    daemon.restart();
    let code = browser.submit(&[("allow", "yes")]).given("code");
    assert!(browser.url.starts_with(&format!("{BACK}#")));
    assert_eq!([browser.given("state"), browser.given("iss")], ["a&b", &browser.root]);
    assert_eq!(daemon.anonymous().get("/_matrix/client/weft/.well-known/openid-configuration").ok(), app.metadata);
    daemon.restart();
    refused(other.redeem(&code, BACK, VERIFIER), "invalid_grant");
    refused(app.redeem(&code, "https://app.test/other", VERIFIER), "invalid_grant");
    refused(app.redeem(&code, BACK, CHALLENGE), "invalid_grant");
    let reply = app.redeem(&code, BACK, VERIFIER);
    assert_eq!(reply.headers["cache-control"], "no-store");
    let tokens = reply.ok();
    assert_eq!(
        (&tokens["expires_in"], &tokens["scope"], tokens.get("id_token")),
        (&json!(300), &json!(scope("PHONE")), None)
    );
    assert_eq!(app.user(&tokens).get("/account/whoami").ok(), json!({"user_id": alice.id, "device_id": "PHONE"}));
    assert_eq!(alice.get("/devices/PHONE").ok()["display_name"], "App");
    refused(app.redeem(&code, BACK, CHALLENGE), "invalid_grant");
    assert!(is_signed_in(&app.user(&tokens)));
    refused(app.redeem(&code, BACK, VERIFIER), "invalid_grant");
    assert!(!is_signed_in(&app.user(&tokens)) && is_signed_in(&alice));
}

#[test]
fn a_refresh_can_be_repeated_until_its_answer_is_used_and_then_ends_the_session() {
    let mut daemon = start("");
    let (alice, app) = (daemon.register("alice"), App::register(&daemon, "App"));
    let first = app.sign_in(&mut Browser::of(&daemon, "alice"), &scope("PHONE"));
    refused(App::register(&daemon, "Other").refresh(&first), "invalid_grant");
    daemon
        .anonymous()
        .post("/refresh", json!({"refresh_token": first["refresh_token"]}))
        .refused(401, "M_UNKNOWN_TOKEN");
    let lost = app.refresh(&first).ok();
    daemon.restart();
    let mut latest = app.refresh(&first).ok();
    assert!(!is_signed_in(&app.user(&lost)) && is_signed_in(&app.user(&latest)) && !is_signed_in(&app.user(&first)));
    (0..3).for_each(|_| latest = app.refresh(&latest).ok());
    refused(app.refresh(&first), "invalid_grant");
    refused(app.refresh(&latest), "invalid_grant");
    assert!(!is_signed_in(&app.user(&latest)));
    alice.get("/devices/PHONE").refused(404, "M_NOT_FOUND");
}

#[test]
fn revoking_either_token_ends_the_session_and_signs_its_browser_out() {
    let daemon = start("");
    let (_, app) = (daemon.register("alice"), App::register(&daemon, "App"));
    for kind in ["access_token", "refresh_token"] {
        let mut browser = Browser::of(&daemon, "alice");
        let tokens = app.sign_in(&mut browser, &scope("PHONE"));
        for _ in 0..2 {
            app.post("revocation", &form(&[("token", tokens[kind].as_str().unwrap())])).ok();
        }
        assert!(!is_signed_in(&app.user(&tokens)));
        refused(app.refresh(&tokens), "invalid_grant");
        browser.open("account").shows(200, "<h1>Sign in");
    }
}

#[test]
fn a_new_password_voids_what_a_browser_has_allowed_and_a_lock_does_not_end_a_session() {
    let daemon = start("");
    let (alice, admin, app) = (daemon.register("alice"), daemon.register_admin("root"), App::register(&daemon, "App"));
    let mut browser = Browser::of(&daemon, "alice");
    let (tokens, code) = (app.sign_in(&mut browser, &scope("A")), app.code(&mut browser, &scope("B")));
    alice
        .post(
            "/account/password",
            json!({"new_password": "new", "logout_devices": false, "auth": alice.password("secret")}),
        )
        .ok();
    refused(app.redeem(&code, BACK, VERIFIER), "invalid_grant");
    admin.put(&format!("/_synapse/admin/v2/users/{}", alice.id), json!({"locked": true})).ok();
    app.user(&app.refresh(&tokens).ok()).get("/account/whoami").refused(401, "M_USER_LOCKED");
    browser
        .open("account")
        .submit(&[("name", "alice"), ("password", "new")])
        .shows(403, "The account is locked. Ask the");
}

#[test]
fn a_bad_request_never_leaves_the_server_by_itself() {
    let daemon = start("");
    let (_, app) = (daemon.register("alice"), App::register(&daemon, "App"));
    let (mut browser, good) = (Browser::of(&daemon, "alice"), app.url(&scope("A")));
    for (old, new, words) in [
        ("app.test", "evil.test", "did not register"),
        (&app.id, "nobody", "not registered here"),
        ("S256", "plain", "error=invalid_request"),
        ("response_type=code", "response_type=token", "error=unsupported_response_type"),
        ("device%3AA", "other", "error=invalid_scope"),
    ] {
        browser.open(&good.replace(old, new)).shows(400, words);
    }
    assert_eq!(browser.open(&good).submit(&[]).given("error"), "access_denied");
    refused(
        app.post("registration", r#"{"client_uri": "https://a.test", "redirect_uris": ["https://b.test"]}"#),
        "invalid_redirect_uri",
    );
    refused(app.post("registration", r#"{"client_uri": "http://a.test"}"#), "invalid_client_metadata");
    refused(app.post("token", "grant_type=password&client_id=a"), "unsupported_grant_type");
    refused(app.post("token", ""), "invalid_request");
}

#[test]
fn an_app_resets_cross_signing_only_after_an_approval_and_administers_only_with_the_scope() {
    let daemon = start("");
    let (root, app) = (daemon.register_admin("root"), App::register(&daemon, "App"));
    let mut browser = Browser::of(&daemon, "root");
    let phone = app.user(&app.sign_in(&mut browser, &scope("PHONE")));
    let upload = |key: &str| {
        let master = json!({"user_id": root.id, "usage": ["master"], "keys": {format!("ed25519:{key}"): key}});
        phone.post("/keys/device_signing/upload", json!({"master_key": master}))
    };
    upload("nqOvzeuGWT/sRx3h7+MHoInYj3Uk2LD/unI9kDYcHwk").ok();
    let challenge = upload("EmkqvokUn8p+vQAGZitOk4PWjp7Ukp3txV2TbMPEiBQ");
    assert_eq!((challenge.status, &challenge.json["flows"][0]), (401, &json!({"stages": ["m.oauth"]})));
    browser.open(challenge.json["params"]["m.oauth"]["url"].as_str().unwrap()).submit(&[]).shows(200, "is approved");
    upload("EmkqvokUn8p+vQAGZitOk4PWjp7Ukp3txV2TbMPEiBQ").ok();
    phone.post("/account/deactivate", json!({"auth": root.password("secret")})).refused(403, "M_FORBIDDEN");
    assert_eq!(phone.get("/capabilities").ok()["capabilities"]["m.change_password"]["enabled"], false);
    let bob = daemon.register("bob");
    for path in ["/_synapse/admin/v2/users", "/_matrix/client/v1/admin/lock", "/admin/whois"] {
        phone.get(&format!("{path}/{}", bob.id)).refused(403, "M_FORBIDDEN");
    }
    let wider = format!("{} urn:synapse:admin:*", scope("PHONE"));
    browser.open(&app.url(&wider)).shows(200, "administer this server").shows(200, "takes the place of");
    app.user(&app.sign_in(&mut browser, &wider)).get("/_synapse/admin/v2/users").ok();
    assert_eq!(app.sign_in(&mut Browser::of(&daemon, "bob"), &wider)["scope"], scope("PHONE"));
}

#[test]
fn a_device_is_let_in_once_by_its_code_or_is_denied() {
    let mut daemon = start("");
    let (alice, app) = (daemon.register("alice"), App::register(&daemon, "App"));
    let begin = || app.post("device_authorization", &form(&[("client_id", &app.id), ("scope", &scope("TV"))])).ok();
    let poll = |grant: &Value| {
        app.post(
            "token",
            &form(&[
                ("grant_type", DEVICE_GRANT),
                ("client_id", &app.id),
                ("device_code", grant["device_code"].as_str().unwrap()),
            ]),
        )
    };
    let (allowed, denied, mut browser) = (begin(), begin(), Browser::of(&daemon, "alice"));
    refused(poll(&allowed), "authorization_pending");
    daemon.restart();
    browser.open("link?code=AAAA-AAAA").shows(404, "That code is not known");
    let typed = allowed["user_code"].as_str().unwrap().to_lowercase().replace('-', "+");
    browser
        .open(&format!("link?code={typed}"))
        .shows(200, "127.0.0.1")
        .submit(&[("allow", "yes")])
        .shows(200, "is allowed");
    assert_eq!(app.user(&poll(&allowed).ok()).get("/account/whoami").ok()["user_id"], alice.id);
    refused(poll(&allowed), "expired_token");
    let link = denied["verification_uri_complete"].as_str().unwrap();
    browser.open(link).submit(&[]).shows(200, "not let in").open(link).shows(404, "has been used");
    refused(poll(&denied), "access_denied");
}

#[test]
fn new_apps_are_limited_and_known_ones_are_not() {
    let daemon = start("rate_limits = { enabled = true, new_clients = { per_hour = 1, burst = 1 } }");
    let app = App::register(&daemon, "App");
    let reply =
        app.post("registration", &json!({"client_uri": "https://app.test", "redirect_uris": [BACK]}).to_string());
    assert_eq!((reply.status, &reply.json["error"]), (503, &json!("temporarily_unavailable")));
    assert!(reply.headers.contains_key("retry-after") && App::register(&daemon, "App").id == app.id);
}

#[test]
fn a_rendezvous_takes_turns_survives_a_restart_and_is_small() {
    let (mut daemon, text) = (start(""), ("content-type", "text/plain"));
    let open = |body: &[u8]| {
        request("POST", &format!("{}/_matrix/client/unstable/org.matrix.msc4108/rendezvous", daemon.url), &[text], body)
            .unwrap()
    };
    open(&[b'x'; 4097]).refused(413, "M_TOO_LARGE");
    let opened = open(b"first");
    let (url, tag) = (opened.json["url"].as_str().unwrap(), opened.headers["etag"].to_str().unwrap());
    let call =
        |method, header: &str, body: &str| request(method, url, &[text, (header, tag)], body.as_bytes()).unwrap();
    daemon.restart();
    assert!(call("OPTIONS", "x", "").headers["access-control-allow-headers"].to_str().unwrap().contains("If-Match"));
    assert_eq!([call("GET", "if-none-match", "").status, call("PUT", "if-match", "second").status], [304, 202]);
    assert_eq!(
        call("PUT", "if-match", "third").refused(412, "M_UNKNOWN")["org.matrix.msc4108.errcode"],
        "M_CONCURRENT_WRITE"
    );
    assert_eq!(call("GET", "if-none-match", "").bytes, b"second");
    assert_eq!([call("DELETE", "x", "").status, call("GET", "x", "").status], [204, 404]);
}

#[test]
fn no_secret_is_in_the_store_or_the_log() {
    let mut daemon = start("");
    let (_, app) = (daemon.register("alice"), App::register(&daemon, "App"));
    let mut browser = Browser::of(&daemon, "alice");
    let code = app.code(&mut browser, &format!("openid {}", scope("FINDABLE")));
    let tokens = app.redeem(&code, BACK, VERIFIER).ok();
    assert_eq!(tokens["id_token"].as_str().unwrap().split('.').count(), 3);
    daemon.kill();
    let (mut kept, mut folders) = (daemon.log(), vec![daemon.path("data")]);
    while let Some(path) = folders.pop() {
        match std::fs::read_dir(&path) {
            Ok(entries) => folders.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => kept += &String::from_utf8_lossy(&std::fs::read(path).unwrap()),
        }
    }
    let secrets = [
        &code,
        &browser.cookies["weft_session"],
        tokens["access_token"].as_str().unwrap(),
        tokens["refresh_token"].as_str().unwrap(),
    ];
    assert!(kept.contains("FINDABLE"));
    assert_eq!(secrets.into_iter().flat_map(|secret| secret.split('.')).find(|part| kept.contains(part)), None);
}
