//! Asking for a link by mail, and the pages that links lead to. Opening one changes nothing, since scanners open them too.

use askama::Template;
use serde::Deserialize;
use weft_accounts::{
    digest_records::{self, UNSUBSCRIBE},
    letters::{Asker, Purpose},
    mail::Mail,
    user::proof,
};
use weft_store::{Error, Result};

use super::{Page, Pages, Visit, frame::Frame, sign_up, visit::with_query};
use crate::http::Class;

pub fn routes(pages: &mut Pages<'_>) {
    pages.add("forgot", Class::Read, forgot).add("forgot", Class::Write, |visit| send(visit, Purpose::Reset));
    pages.add("verify", Class::Read, opened).add("verify", Class::Write, confirmed);
    pages.add("unsubscribe", Class::Read, offer_to_stop).add("unsubscribe", Class::WriteChargedLater, stop);
}

#[derive(Template)]
#[template(path = "address.html")]
struct AddressForm<'a> {
    frame: &'a Frame,
    next: String,
    is_reset: bool,
    address: &'a str,
}

/// One question, and one button.
#[derive(Template)]
#[template(path = "question.html")]
struct Question<'a> {
    frame: &'a Frame,
    title: &'a str,
    text: String,
    button: &'a str,
}

#[derive(Template)]
#[template(path = "password.html")]
pub struct PasswordForm<'a> {
    pub frame: &'a Frame,
    pub user: &'a ruma::UserId,
}

#[derive(Deserialize)]
pub struct NewPassword {
    pub password: String,
    pub log_out: Option<String>,
}

pub fn show(visit: &Visit, purpose: Purpose, address: &str) -> Page {
    visit.show(AddressForm { frame: &visit.frame, next: visit.next()?, is_reset: purpose == Purpose::Reset, address })
}

async fn forgot(visit: Visit) -> Page {
    if visit.hs.config.email.is_none() || !visit.hs.config.passwords.enabled {
        return visit.say(
            "Forgotten password",
            "This server can't reset a password by email. Ask its admin to set a new one for you.",
        );
    }
    show(&visit, Purpose::Reset, "")
}

/// Has a link sent, and says so.
pub async fn ask(visit: &mut Visit, address: &str, purpose: Purpose) -> Page {
    let asker = Asker::Page { user: visit.frame.user.clone(), next: visit.next()? };
    proof::ask(&visit.hs, address, purpose, asker, visit.call.admission.address).await?;
    let late = "This server can't reach its mail server just now. Your mail is kept, and is sent as soon as it can be.";
    visit.frame.problem = Mail::is_down(&visit.hs).then(|| late.to_owned());
    let text = format!(
        "A mail is on its way to {}. It says how to go on. If none comes, look in your spam folder.",
        address.trim()
    );
    visit.say("Check your mail", &text)
}

pub async fn send(mut visit: Visit, purpose: Purpose) -> Page {
    #[derive(Deserialize)]
    struct Form {
        address: String,
    }
    let Form { address } = visit.form().await?;
    ask(&mut visit, &address, purpose).await.or_else(|error| {
        visit.frame.complain(error);
        show(&visit, purpose, &address)
    })
}

fn token(visit: &Visit) -> Result<String> {
    #[derive(Deserialize)]
    struct Query {
        #[serde(default)]
        token: String,
    }
    Ok(visit.query::<Query>()?.token)
}

fn asked_by(visit: &Visit, user: &Option<ruma::OwnedUserId>) -> Result<()> {
    match visit.frame.user == *user {
        true => Ok(()),
        false => Err(Error::forbidden(
            "Another account asked for this link. If that is yours, sign in to it, and open the link again.",
        )),
    }
}

async fn opened(visit: Visit) -> Page {
    let ((proof, asker), frame) = (proof::opened(&visit.hs, &token(&visit)?)?, &visit.frame);
    let (address, title) = (&proof.address, "Confirm your address");
    match (asker, proof.purpose, &proof.reset) {
        (Asker::App(_, from), purpose, _) => {
            let wish = match purpose {
                Purpose::SignUp => "make an account with",
                Purpose::Reset => "choose a new password for, and so get into, the account that has",
                Purpose::Add => "add to an account",
            };
            let text = format!(
                "An app at the network address {from} asks to {wish} the address {address}. Confirm only if an app of your own is waiting for this now. If you asked on a web page, this link is someone else's."
            );
            visit.show(Question { frame, title, text, button: "Confirm" })
        }
        (_, _, Some((user, _))) => visit.show(PasswordForm { frame, user }),
        (Asker::Page { next, .. }, Purpose::SignUp, _) => sign_up::show(&visit, Some(address), &next),
        _ if visit.browser.is_none() => visit.sign_in_first(),
        (Asker::Page { user, .. }, ..) => {
            asked_by(&visit, &user)?;
            visit.show(Question {
                frame,
                title,
                text: format!("Add {address} to your account?"),
                button: "Add the address",
            })
        }
    }
}

async fn confirmed(mut visit: Visit) -> Page {
    let (proof, asker) = proof::opened(&visit.hs, &token(&visit)?)?;
    match (asker, proof.purpose) {
        (Asker::App(session, _), _) => {
            visit.form::<serde::de::IgnoredAny>().await?;
            proof::pass_to_app(&visit.hs, session, proof).await?;
            visit.say("Your address is confirmed", "Go back to your app to finish.")
        }
        (Asker::Page { next, .. }, Purpose::SignUp) => sign_up::make(visit, Some(proof), &next).await,
        (Asker::Page { next, .. }, Purpose::Reset) => {
            let NewPassword { password, log_out } = visit.form().await?;
            proof.reset_password(&visit.hs, password, log_out.is_some()).await?;
            visit.go_to(&with_query("sign-in", &[("next", &next), ("done", "reset")]))
        }
        (Asker::Page { user, .. }, Purpose::Add) => {
            visit.form::<serde::de::IgnoredAny>().await?;
            asked_by(&visit, &user)?;
            let Some(user) = user else { return visit.sign_in_first() };
            proof.add_address(&visit.hs, &user, visit.browser.clone()).await?;
            visit.go_to("account?done=address_added")
        }
    }
}

fn subscription(visit: &Visit) -> Result<(ruma::OwnedUserId, String)> {
    let old = || {
        Error::not_found(
            "This link is too old. Use the one in a newer mail, or switch the mails off in your app's notification settings.",
        )
    };
    UNSUBSCRIBE.find(&visit.hs, &token(visit)?)?.ok_or_else(old)
}

async fn offer_to_stop(visit: Visit) -> Page {
    let text = format!("Stop the mails to {} about unread messages?", subscription(&visit)?.1);
    visit.show(Question { frame: &visit.frame, title: "Unsubscribe", text, button: "Stop the mails" })
}

/// Mail programs send this without our page, as RFC 8058 has it. The link's own secret stands in for the form's.
async fn stop(visit: Visit) -> Page {
    let (user, address) = subscription(&visit)?;
    visit.call.admission.charge(&weft_store::limits::Party::User(user.clone()))?;
    visit.call.admission.begin().await?;
    let turn = visit.hs.user(&user, move |txn, user| {
        digest_records::unsubscribe(txn, user, &address);
        Ok(())
    });
    turn.await?;
    visit.say("You are unsubscribed", "You can switch the mails on again in your app's notification settings.")
}
