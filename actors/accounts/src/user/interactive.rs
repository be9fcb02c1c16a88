//! User-interactive authentication.
//!
//! A session is tied to one user and one request, and can be used once. A request that carries the answer itself needs
//! no session. That of a [sign-up](super::sign_up) also remembers what was asked for.

use std::{sync::Arc, time::Duration};

use ruma::{
    OwnedDeviceId, OwnedUserId, UserId,
    api::{client::uiaa::AuthType, error::ErrorCode},
};
use serde_json::{Value, json};
use weft_room::Viewer;
use weft_store::{Error, Result, StoreLayer};

use super::{
    account::account,
    auth::Auth,
    credentials::{check_password, identified_user},
    delegation::Delegation,
    directory,
    guesses::Source,
    identities::links,
    proof::Proof,
    registration_token::is_valid_token,
    session::token_hash,
    sign_up::Progress,
};
use crate::{AccountLayer, letters::Purpose, records::TokenHash};

const SESSION_LIFETIME: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Dummy,
    RegistrationToken,
    Terms,
    Email(Purpose),
    Password,
    Sso,
}

impl Stage {
    fn auth_type(self) -> AuthType {
        match self {
            Self::Dummy => AuthType::Dummy,
            Self::RegistrationToken => AuthType::RegistrationToken,
            Self::Terms => AuthType::Terms,
            Self::Email(_) => AuthType::EmailIdentity,
            Self::Password => AuthType::Password,
            Self::Sso => AuthType::Sso,
        }
    }
}

fn names(stages: &[Stage]) -> Vec<AuthType> {
    stages.iter().map(|stage| stage.auth_type()).collect()
}

/// What has been answered. It keeps a registration token, which is spent later, but never a password.
#[derive(Clone, Default)]
pub(super) struct Done {
    pub stages: Vec<Stage>,
    pub token: Option<String>,
    pub proof: Option<Proof>,
}

#[derive(Clone)]
pub struct AuthSession {
    flows: Vec<Vec<Stage>>,
    /// The user, and the device that asks.
    pub asker: Option<(OwnedUserId, OwnedDeviceId)>,
    /// Completes the sentence "You are about to …".
    pub action: &'static str,
    details: TokenHash,
    /// The details are in the request's path, so the client knew them when it opened the session.
    pinned: bool,
    pub(super) done: Done,
    pub(super) sign_up: Option<Box<Progress>>,
}

fn terms(hs: &StoreLayer) -> Value {
    let documents = hs.config.registration.terms.iter().enumerate();
    let policies = documents.map(|(index, it)| {
        (format!("terms_{index}"), json!({"version": it.version, "en": {"name": it.name, "url": it.url}}))
    });
    json!({"m.login.terms": {"policies": Value::from_iter(policies)}})
}

impl AuthSession {
    pub(super) fn new(flows: Vec<Vec<Stage>>, action: &'static str, details: &Value) -> Self {
        let details = token_hash(&details.to_string());
        Self { flows, asker: None, action, details, pinned: false, done: Done::default(), sign_up: None }
    }

    /// A session in which `viewer` shows again who they are, in any way that their account has.
    fn confirming(hs: &StoreLayer, viewer: &Viewer, action: &'static str, details: &Value) -> Result<Self> {
        let (reader, config) = (hs.reader(), &hs.config);
        if Delegation::of(&reader, &viewer.user, &viewer.device)?.is_some() {
            let page = config.page("account").unwrap_or_default();
            return Err(Error::forbidden(format!(
                "An app that signed in through OAuth 2.0 can't {action}. Go to {page}"
            )));
        }
        let (listed, linked): (Vec<_>, Vec<_>) =
            links(&reader, &viewer.user)?.into_iter().partition(|(provider, _)| provider == directory::PROVIDER);
        let has_own = config.passwords.enabled && account(&reader, &viewer.user)?.is_some_and(|it| it.has_password());
        let has_sso = !linked.is_empty() && !config.oidc.is_empty();
        let ways = [(has_own || !listed.is_empty() || !has_sso, Stage::Password), (has_sso, Stage::Sso)];
        let flows = ways.into_iter().filter(|(has, _)| *has).map(|(_, stage)| vec![stage]).collect();
        Ok(Self { asker: Some((viewer.user.clone(), viewer.device.clone())), ..Self::new(flows, action, details) })
    }

    pub(super) fn is_complete(&self) -> bool {
        self.flows.iter().any(|flow| flow.iter().all(|stage| self.done.stages.contains(stage)))
    }

    pub fn stage(&self, name: &str) -> Option<Stage> {
        self.flows.iter().flatten().copied().find(|stage| stage.auth_type().as_str() == name)
    }

    /// The 401 that asks for what is left. With no `complaint`, it is not an error.
    pub(super) fn challenge(&self, hs: &AccountLayer, id: Option<&str>, complaint: Option<(ErrorCode, &str)>) -> Error {
        let flows = Value::from_iter(self.flows.iter().map(|flow| json!({"stages": names(flow)})));
        let params = if self.flows.concat().contains(&Stage::Terms) { terms(hs) } else { json!({}) };
        let holder = self.asker.as_ref().map(|(user, _)| user.clone());
        let id =
            id.map_or_else(|| hs.secrets.sessions.issue(hs, holder, SESSION_LIFETIME, self.clone()), str::to_owned);
        let is_first = complaint.is_none() && self.done.stages.is_empty();
        let (code, message) = complaint.unwrap_or(("".into(), ""));
        let challenge =
            Error::unauthorized(code, message).with("flows", flows).with("params", params).with("session", id);
        if is_first { challenge } else { challenge.with("completed", json!(names(&self.done.stages))) }
    }

    /// The session that `auth` names, and its ID, if it is open.
    pub(super) fn named_by<'a>(hs: &AccountLayer, auth: &'a Auth) -> Option<(&'a str, Self)> {
        let id = auth.session.as_deref()?;
        Some((id, hs.secrets.sessions.get(&*hs.rt.clock, id)?))
    }

    /// Checks an answer that is text, and notes it in this copy of the session.
    async fn take(&mut self, hs: &Arc<AccountLayer>, stage: Stage, answer: String) -> Result<()> {
        match (stage, &self.asker) {
            (Stage::Dummy | Stage::Terms, _) => {}
            (Stage::RegistrationToken, _) if is_valid_token(hs, &answer)? => self.done.token = Some(answer),
            (Stage::RegistrationToken, _) => return Err(Error::forbidden("The registration token is not valid.")),
            (Stage::Password, Some((user, device))) => {
                if check_password(hs, user.as_str(), answer, Source::Device(device.clone())).await?.user != *user {
                    return Err(Error::forbidden("That is the password of another user."));
                }
            }
            _ => return Err(Error::forbidden("That stage is completed in a browser.")),
        }
        self.note(stage);
        Ok(())
    }

    fn note(&mut self, stage: Stage) {
        self.done.stages.extend((!self.done.stages.contains(&stage)).then_some(stage));
    }

    /// Takes the answer that `auth` carries, and succeeds if a flow is then complete. `id` is the session to go on with.
    pub(super) async fn advance(&mut self, hs: &Arc<AccountLayer>, id: Option<&str>, auth: &Auth) -> Result<()> {
        let Some(answered) = auth.stage() else { return Err(self.challenge(hs, id, None)) };
        let missing = |name: &str| Error::bad_request(ErrorCode::MissingParam, format!("`auth` has no `{name}`."));
        let outcome = match self.stage(answered.as_str()) {
            None => Err(Error::forbidden(format!("Complete the stage {}.", self.flows[0][0].auth_type()))),
            Some(stage @ Stage::RegistrationToken) => {
                self.take(hs, stage, auth.token.clone().ok_or_else(|| missing("token"))?).await
            }
            Some(stage @ Stage::Password) => {
                if let (Some(name), Some((user, _))) = (auth.user(), &self.asker)
                    && identified_user(hs, name)?.as_ref() != Some(user)
                {
                    return Err(Error::forbidden("Those are the credentials of another user."));
                }
                self.take(hs, stage, auth.password.clone().ok_or_else(|| missing("password"))?).await
            }
            Some(stage @ Stage::Email(purpose)) => {
                let waiting = (ErrorCode::Unauthorized, "Open the link in the mail first.");
                let proof =
                    auth.threepid_creds.as_ref().ok_or_else(|| missing("threepid_creds"))?.proof(hs, purpose)?;
                self.done.proof = Some(proof.ok_or_else(|| self.challenge(hs, id, Some(waiting)))?);
                self.note(stage);
                Ok(())
            }
            Some(stage) => self.take(hs, stage, String::new()).await,
        };
        match outcome {
            Err(Error::Refused(refusal)) if refusal.code == ErrorCode::Forbidden => {
                Err(self.challenge(hs, id, Some((ErrorCode::Forbidden, &refusal.message))))
            }
            Ok(()) if !self.is_complete() => {
                id.iter().for_each(|id| hs.secrets.sessions.update(id, |known| known.done = self.done.clone()));
                Err(self.challenge(hs, id, None))
            }
            outcome => outcome,
        }
    }

    /// Refuses `known` unless it was opened for this request.
    pub(super) fn require_like(&self, known: &Self) -> Result<()> {
        // Clients open a session to learn the flows before they know all that they will ask. So the details are fixed only
        // once its stage is completed.
        let differs = (known.pinned || known.is_complete()) && known.details != self.details;
        if differs || known.asker != self.asker || known.action != self.action {
            return Err(Error::forbidden("That session was opened for another request."));
        }
        Ok(())
    }

    async fn spend(mut self, hs: &Arc<AccountLayer>, auth: Option<Auth>) -> Result<Done> {
        let (take, auth) = (|id| hs.secrets.sessions.take(&*hs.rt.clock, id), auth.unwrap_or_default());
        let Some((id, known)) = Self::named_by(hs, &auth) else {
            return self.advance(hs, None, &auth).await.map(|()| self.done);
        };
        self.require_like(&known)?;
        if known.is_complete() {
            let used = (ErrorCode::Forbidden, "The session has been used.");
            return take(id).map(|known| known.done).ok_or_else(|| self.challenge(hs, None, Some(used)));
        }
        self.advance(hs, Some(id), &auth).await?;
        take(id);
        Ok(self.done)
    }
}

/// Succeeds once `viewer` has shown who they are for `action` on `details`, and otherwise answers with the challenge.
pub async fn confirm(
    hs: &Arc<AccountLayer>,
    viewer: &Viewer,
    action: &'static str,
    details: &Value,
    auth: Option<Auth>,
) -> Result<()> {
    AuthSession::confirming(hs, viewer, action, details)?.spend(hs, auth).await.map(drop)
}

/// As [`confirm`], but an application service has no password to give, and is not asked.
pub async fn confirm_viewer(
    hs: &Arc<AccountLayer>,
    viewer: &Viewer,
    action: &'static str,
    details: &Value,
    auth: Option<Auth>,
) -> Result<()> {
    if viewer.service.is_some() { Ok(()) } else { confirm(hs, viewer, action, details, auth).await }
}

/// As [`confirm_viewer`], for a request whose path has all of its `details`.
pub(super) async fn confirm_path(
    hs: &Arc<AccountLayer>,
    viewer: &Viewer,
    action: &'static str,
    details: &Value,
    auth: Option<Auth>,
) -> Result<()> {
    if viewer.service.is_some() {
        return Ok(());
    }
    AuthSession { pinned: true, ..AuthSession::confirming(hs, viewer, action, details)? }
        .spend(hs, auth)
        .await
        .map(drop)
}

/// As [`confirm`], for someone with no access token, who has been sent a link to reset a password.
pub(super) async fn prove_address(
    hs: &Arc<AccountLayer>,
    action: &'static str,
    details: &Value,
    auth: Option<Auth>,
) -> Result<Proof> {
    if hs.config.email.is_none() || !hs.config.passwords.enabled {
        return Err(Error::unauthorized(ErrorCode::MissingToken, "This takes an access token."));
    }
    let done = AuthSession::new(vec![vec![Stage::Email(Purpose::Reset)]], action, details).spend(hs, auth).await?;
    done.proof.ok_or_else(|| Error::invariant("an address was proved with no proof"))
}

/// The challenge for an OAuth 2.0 session that would replace its cross-signing keys. The approval is stored with the
/// account, so the session's ID means nothing. Apps from before the spec's name for the stage look for the second one.
pub(super) fn approval_needed(hs: &StoreLayer, auth: Option<Auth>) -> Error {
    let stages = ["m.oauth", "org.matrix.cross_signing_reset"];
    let url = hs.config.page("account?action=org.matrix.cross_signing_reset");
    Error::unauthorized("".into(), "")
        .with("flows", Value::from_iter(stages.map(|stage| json!({"stages": [stage]}))))
        .with("params", Value::from_iter(stages.map(|stage| (stage, json!({"url": url})))))
        .with("session", auth.and_then(|auth| auth.session).unwrap_or_else(|| hs.rt.entropy.token(32)))
}

/// The session that the fallback page for `stage` was opened with.
pub fn auth_session(hs: &AccountLayer, id: &str, stage: &str) -> Result<(AuthSession, Stage)> {
    let session = hs.secrets.sessions.get(&*hs.rt.clock, id);
    let found = session.and_then(|session| session.stage(stage).map(|stage| (session, stage)));
    found.ok_or_else(|| Error::invalid_param("The session is not known, has expired, or has no such stage."))
}

/// Takes what was typed into the fallback page.
pub async fn answer_fallback(hs: &Arc<AccountLayer>, id: &str, stage: &str, answer: String) -> Result<()> {
    let (mut session, stage) = auth_session(hs, id, stage)?;
    session.take(hs, stage, answer).await?;
    hs.secrets.sessions.update(id, |known| known.done = session.done);
    Ok(())
}

/// Completes `m.login.sso`, for `user` whom a provider has just vouched for.
pub fn answer_sso(hs: &AccountLayer, id: &str, user: &UserId) -> Result<()> {
    let (session, stage) = auth_session(hs, id, AuthType::Sso.as_str())?;
    if session.asker.is_none_or(|(asker, _)| asker != user) {
        return Err(Error::forbidden(
            "That is another account than the one in your app. Go back, and sign in as that one.",
        ));
    }
    hs.secrets.sessions.update(id, |known| known.note(stage));
    Ok(())
}
