//! The way to a provider and back. What the browser went there for is kept in a cookie, with the attempt's secret.

use askama::Template;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use weft_accounts::user;
use weft_signin::oidc::{Attempt, Identity, NEWCOMERS, link_name};
use weft_store::{
    Error, Result,
    config::{Config, Provider, Terms},
    flow::hashed,
};

use super::{Page, Pages, Visit, frame::Frame, visit::with_query};
use crate::http::Class;

const ATTEMPT: &str = "weft_sso";
const NEWCOMER: &str = "weft_newcomer";
const STAGE: &str = "m.login.sso";

pub fn routes(pages: &mut Pages<'_>) {
    pages.add("sso", Class::Guess, begin).add("sso/{provider}", Class::Guess, come_back);
    pages.add("welcome", Class::Read, welcome).add("welcome", Class::Write, enrol).add("confirm", Class::Read, confirm);
}

#[derive(Serialize, Deserialize)]
enum Goal {
    /// With the page to go on with.
    SignIn(String),
    Link,
    /// With the session of interactive authentication.
    Confirm(String),
}

fn provider<'a>(config: &'a Config, id: &str) -> Result<&'a Provider> {
    config.oidc.get(id).ok_or_else(|| Error::not_found("This server no longer has that provider."))
}

async fn begin(mut visit: Visit) -> Page {
    #[derive(Deserialize)]
    struct Query {
        provider: String,
        link: Option<String>,
        session: Option<String>,
        #[serde(default)]
        csrf: String,
    }
    let (query, hs) = (visit.query::<Query>()?, visit.hs.clone());
    // These two are links and no forms, since a provider may send a browser on to any host.
    let goal = match (query.link, query.session) {
        (Some(_), _) => visit.require_own(&query.csrf).map(|()| Goal::Link)?,
        (_, Some(session)) => visit.require_own(&query.csrf).map(|()| Goal::Confirm(session))?,
        _ => Goal::SignIn(visit.next()?),
    };
    let (secret, is_stale) = (hs.rt.entropy.token(32), visit.browser.is_some() && visit.fresh().is_none());
    let attempt = Attempt { id: &query.provider, provider: provider(&hs.config, &query.provider)?, secret: &secret };
    let url = attempt.begin(&hs, is_stale || !matches!(goal, Goal::SignIn(_))).await?;
    let kept = serde_json::to_vec(&(&secret, goal)).map_err(Error::invariant)?;
    visit.set_cookie(ATTEMPT, Some(&URL_SAFE_NO_PAD.encode(kept)));
    visit.leave_for(&url)
}

#[derive(Template)]
#[template(path = "confirmed.html")]
struct Confirmed<'a> {
    frame: &'a Frame,
}

fn remembered(provider: &Provider) -> Error {
    Error::forbidden(format!("{} did not ask you to sign in again. Sign out there, and try once more.", provider.name))
}

async fn come_back(mut visit: Visit) -> Page {
    #[derive(Deserialize)]
    struct Query {
        #[serde(default)]
        state: String,
        code: Option<String>,
        iss: Option<String>,
    }
    let (query, hs, id) = (visit.query::<Query>()?, visit.hs.clone(), visit.call.args[0].clone());
    let foreign = || Error::forbidden("This sign-in was begun in another browser or tab, or cookies are blocked.");
    let kept = visit.cookie(ATTEMPT).and_then(|kept| serde_json::from_slice(&URL_SAFE_NO_PAD.decode(kept).ok()?).ok());
    let (secret, goal): (String, Goal) = kept.ok_or_else(foreign)?;
    let attempt = Attempt { id: &id, provider: provider(&hs.config, &id)?, secret: &secret };
    if hashed(&query.state) != hashed(&attempt.state()) {
        return Err(foreign());
    }
    let code = query.code.ok_or_else(|| Error::forbidden(format!("{} did not sign you in.", attempt.provider.name)))?;
    let identity = attempt.finish(&hs, code, query.iss).await?;
    visit.set_cookie(ATTEMPT, None);
    let unlinked = || {
        Error::forbidden(format!(
            "No account here is linked to yours at {}. Ask the server's admin.",
            attempt.provider.name
        ))
    };
    let is_fresh = identity.is_fresh;
    match (goal, identity.account(&hs)?) {
        (Goal::Confirm(_), _) if !is_fresh => Err(remembered(attempt.provider)),
        (Goal::SignIn(_), _) if !is_fresh && visit.browser.is_some() && visit.fresh().is_none() => {
            Err(remembered(attempt.provider))
        }
        (Goal::Link, _) => {
            let browser = visit
                .fresh()
                .ok_or_else(|| Error::forbidden("That took too long. Sign in again, and then connect."))?;
            identity.link(&hs, browser).await?;
            visit.go_to("account?done=connected")
        }
        (Goal::Confirm(session), user) => {
            user::answer_sso(&hs, &session, &user.ok_or_else(unlinked)?)?;
            visit.show(Confirmed { frame: &visit.frame })
        }
        (Goal::SignIn(next), Some(user)) => visit.sign_in(user, is_fresh).await.and_then(|()| visit.go_to(&next)),
        (Goal::SignIn(_), None) if !attempt.provider.create_accounts => Err(unlinked()),
        (Goal::SignIn(next), None) => {
            let name = identity.user_name.clone();
            if hs.config.registration.terms.is_empty() && !name.is_empty() && user::available(&hs, &name).is_ok() {
                visit.sign_in(identity.enrol(&hs, &name).await?, true).await?;
                return visit.go_to(&next);
            }
            visit.set_cookie(NEWCOMER, Some(&NEWCOMERS.begin(&hs, identity).await?));
            visit.go_to(&with_query("welcome", &[("next", &next)]))
        }
    }
}

#[derive(Template)]
#[template(path = "welcome.html")]
struct Welcome<'a> {
    frame: &'a Frame,
    name: &'a str,
    /// The provider's name for them is free, so it is theirs.
    is_given: bool,
    terms: &'a [Terms],
}

/// Also gives whether the name that the provider has for them is free.
fn newcomer(visit: &Visit) -> Result<(Identity, bool)> {
    let identity = NEWCOMERS.find(&visit.hs, &visit.cookie(NEWCOMER).unwrap_or_default())?;
    let identity = identity.ok_or_else(|| Error::forbidden("That took too long. Sign in again."))?;
    let is_free = !identity.user_name.is_empty() && user::available(&visit.hs, &identity.user_name).is_ok();
    Ok((identity, is_free))
}

async fn welcome(visit: Visit) -> Page {
    let (identity, is_given) = newcomer(&visit)?;
    let name = if is_given { &identity.user_name } else { "" };
    visit.show(Welcome { frame: &visit.frame, name, is_given, terms: &visit.hs.config.registration.terms })
}

async fn enrol(mut visit: Visit) -> Page {
    #[derive(Deserialize)]
    struct Form {
        #[serde(default)]
        name: String,
        accepts: Option<String>,
    }
    let (Form { name, accepts }, (identity, is_given), hs) = (visit.form().await?, newcomer(&visit)?, visit.hs.clone());
    let (name, terms) = (if is_given { identity.user_name.clone() } else { name }, &hs.config.registration.terms);
    let made = match accepts.is_some() || terms.is_empty() {
        true => identity.enrol(&hs, name.trim()).await,
        false => Err(Error::forbidden("To make an account, accept the terms.")),
    };
    match made {
        Ok(user) => {
            visit.set_cookie(NEWCOMER, None);
            visit.sign_in(user, true).await.and_then(|()| visit.go_to(&visit.next()?))
        }
        Err(error) => {
            visit.frame.complain(error);
            visit.show(Welcome { frame: &visit.frame, name: &name, is_given, terms })
        }
    }
}

#[derive(Template)]
#[template(path = "confirm.html")]
struct Confirm<'a> {
    frame: &'a Frame,
    session: &'a str,
    action: &'a str,
    asker: String,
    providers: Vec<(&'a String, &'a Provider)>,
}

/// The fallback page of `m.login.sso`.
async fn confirm(visit: Visit) -> Page {
    #[derive(Deserialize)]
    struct Query {
        session: String,
    }
    let Query { session } = visit.query()?;
    let (known, _) = user::auth_session(&visit.hs, &session, STAGE)?;
    let (user, device) = known.asker.ok_or_else(|| Error::invariant("a confirmation is for nobody"))?;
    let (links, all) = (user::identities::links(&visit.hs.reader(), &user)?, &visit.hs.config.oidc);
    let own = Vec::from_iter(all.iter().filter(|(id, _)| links.iter().any(|(name, _)| *name == link_name(id))));
    let providers = if own.is_empty() { all.iter().collect() } else { own };
    let asker = format!("the device {device} of {user}");
    visit.show(Confirm { frame: &visit.frame, session: &session, action: known.action, asker, providers })
}
