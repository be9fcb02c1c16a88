//! Proving addresses, resetting passwords, and digests.

use serde_json::{Value, json};

use super::{browser::Browser, is_signed_in, mailbox::Mailbox, start};
use crate::support::{Daemon, User, eventually, request};

const ALICE: &str = "alice@mail.test";

/// Asks for a link as an app does, and gives the credentials of its session.
fn ask(daemon: &Daemon, purpose: &str, address: &str, attempt: u32) -> Value {
    let body = json!({"client_secret": "s3cret", "email": address, "send_attempt": attempt});
    json!({"client_secret": "s3cret", "sid": daemon.anonymous().post(&format!("/{purpose}/email/requestToken"), body).ok()["sid"]})
}

fn with_address(daemon: &Daemon) -> User {
    let (alice, admin) = (daemon.register("alice"), daemon.register_admin("root"));
    admin
        .put(
            &format!("/_synapse/admin/v2/users/{}", alice.id),
            json!({"threepids": [{"medium": "email", "address": "Alice@Mail.test"}]}),
        )
        .ok();
    alice
}

#[test]
fn an_app_signs_up_with_an_address_logs_in_with_it_adds_another_and_resets_the_password() {
    let mailbox = Mailbox::closed().open();
    let daemon = start(&format!(
        "{}\nregistration.require_email = true\nregistration.email_domains = ['mail.test']",
        mailbox.settings()
    ));
    let (anyone, mut browser) = (daemon.anonymous(), Browser::new(&daemon));
    let outsider = json!({"client_secret": "s", "email": "a@other.test", "send_attempt": 1});
    anyone.post("/register/email/requestToken", outsider).refused(403, "M_THREEPID_DENIED");
    let by_mail = |credentials: &Value| json!({"type": "m.login.email.identity", "threepid_creds": credentials});
    let register =
        |name: &str, auth| anyone.post("/register", json!({"username": name, "password": "secret", "auth": auth}));
    register("alice", json!({"type": "m.login.dummy"})).refused(401, "M_FORBIDDEN");
    let first = ask(&daemon, "register", " Alice@mail.test", 1);
    assert_eq!(ask(&daemon, "register", ALICE, 1), first);
    browser.open(&mailbox.link(ALICE)).shows(200, "make an account with");
    register("alice", by_mail(&first)).refused(401, "M_UNAUTHORIZED");
    browser.submit(&[]).shows(200, "is confirmed");
    let alice = anyone.with_session(&register("alice", by_mail(&first)).ok());
    register("twin", by_mail(&first)).refused(400, "M_THREEPID_IN_USE");
    let log_in = |password| {
        anyone.post("/login", json!({"type": "m.login.password", "password": password, "identifier": {"type": "m.id.thirdparty", "medium": "email", "address": "ALICE@mail.test"}}))
    };
    assert_eq!(log_in("secret").ok()["user_id"], alice.id);

    let mut second = ask(&daemon, "account/3pid", "work@else.test", 1);
    second["auth"] = alice.password("secret");
    alice.post("/account/3pid/add", second.clone()).refused(400, "M_THREEPID_AUTH_FAILED");
    browser.open(&mailbox.link("work@else.test")).submit(&[]);
    alice.post("/account/3pid/add", second.clone()).ok();
    assert_eq!(alice.get("/account/3pid").ok()["threepids"][1]["address"], "work@else.test");

    alice.post("/account/3pid/delete", json!({"medium": "email", "address": "work@else.test"})).ok();
    alice.post("/account/3pid/add", second).refused(403, "M_FORBIDDEN");

    let reset =
        |credentials| anyone.post("/account/password", json!({"new_password": "new", "auth": by_mail(credentials)}));
    reset(&first).refused(401, "M_UNAUTHORIZED");
    let third = ask(&daemon, "account/password", ALICE, 1);
    browser.open(&mailbox.link(ALICE)).submit(&[]);
    reset(&third).ok();
    reset(&third).refused(403, "M_FORBIDDEN");
    assert!(!is_signed_in(&alice) && log_in("new").status == 200 && mailbox.mails.lock().unwrap().is_empty());
}

#[test]
fn only_the_mail_says_whether_an_address_has_an_account_and_a_reset_link_works_once() {
    let mailbox = Mailbox::closed().open();
    let daemon = start(&mailbox.settings());
    let (alice, mut browser) = (with_address(&daemon), Browser::new(&daemon));
    let mut forgot = |address| {
        browser.open("forgot").submit(&[("address", address)]).shows(200, "on its way").text.replace(address, "")
    };
    assert_eq!(forgot(ALICE), forgot("nobody@mail.test"));
    assert!(mailbox.read("nobody@mail.test").contains("No account there has this address"));
    let link = mailbox.link(ALICE);
    ask(&daemon, "register", ALICE, 1);
    assert!(mailbox.read(ALICE).contains("already"));
    browser.open(&link).submit(&[("password", "new"), ("log_out", "on")]).shows(200, "password is changed");
    browser
        .submit(&[("name", ALICE), ("password", "new")])
        .shows(200, &alice.id)
        .open(&link)
        .shows(403, "has been used");
    assert!(!is_signed_in(&alice));
    browser.open("forgot").submit(&[("address", "a@b.test\r\nBcc: c@d.test")]).shows(400, "not an email address");
}

#[test]
fn the_pages_sign_up_by_mail_and_add_an_address_only_to_the_account_that_asked() {
    let mailbox = Mailbox::closed().open();
    let daemon = start(&format!("{}\nregistration.require_email = true", mailbox.settings()));
    let (mut browser, _) = (Browser::new(&daemon), daemon.register_admin("root"));
    browser
        .open("sign-up")
        .submit(&[("address", ALICE), ("name", "alice"), ("password", "secret")])
        .shows(200, "Check your mail");
    browser
        .open(&mailbox.link(ALICE))
        .submit(&[("name", "root"), ("password", "secret")])
        .shows(400, "is taken. Choose another.");
    browser.submit(&[("name", "alice"), ("password", "secret")]).shows(200, ALICE);
    browser.open("account?action=addresses").submit(&[("address", "work@mail.test")]).shows(200, "Check your mail");
    let link = mailbox.link("work@mail.test");
    Browser::new(&daemon)
        .open(&link)
        .submit(&[("name", "root"), ("password", "secret")])
        .shows(403, "Another account asked");
    browser.open(&link).submit(&[]).shows(200, "work@mail.test");
    browser
        .open("account?action=addresses")
        .submit(&[("address", ALICE), ("remove", "email")])
        .shows(200, "is removed");
    assert!(!browser.text.contains(ALICE));
}

#[test]
fn mail_waits_through_an_outage_and_a_crash_is_limited_and_one_refusal_holds_up_no_other() {
    let mailbox = Mailbox::closed();
    let mut daemon = start(&format!(
        "{}\nrate_limits = {{ enabled = true, emails = {{ per_hour = 1, burst = 2 }} }}",
        mailbox.settings()
    ));
    let (_, mut browser) = (with_address(&daemon), Browser::new(&daemon));
    browser.open("forgot").submit(&[("address", "refused@mail.test")]);
    eventually("the outage is logged", || daemon.log(), |log| log.contains("can't use the mail server"));
    browser.open("forgot").submit(&[("address", ALICE)]).shows(200, "Your mail is kept");
    // What apps ask for keeps no link of the page's from its owner.
    ask(&daemon, "account/3pid", "alice+1@mail.test", 1);
    ask(&daemon, "account/3pid", "alice+2@mail.test", 1);
    let by_app = json!({"client_secret": "s", "email": ALICE, "send_attempt": 1});
    daemon.anonymous().post("/account/password/email/requestToken", by_app).refused(429, "M_LIMIT_EXCEEDED");
    browser.open("forgot").submit(&[("address", ALICE)]).shows(200, "on its way");
    browser.open("forgot").submit(&[("address", ALICE)]).shows(429, "Try again in 60 minutes");
    daemon.restart();
    browser.open(&mailbox.open().link(ALICE)).shows(200, "Set a new password");
}

#[test]
fn the_limit_on_wrong_passwords_does_not_tell_whose_an_address_is() {
    let daemon = start("rate_limits = { enabled = true, wrong_passwords = { per_hour = 1, burst = 2 } }");
    with_address(&daemon);
    let guess = |name: &str| {
        daemon.anonymous().post("/login", json!({"type": "m.login.password", "user": name, "password": "no"})).status
    };
    assert_eq!(["alice", "alice", "@nobody@mail.test", "@nobody@mail.test"].map(guess), [403, 429, 403, 429]);
    assert_eq!([ALICE, ALICE, "nobody@mail.test", "nobody@mail.test"].map(guess), [403, 429, 403, 429]);
}

#[test]
fn a_digest_names_the_rooms_that_stay_unread_and_its_link_stops_it() {
    let mailbox = Mailbox::closed().open();
    let daemon = start(&mailbox.settings());
    let (alice, bob) = (with_address(&daemon), daemon.register("bob"));
    let [read, unread] =
        ["Read", "Lunch\r\nBcc: x"].map(|name| bob.create_room(json!({"name": name, "preset": "public_chat"})));
    [&read, &unread].iter().for_each(|room| alice.join(room, &bob));
    bob.say(&unread, "from before");
    let pusher = |address| json!({"kind": "email", "app_id": "m.email", "pushkey": address, "app_display_name": "Mail", "device_display_name": "Mail", "lang": "en", "data": {}});
    bob.post("/pushers/set", pusher(ALICE)).refused(400, "M_THREEPID_NOT_FOUND");
    let seen = bob.say(&read, "seen");
    alice.post(&format!("/rooms/{read}/receipt/m.read/{seen}"), json!({})).ok();
    alice.post("/pushers/set", pusher(ALICE)).ok();
    bob.say(&unread, "a private word");
    let mail = mailbox.read(ALICE);
    assert!(
        mail.contains("\n- 1 message in \"Lunch  Bcc: x\"\n") && !mail.contains("Read\"") && !mail.contains("private"),
        "{mail}"
    );
    assert!(mail.contains("List-Unsubscribe-Post: List-Unsubscribe=One-Click"), "{mail}");
    bob.create_room(json!({"invite": [alice.id]}));
    let next = mailbox.read(ALICE);
    assert!(next.contains("An invite to") && !next.contains("Lunch"), "{next}");
    let link = mail.lines().find(|line| line.starts_with("http")).unwrap();
    Browser::new(&daemon).open(link).shows(200, "Stop the mails");
    assert_eq!(alice.get("/pushers").ok()["pushers"][0]["pushkey"], ALICE);
    assert_eq!(request("POST", link, &[], b"List-Unsubscribe=One-Click").unwrap().status, 200);
    assert_eq!(alice.get("/pushers").ok()["pushers"], json!([]));
}
