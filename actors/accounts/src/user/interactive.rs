//! User-interactive authentication. Every flow has one stage.
//!
//! A session is tied to one user and one request, and can be used once. A request that carries the answer itself needs
//! no session. That of a [sign-up](super::sign_up) also remembers what was asked for.

use std::time::Duration;

use ruma::{
    OwnedDeviceId, OwnedUserId,
    api::{
        client::uiaa::{AuthFlow, AuthType},
        error::ErrorCode,
    },
    serde::JsonObject,
};
use serde_json::{Value, json};
use weft_room::Viewer;
use weft_store::{Error, Result};

use super::{
    auth::Auth,
    guesses::Source,
    registration_token::is_valid_token,
    session::{check_password, named_user, token_hash},
    sign_up::Progress,
};
use crate::{AccountLayer, records::TokenHash};

const SESSION_LIFETIME: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, PartialEq)]
pub enum Stage {
    Dummy,
    RegistrationToken,
    /// The user, and the device that asks.
    Password(OwnedUserId, OwnedDeviceId),
}

impl Stage {
    pub fn auth_type(&self) -> AuthType {
        match self {
            Self::Dummy => AuthType::Dummy,
            Self::RegistrationToken => AuthType::RegistrationToken,
            Self::Password(..) => AuthType::Password,
        }
    }

    /// Checks an answer. The result keeps a registration token, which is spent later, but never a password.
    async fn check(&self, hs: &AccountLayer, answer: String) -> Result<Completed> {
        match self {
            Self::Dummy => Ok(Completed { token: None }),
            Self::RegistrationToken if is_valid_token(hs, &answer)? => Ok(Completed { token: Some(answer) }),
            Self::RegistrationToken => Err(Error::forbidden("The registration token is not valid.")),
            Self::Password(user, device) => {
                check_password(hs, user.as_str(), answer, Source::Device(device.clone())).await?;
                Ok(Completed { token: None })
            }
        }
    }
}

#[derive(Clone)]
pub(super) struct Completed {
    pub token: Option<String>,
}

#[derive(Clone)]
pub struct AuthSession {
    pub stage: Stage,
    /// Completes the sentence "You are about to …".
    pub action: &'static str,
    details: TokenHash,
    /// The details are in the request's path, so the client knew them when it opened the session.
    pinned: bool,
    pub(super) completed: Option<Completed>,
    pub(super) sign_up: Option<Box<Progress>>,
}

impl AuthSession {
    pub(super) fn new(stage: Stage, action: &'static str, details: &Value) -> Self {
        Self { stage, action, details: token_hash(&details.to_string()), pinned: false, completed: None, sign_up: None }
    }

    /// The 401 that asks for the stage. With no `complaint`, it is not an error.
    pub(super) fn challenge(self, hs: &AccountLayer, id: Option<&str>, complaint: &str) -> Error {
        let flows = json!([AuthFlow::new(vec![self.stage.auth_type()])]);
        let holder = if let Stage::Password(user, _) = &self.stage { Some(user.clone()) } else { None };
        let id = id.map_or_else(|| hs.secrets.sessions.issue(hs, holder, SESSION_LIFETIME, self), str::to_owned);
        let code = if complaint.is_empty() { "".into() } else { ErrorCode::Forbidden };
        let challenge = Error::unauthorized(code, complaint).with("flows", flows).with("params", JsonObject::new());
        let challenge = challenge.with("session", id);
        if complaint.is_empty() { challenge } else { challenge.with("completed", json!([])) }
    }

    /// The session that `auth` names, and its ID, if it is open.
    pub(super) fn named_by<'a>(hs: &AccountLayer, auth: &'a Auth) -> Option<(&'a str, Self)> {
        let id = auth.session.as_deref()?;
        Some((id, hs.secrets.sessions.get(&*hs.rt.clock, id)?))
    }

    /// Checks the answer that `auth` carries. `id` is the session to go on with if it is wrong or missing.
    pub(super) async fn check(&self, hs: &AccountLayer, id: Option<&str>, auth: &Auth) -> Result<Completed> {
        let Some(answered) = auth.stage() else { return Err(self.clone().challenge(hs, id, "")) };
        let required = |name: &str, value: &Option<String>| {
            value.clone().ok_or_else(|| Error::bad_request(ErrorCode::MissingParam, format!("`auth` has no `{name}`.")))
        };
        let outcome = match &self.stage {
            stage if stage.auth_type() != answered => {
                Err(Error::forbidden(format!("Complete the stage {}.", stage.auth_type())))
            }
            Stage::Dummy => self.stage.check(hs, String::new()).await,
            Stage::RegistrationToken => self.stage.check(hs, required("token", &auth.token)?).await,
            Stage::Password(user, _) => {
                if let Some(name) = auth.user()
                    && named_user(hs, name)?.as_ref() != Some(user)
                {
                    return Err(Error::forbidden("Those are the credentials of another user."));
                }
                self.stage.check(hs, required("password", &auth.password)?).await
            }
        };
        match outcome {
            Err(Error::Refused(refusal)) if refusal.code == ErrorCode::Forbidden => {
                Err(self.clone().challenge(hs, id, &refusal.message))
            }
            outcome => outcome,
        }
    }

    /// Refuses `known` unless it was opened for this request.
    pub(super) fn require_like(&self, known: &Self) -> Result<()> {
        // Clients open a session to learn the flows before they know all that they will ask. So the details are fixed only
        // once its stage is completed.
        let differs = (known.pinned || known.completed.is_some()) && known.details != self.details;
        if differs || known.stage != self.stage || known.action != self.action {
            return Err(Error::forbidden("That session was opened for another request."));
        }
        Ok(())
    }

    async fn spend(self, hs: &AccountLayer, auth: &Auth) -> Result<()> {
        let take = |id| hs.secrets.sessions.take(&*hs.rt.clock, id);
        let Some((id, known)) = Self::named_by(hs, auth) else { return self.check(hs, None, auth).await.map(drop) };
        self.require_like(&known)?;
        if known.completed.is_some() {
            return take(id).map(drop).ok_or_else(|| self.challenge(hs, None, "The session has been used."));
        }
        self.check(hs, Some(id), auth).await.map(|_| drop(take(id)))
    }
}

/// Succeeds once `viewer` has given their password for `action` on `details`, and otherwise answers with the challenge.
pub async fn confirm(
    hs: &AccountLayer,
    viewer: &Viewer,
    action: &'static str,
    details: &Value,
    auth: Option<Auth>,
) -> Result<()> {
    AuthSession::new(Stage::Password(viewer.user.clone(), viewer.device.clone()), action, details)
        .spend(hs, &auth.unwrap_or_default())
        .await
}

/// As [`confirm`], but an application service has no password to give, and is not asked.
pub async fn confirm_viewer(
    hs: &AccountLayer,
    viewer: &Viewer,
    action: &'static str,
    details: &Value,
    auth: Option<Auth>,
) -> Result<()> {
    if viewer.service.is_some() { Ok(()) } else { confirm(hs, viewer, action, details, auth).await }
}

/// As [`confirm_viewer`], for a request whose path has all of its `details`.
pub(super) async fn confirm_path(
    hs: &AccountLayer,
    viewer: &Viewer,
    action: &'static str,
    details: &Value,
    auth: Option<Auth>,
) -> Result<()> {
    if viewer.service.is_some() {
        return Ok(());
    }
    let session = AuthSession::new(Stage::Password(viewer.user.clone(), viewer.device.clone()), action, details);
    AuthSession { pinned: true, ..session }.spend(hs, &auth.unwrap_or_default()).await
}

/// The session that the fallback page for `stage` was opened with.
pub fn auth_session(hs: &AccountLayer, id: &str, stage: &str) -> Result<AuthSession> {
    let session =
        hs.secrets.sessions.get(&*hs.rt.clock, id).filter(|session| session.stage.auth_type().as_str() == stage);
    session.ok_or_else(|| Error::invalid_param("The session is not known, has expired, or has no such stage."))
}

/// Takes what was typed into the fallback page.
pub async fn answer_fallback(hs: &AccountLayer, id: &str, stage: &str, answer: String) -> Result<()> {
    let session = auth_session(hs, id, stage)?;
    let completed = Some(session.stage.check(hs, answer).await?);
    hs.secrets.sessions.update(id, |session| session.completed = completed);
    Ok(())
}
