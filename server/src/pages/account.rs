//! The account page, and what can be changed from it. A change takes a sign-in of only minutes ago.

use std::time::{Duration, UNIX_EPOCH};

use askama::Template;
use ruma::{OwnedDeviceId, UserId};
use serde::Deserialize;
use weft_accounts::{
    letters::Purpose,
    user::{self, Browser, dehydrated, directory, identities, newcomer},
};
use weft_services::identity;
use weft_signin::oidc::{link_name, unlink};
use weft_store::{Error, Result, config::Provider};

use super::{
    Page, Pages, Visit,
    frame::Frame,
    mail::{self, NewPassword, PasswordForm},
};
use crate::http::Class;

const NOTICES: [(&str, &str); 6] = [
    ("disconnected", "That provider no longer signs anyone in to this account."),
    ("address_added", "The address is added."),
    ("address_removed", "The address is removed."),
    ("connected", "You can now sign in through that provider."),
    ("password", "Your password is changed."),
    ("signed_out", "That session is signed out."),
];

pub fn routes(pages: &mut Pages<'_>) {
    pages.add("account", Class::Read, page).add("account", Class::WriteChargedLater, change);
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Overview,
    Session,
    Password,
    Addresses,
    Providers,
    KeyReset,
    Closing,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Query {
    action: String,
    device_id: String,
    done: String,
}

impl Query {
    /// Beside the spec's actions, these are the names that apps had for them before.
    fn part(&self) -> Part {
        match self.action.trim_start_matches("org.matrix.") {
            "device_view" | "device_delete" | "session_view" | "session_end" if !self.device_id.is_empty() => {
                Part::Session
            }
            "password" => Part::Password,
            "addresses" => Part::Addresses,
            "providers" => Part::Providers,
            "cross_signing_reset" => Part::KeyReset,
            "account_deactivate" => Part::Closing,
            _ => Part::Overview,
        }
    }
}

struct Session {
    id: OwnedDeviceId,
    name: String,
    seen: String,
}

#[derive(Template)]
#[template(path = "account.html")]
struct Account<'a> {
    frame: &'a Frame,
    user: &'a UserId,
    part: Part,
    sessions: Vec<Session>,
    addresses: Vec<identities::Address>,
    /// The providers that it is not linked to, by ID.
    providers: Vec<(&'a String, &'a Provider)>,
    /// Each link's provider: its name in links, and what it is called.
    links: Vec<(&'a str, &'a str)>,
    terms: Vec<(String, String)>,
    keeps_password: bool,
    sends_mail: bool,
}

fn sessions(visit: &Visit, user: &UserId) -> Result<Vec<Session>> {
    let mut devices = user::list_devices(&visit.hs.reader(), user)?;
    let asleep = dehydrated::id_of(&visit.hs.reader(), user)?;
    devices.retain(|(id, _)| Some(id) != asleep.as_ref());
    devices.sort_by_key(|(_, device)| std::cmp::Reverse(device.seen.as_ref().map(|seen| seen.at_ms)));
    let seen = |seen: user::Seen| {
        let at = httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_millis(seen.at_ms.min(1 << 47)));
        format!("Last used {} UTC{}", &at[5..22], seen.ip.map(|ip| format!(", from {ip}")).unwrap_or_default())
    };
    let session = |(id, device): (OwnedDeviceId, user::Device)| Session {
        name: device.name.filter(|name| !name.trim().is_empty()).unwrap_or_else(|| "Unnamed session".to_owned()),
        seen: device.seen.map_or_else(|| "Not used yet".to_owned(), seen),
        id,
    };
    Ok(devices.into_iter().map(session).collect())
}

fn show(visit: &Visit, user: &UserId, query: &Query) -> Page {
    let (hs, part, mut sessions) = (&visit.hs, query.part(), sessions(visit, user)?);
    let (links, keeps_password) = (identities::links(&hs.reader(), user)?, user::keeps_password(hs, user)?);
    sessions.retain(|session| part != Part::Session || session.id == query.device_id);
    if part == Part::Session && sessions.is_empty() {
        return Err(Error::not_found(format!(
            "{user} has no such session. It is signed out, or is another account's."
        )));
    }
    if part == Part::Password && keeps_password {
        return visit.show(PasswordForm { frame: &visit.frame, user });
    }
    let names = || links.iter().map(|(name, _)| name.as_str()).filter(|name| *name != directory::PROVIDER);
    let called = |name: &str| {
        hs.config.oidc.iter().find(|(id, _)| link_name(id) == name).map(|(_, provider)| provider.name.as_str())
    };
    visit.show(Account {
        frame: &visit.frame,
        user,
        part,
        sessions,
        addresses: identities::addresses(&hs.reader(), user)?,
        providers: hs.config.oidc.iter().filter(|(id, _)| names().all(|name| name != link_name(id))).collect(),
        links: names().map(|name| (name, called(name).unwrap_or(name))).collect(),
        terms: newcomer::accepted_terms(&hs.reader(), user)?,
        keeps_password,
        sends_mail: hs.config.email.is_some(),
    })
}

async fn page(mut visit: Visit) -> Page {
    let query: Query = visit.query()?;
    let browser = if query.part() == Part::Overview { visit.browser.clone() } else { visit.fresh() };
    let Some(browser) = browser else { return visit.sign_in_first() };
    visit.frame.notice = NOTICES.into_iter().find(|(key, _)| *key == query.done).map(|(_, notice)| notice);
    show(&visit, &browser.user, &query)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Form {
    address: String,
    /// The medium of an address that is to be removed, or the name of a provider.
    remove: Option<String>,
    erase: Option<String>,
    sure: Option<String>,
}

async fn carry_out(visit: &mut Visit, browser: &Browser, query: &Query) -> Page {
    let (hs, user) = (visit.hs.clone(), &browser.user);
    if query.part() == Part::Password && user::keeps_password(&hs, user)? {
        let NewPassword { password, log_out } = visit.form().await?;
        browser.set_password(&hs, password, log_out.is_some()).await?;
        return visit.go_to("account?done=password");
    }
    let form: Form = visit.form().await?;
    match (query.part(), form.remove) {
        (Part::Session, _) => {
            browser.remove_device(&hs, query.device_id.as_str().into()).await?;
            visit.go_to("account?done=signed_out")
        }
        (Part::Addresses, Some(medium)) => {
            let name = (medium, form.address);
            identity::unbind(&hs, user, &name, None).await?;
            hs.user(user, move |txn, user| identities::remove_address(txn, user, &name)).await?;
            visit.go_to("account?done=address_removed")
        }
        (Part::Addresses, None) => mail::ask(visit, &form.address, Purpose::Add).await,
        (Part::Providers, Some(name)) => {
            unlink(&hs, browser.clone(), name).await?;
            visit.go_to("account?done=disconnected")
        }
        (Part::KeyReset, _) => {
            user::allow_reset(&hs, user).await?;
            visit.say("The reset is approved", "Go back to your app, and finish there within ten minutes.")
        }
        (Part::Closing, _) if form.sure.is_none() => {
            Err(Error::invalid_param("Tick the box to say that you are sure."))
        }
        (Part::Closing, _) => {
            user::deactivate(&hs, user, form.erase.is_some()).await?;
            visit.sign_out().await?;
            visit.say("Your account is closed", "All of its sessions are signed out. You can close this page.")
        }
        _ => visit.go_to("account"),
    }
}

async fn change(mut visit: Visit) -> Page {
    let (Some(browser), query) = (visit.fresh(), visit.query()?) else { return visit.sign_in_first() };
    carry_out(&mut visit, &browser, &query).await.or_else(|error| {
        visit.frame.complain(error);
        show(&visit, &browser.user, &query)
    })
}
