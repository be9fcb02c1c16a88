//! What guards the pages, signing up, and the account page.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Instant,
};

use serde_json::json;

use super::{browser::Browser, is_signed_in, oauth::App, start};
use crate::support::{Daemon, encoded};

#[test]
fn a_form_from_elsewhere_or_from_another_sign_in_is_refused() {
    let daemon = start("");
    let (alice, _) = (daemon.register("alice"), daemon.register("mallory"));
    let page = format!("account?action=org.matrix.device_delete&device_id={}", alice.device);
    let (mut browser, mut mallory) = (Browser::of(&daemon, "alice"), Browser::of(&daemon, "mallory"));
    let csrf =
        |browser: &mut Browser| format!("csrf={}", browser.open("account").between(r#"name="csrf" value=""#, '"'));
    mallory.cookies.insert("weft_forms".to_owned(), browser.cookies["weft_forms"].clone());
    for (body, site) in
        [("x=1".to_owned(), "same-origin"), (csrf(&mut mallory), "same-origin"), (csrf(&mut browser), "same-site")]
    {
        assert_eq!(browser.send("POST", &page, &[("sec-fetch-site", site)], &body).status, 403);
    }
    assert_eq!(Browser::new(&daemon).send("POST", "sign-in", &[], "name=mallory&password=secret").status, 403);
    mallory.open(&page).shows(404, "has no such session");
    assert!(is_signed_in(&alice));
    let mut stolen = Browser::of(&daemon, "alice");
    browser.open(&page).submit(&[]).shows(200, "is signed out");
    stolen.open("account").shows(200, "<h1>Sign in");
    assert!(!is_signed_in(&alice));
}

#[test]
fn pages_can_not_be_framed_or_read_by_other_sites_lead_only_to_themselves_and_keep_names_as_text() {
    let daemon = start("");
    let (alice, markup) = (daemon.register("alice"), r#""><script>alert(1)</script>"#);
    alice.put(&format!("/devices/{}", alice.device), json!({"display_name": markup})).ok();
    let mut browser = Browser::of(&daemon, "alice");
    let pages = [
        "account".to_owned(),
        App::register(&daemon, markup).url("urn:matrix:client:api:* urn:matrix:client:device:A"),
        format!("sign-in?next={}", encoded(markup)),
        format!("verify?token={}", encoded(markup)),
    ];
    for page in pages {
        let headers = browser.send("GET", &page, &[], "").headers;
        let policy = headers["content-security-policy"].to_str().unwrap();
        assert!(
            policy.starts_with("default-src 'none'")
                && policy.contains("frame-ancestors 'none'")
                && !policy.contains("unsafe")
        );
        assert!(headers["cache-control"] == "no-store" && !headers.contains_key("access-control-allow-origin"));
        assert!(!browser.text.contains("<script") && browser.text.contains(&daemon.name), "{}", browser.text);
    }
    for next in ["https://evil.test/", "//evil.test", "../v3/login", "\\\\evil.test"] {
        browser
            .open(&format!("sign-in?next={}", encoded(next)))
            .submit(&[("name", "alice"), ("password", "secret")])
            .shows(200, "Your account");
    }
}

#[test]
fn an_unknown_name_gets_the_same_page_after_about_the_same_time() {
    let daemon = start("passwords = { memory_kib = 65536, iterations = 2 }");
    daemon.register("alice");
    let mut browser = Browser::new(&daemon);
    let mut attempt = |name: &str| {
        let began = Instant::now();
        let page = browser
            .open("sign-in")
            .submit(&[("name", name), ("password", "wrong")])
            .shows(403, "is wrong")
            .text
            .replace(name, "");
        (began.elapsed(), page)
    };
    let [known, unknown, address] =
        ["alice", "nobody", "no@body.test"].map(|name| (0..4).map(|_| attempt(name)).min().unwrap());
    assert!(known.1 == unknown.1 && known.1 == address.1);
    // Without a hash it would take a fiftieth.
    assert!(unknown.0.min(address.0) * 8 > known.0, "{:?}", [known.0, unknown.0, address.0]);
}

#[test]
fn the_page_and_the_older_api_both_ask_for_the_token_and_the_terms() {
    let daemon =
        start("registration.open = false\nregistration.terms = [{ name = 'Rules <1>', url = 'https://a.test/rules' }]");
    let admin = daemon.register_admin("root");
    admin.post("/_synapse/admin/v1/registration_tokens/new", json!({"token": "two", "uses_allowed": 2})).ok();
    let (mut browser, account) = (Browser::new(&daemon), [("name", "alice"), ("password", "secret")]);
    browser
        .open("sign-up")
        .submit(&[("name", "root"), ("password", "x"), ("token", "no"), ("accepts", "on")])
        .shows(403, "token is not valid");
    browser.submit(&[&account[..], &[("token", "two")]].concat()).shows(403, "accept the terms");
    browser
        .submit(&[&account[..], &[("token", "two"), ("accepts", "on")]].concat())
        .shows(200, "https://a.test/rules, version 1");

    let register =
        |auth| daemon.anonymous().post("/register", json!({"username": "bob", "password": "secret", "auth": auth}));
    let first = register(json!({"type": "m.login.registration_token", "token": "two"}));
    assert_eq!((first.status, &first.json["completed"]), (401, &json!(["m.login.registration_token"])));
    assert_eq!(first.json["params"]["m.login.terms"]["policies"]["terms_0"]["en"]["name"], "Rules <1>");
    let fallback = daemon
        .anonymous()
        .get(&format!("/auth/m.login.terms/fallback/web?session={}", first.json["session"].as_str().unwrap()));
    assert!(String::from_utf8(fallback.bytes).unwrap().contains("Rules &lt;1&gt;"));
    assert_eq!(register(json!({"type": "m.login.terms"})).status, 401);
    register(json!({"type": "m.login.terms", "session": first.json["session"]})).ok();
    Browser::new(&daemon)
        .open("sign-up")
        .submit(&[("name", "eve"), ("password", "x"), ("token", "two"), ("accepts", "on")])
        .shows(403, "not valid");
}

#[test]
fn the_account_page_changes_the_password_and_closes_the_account() {
    let daemon = start("");
    let (alice, mut browser, mut other) =
        (daemon.register("alice"), Browser::of(&daemon, "alice"), Browser::of(&daemon, "alice"));
    browser.open("account?action=password").submit(&[("password", "")]).shows(400, "A password has");
    browser.submit(&[("password", "new")]).shows(200, "password is changed");
    other.open("account").submit(&[("name", "alice"), ("password", "secret")]).shows(403, "is wrong");
    assert!(is_signed_in(&alice));
    browser.open("account?action=org.matrix.account_deactivate").submit(&[]).shows(400, "Tick the box");
    browser.submit(&[("sure", "on")]).shows(200, "account is closed");
    assert!(!is_signed_in(&alice));
    other.submit(&[("name", "alice"), ("password", "new")]).shows(403, "is wrong");
}

#[test]
fn a_form_that_was_held_back_through_a_change_of_password_is_refused() {
    let daemon = start("");
    let (alice, mut intruder) = (daemon.register("alice"), Browser::of(&daemon, "alice"));
    let body = format!("password=theirs&csrf={}", intruder.between(r#"name="csrf" value=""#, '"'));
    let cookies = Vec::from_iter(intruder.cookies.iter().map(|(name, value)| format!("{name}={value}"))).join("; ");
    let mut held = TcpStream::connect(daemon.url.trim_start_matches("http://")).unwrap();
    let head = format!(
        "Host: a\r\nConnection: close\r\nExpect: 100-continue\r\nCookie: {cookies}\r\nContent-Length: {}",
        body.len()
    );
    write!(held, "POST /_matrix/client/weft/account?action=password HTTP/1.1\r\n{head}\r\n\r\n").unwrap();
    held.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    alice.post("/account/password", json!({"new_password": "mine", "auth": alice.password("secret")})).ok();
    held.write_all(body.as_bytes()).unwrap();
    assert!(std::io::read_to_string(held).unwrap().contains("You have been signed out"));
    intruder.open("sign-in").submit(&[("name", "alice"), ("password", "mine")]).shows(200, "Your account");
}

#[test]
fn no_login_with_the_old_password_outlives_a_change_that_logs_out() {
    let daemon = start("passwords = { memory_kib = 16384, iterations = 2 }");
    let (alice, anyone) = (daemon.register("alice"), daemon.anonymous());
    let log_in = || {
        Some(anyone.post("/login", alice.password("secret")))
            .filter(|reply| reply.status == 200)
            .map(|reply| anyone.with_session(&reply.json))
    };
    let sessions = std::thread::scope(|scope| {
        let intruders = [(); 4].map(|()| scope.spawn(|| Vec::from_iter(std::iter::from_fn(log_in))));
        alice.post("/account/password", json!({"new_password": "mine", "auth": alice.password("secret")})).ok();
        intruders.map(|intruder| intruder.join().unwrap()).concat()
    });
    assert!(!sessions.is_empty() && !sessions.iter().any(is_signed_in));
}

#[test]
fn settings_that_do_not_fit_each_other_are_refused_with_their_line() {
    let provider = "[oidc.corp]\nname = 'Corp'\nissuer = 'https://id.test'\nclient_id = 'weft'";
    for (settings, words) in [
        (provider, "discovery.base_url"),
        ("passwords.enabled = false", "nobody could sign in"),
        ("registration.require_email = true", "[email]"),
        ("ldap = { url = 'ldap.test', base_dn = '' }", "ldaps://"),
    ] {
        let said = Daemon::prepare(settings).refusal("serve");
        assert!(said.contains(words) && said.contains("line "), "{said}");
    }
}
