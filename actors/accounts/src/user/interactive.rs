//! User-interactive authentication. Every flow has one stage.
//!
//! A session is tied to one user and one request, and can be used once. It matters only when the stage is completed on
//! the fallback page, so a request that carries the answer itself needs no session.

use std::time::Duration;

use ruma::{
    OwnedDeviceId, OwnedUserId,
    api::{
        client::uiaa::{AuthData, AuthFlow, AuthType, UserIdentifier},
        error::ErrorCode,
    },
    serde::JsonObject,
};
use serde_json::{Value, json};
use weft_room::Viewer;
use weft_store::{Error, Result};

use super::{
    guesses::Source,
    registration_token::is_valid_token,
    session::{check_password, named_user, token_hash},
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
    completed: Option<Completed>,
}

impl AuthSession {
    pub(super) fn new(stage: Stage, action: &'static str, details: &Value) -> Self {
        Self { stage, action, details: token_hash(&details.to_string()), completed: None }
    }

    /// The 401 that asks for the stage. With no `complaint`, it is not an error.
    pub(super) fn challenge(self, hs: &AccountLayer, id: Option<&str>, complaint: &str) -> Error {
        let flows = json!([AuthFlow::new(vec![self.stage.auth_type()])]);
        let holder = if let Stage::Password(user, _) = &self.stage { Some(user.clone()) } else { None };
        let id = id.map_or_else(|| hs.secrets.sessions.issue(hs, holder, SESSION_LIFETIME, self), str::to_owned);
        let code = if complaint.is_empty() { "".into() } else { ErrorCode::Forbidden };
        Error::unauthorized(code, complaint).with("flows", flows).with("params", JsonObject::new()).with("session", id)
    }

    pub(super) async fn complete(self, hs: &AccountLayer, auth: Option<AuthData>) -> Result<Completed> {
        let id = auth.as_ref().and_then(AuthData::session).map(str::to_owned);
        let known = id.as_ref().and_then(|id| hs.secrets.sessions.get(&*hs.rt.clock, id));
        let id = id.as_deref().filter(|_| known.is_some());
        let completed_elsewhere = known.as_ref().is_some_and(|known| known.completed.is_some());
        // Clients open a session to learn the flows before they know what they will ask. So until its stage is
        // completed, only the stage has to match the request.
        let same = |known: &Self| (known.action, known.details) == (self.action, self.details);
        if known.as_ref().is_some_and(|known| known.stage != self.stage || (completed_elsewhere && !same(known))) {
            return Err(Error::forbidden("That session was opened for another request."));
        }
        let outcome = match (&self.stage, auth) {
            _ if completed_elsewhere => {
                let completed = id.and_then(|id| hs.secrets.sessions.take(&*hs.rt.clock, id)?.completed);
                return completed.ok_or_else(|| self.challenge(hs, None, "The session has been used."));
            }
            (Stage::Dummy, Some(AuthData::Dummy(_))) => self.stage.check(hs, String::new()).await,
            (Stage::RegistrationToken, Some(AuthData::RegistrationToken(given))) => {
                self.stage.check(hs, given.token).await
            }
            (Stage::Password(user, _), Some(AuthData::Password(given))) => {
                if !matches!(&given.identifier, UserIdentifier::Matrix(id) if named_user(hs, &id.user)?.as_ref() == Some(user))
                {
                    return Err(Error::forbidden("Those are the credentials of another user."));
                }
                self.stage.check(hs, given.password).await
            }
            (_, None | Some(AuthData::FallbackAcknowledgement(_))) => return Err(self.challenge(hs, id, "")),
            (stage, Some(_)) => Err(Error::forbidden(format!("Complete the stage {}.", stage.auth_type()))),
        };
        match outcome {
            Err(Error::Refused(refusal)) if refusal.code == ErrorCode::Forbidden => {
                Err(self.challenge(hs, id, &refusal.message))
            }
            outcome => outcome.inspect(|_| drop(id.and_then(|id| hs.secrets.sessions.take(&*hs.rt.clock, id)))),
        }
    }
}

/// Succeeds once `viewer` has given their password for `action` on `details`, and otherwise answers with the challenge.
pub async fn confirm(
    hs: &AccountLayer,
    viewer: &Viewer,
    action: &'static str,
    details: &Value,
    auth: Option<AuthData>,
) -> Result<()> {
    AuthSession::new(Stage::Password(viewer.user.clone(), viewer.device.clone()), action, details)
        .complete(hs, auth)
        .await
        .map(drop)
}

/// As [`confirm`], but an application service has no password to give, and is not asked.
pub async fn confirm_viewer(
    hs: &AccountLayer,
    viewer: &Viewer,
    action: &'static str,
    details: &Value,
    auth: Option<AuthData>,
) -> Result<()> {
    if viewer.service.is_some() { Ok(()) } else { confirm(hs, viewer, action, details, auth).await }
}

/// Whether `auth` only asks how a session that is open stands. Clients do that every few seconds while their user types.
pub fn is_poll(hs: &AccountLayer, auth: Option<&AuthData>) -> bool {
    matches!(auth, Some(AuthData::FallbackAcknowledgement(poll))
        if hs.secrets.sessions.get(&*hs.rt.clock, &poll.session).is_some())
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
    hs.secrets.sessions.replace(id, AuthSession { completed, ..session });
    Ok(())
}
