//! Making an account. Where that takes an email address, the address comes first, and its link leads to the form.

use askama::Template;
use serde::Deserialize;
use weft_accounts::{
    letters::Purpose,
    user::{self, Stage, newcomer, proof::Proof},
};
use weft_store::config::Terms;

use super::{Page, Pages, Visit, frame::Frame, mail};
use crate::http::Class;

pub fn routes(pages: &mut Pages<'_>) {
    pages.add("sign-up", Class::Read, page).add("sign-up", Class::Write, submit);
}

#[derive(Template)]
#[template(path = "sign_up.html")]
struct SignUp<'a> {
    frame: &'a Frame,
    next: &'a str,
    form: &'a Form,
    address: Option<&'a str>,
    needs_token: bool,
    terms: &'a [Terms],
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Form {
    name: String,
    password: String,
    token: String,
    accepts: Option<String>,
}

fn show_with(visit: &Visit, address: Option<&str>, next: &str, form: &Form) -> Page {
    let needs_token = user::registration_needs(&visit.hs)?.contains(&Stage::RegistrationToken);
    visit.show(SignUp {
        frame: &visit.frame,
        next,
        form,
        address,
        needs_token,
        terms: &visit.hs.config.registration.terms,
    })
}

/// The form, for someone who may have proved an `address`.
pub fn show(visit: &Visit, address: Option<&str>, next: &str) -> Page {
    show_with(visit, address, next, &Form::default())
}

pub async fn make(mut visit: Visit, proof: Option<Proof>, next: &str) -> Page {
    let (form, address): (Form, _) = (visit.form().await?, proof.as_ref().map(|proof| proof.address.clone()));
    let traits = newcomer::Traits { proof, accepts_terms: form.accepts.is_some(), ..Default::default() };
    match newcomer::sign_up(&visit.hs, form.name.trim(), form.password.clone(), &form.token, traits).await {
        Ok(user) => visit.sign_in(user, true).await.and_then(|()| visit.go_to(next)),
        Err(error) => {
            visit.frame.complain(error);
            show_with(&visit, address.as_deref(), next, &form)
        }
    }
}

async fn page(mut visit: Visit) -> Page {
    let next = visit.next()?;
    match user::registration_needs(&visit.hs) {
        Ok(_) if visit.hs.config.registration.require_email => mail::show(&visit, Purpose::SignUp, ""),
        Ok(_) => show(&visit, None, &next),
        Err(error) => {
            visit.frame.complain(error);
            let onward = format!("{}{}", visit.frame.root, super::visit::with_query("sign-in", &[("next", &next)]));
            let text = "Ask the server's admin for an account, or sign in if you have one.";
            visit.show(super::frame::Message {
                frame: &visit.frame,
                title: "Make an account",
                text,
                onward: Some((onward, "Sign in")),
            })
        }
    }
}

async fn submit(visit: Visit) -> Page {
    if visit.hs.config.registration.require_email {
        return mail::send(visit, Purpose::SignUp).await;
    }
    let next = visit.next()?;
    make(visit, None, &next).await
}
