//! Registering in several requests. The session remembers what the earlier ones asked for, and the account that it made.

use std::{sync::Arc, time::Duration};

use ruma::{
    OwnedDeviceId, OwnedUserId,
    api::{client::uiaa::AuthType, error::ErrorCode},
};
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};
use weft_store::{Error, Result, plants::planted};

use super::{
    access::{Attempt, Callers, authenticate},
    account::{Kind, active_account, available},
    auth::Auth,
    credentials::named_user,
    device::check_device,
    interactive::{AuthSession, Done, Stage},
    newcomer::{Traits, create},
    password,
    registration::flows,
};
use crate::AccountLayer;

/// How long the last stage can be repeated. Until then the session's ID is as good as the password.
const REPEATABLE_FOR: Duration = Duration::from_secs(120);

/// The body of a request to register.
#[derive(Deserialize)]
pub struct SignUp {
    #[serde(rename = "type")]
    pub login_type: Option<String>,
    pub username: Option<String>,
    password: Option<String>,
    guest_access_token: Option<String>,
    auth: Option<Auth>,
    #[serde(flatten)]
    pub login: FirstLogin,
}

/// How a new account is to be logged in.
#[derive(Clone, Default, Deserialize)]
pub struct FirstLogin {
    pub device_id: Option<OwnedDeviceId>,
    pub initial_device_display_name: Option<String>,
    pub inhibit_login: Option<bool>,
    pub refresh_token: Option<bool>,
}

impl FirstLogin {
    fn or(self, earlier: Self) -> Self {
        Self {
            device_id: self.device_id.or(earlier.device_id),
            initial_device_display_name: self.initial_device_display_name.or(earlier.initial_device_display_name),
            inhibit_login: self.inhibit_login.or(earlier.inhibit_login),
            refresh_token: self.refresh_token.or(earlier.refresh_token),
        }
    }
}

/// What a session remembers. Each part has been checked, and so is short.
#[derive(Clone, Default)]
pub(super) struct Progress {
    user: Option<(OwnedUserId, Kind)>,
    password_hash: Option<String>,
    /// Tells cheaply that a password is another. It is too short to say which.
    password_mark: [u8; 4],
    login: FirstLogin,
    is_made: bool,
}

impl Progress {
    fn mark(&self, password: &str) -> [u8; 4] {
        let digest = Sha256::new().chain_update(self.password_hash.as_deref().unwrap_or_default());
        let digest = digest.chain_update(password).finalize();
        [digest[0], digest[1], digest[2], digest[3]]
    }

    fn has_password(&self, password: &str) -> bool {
        self.password_hash.is_some() && self.mark(password) == self.password_mark
    }
}

impl SignUp {
    /// Whether it only asks how a session stands that is still waiting. Clients do that every few seconds while their
    /// user types or reads their mail.
    pub fn is_poll(&self, hs: &AccountLayer) -> bool {
        let asking = self.auth.as_ref().filter(|auth| matches!(auth.stage(), None | Some(AuthType::EmailIdentity)));
        asking.and_then(|auth| AuthSession::named_by(hs, auth)).is_some_and(|(_, known)| {
            let is_known = |password: &str| known.sign_up.as_ref().is_some_and(|it| it.has_password(password));
            !known.is_complete() && self.password.as_deref().is_none_or(is_known)
        })
    }

    /// The account that it asks for, if it names one.
    async fn account(&self, hs: &Arc<AccountLayer>) -> Result<Option<(OwnedUserId, Kind)>> {
        Ok(match (&self.guest_access_token, self.username.as_deref()) {
            (Some(token), name) => Some((upgrading(hs, token, name).await?, Kind::Upgrade)),
            (None, Some(name)) => Some((available(hs, name)?, Kind::Full)),
            (None, None) => None,
        })
    }

    /// The account that `progress` made, if this request asks for no other, and its password has not changed since.
    async fn repeats(&self, hs: &AccountLayer, progress: &Progress) -> Result<Option<OwnedUserId>> {
        let (Some((user, _)), Some(hash)) = (&progress.user, &progress.password_hash) else { return Ok(None) };
        let account = active_account(&hs.reader(), user)?;
        if account.is_none_or(|account| account.password_hash.as_ref() != Some(hash)) {
            return Ok(None);
        }
        if let Some(name) = &self.username
            && named_user(hs, name)?.as_ref() != Some(user)
        {
            return Ok(None);
        }
        if let Some(given) = &self.password
            && !password::matches(hs, given.clone(), hash.clone()).await?
        {
            return Ok(None);
        }
        Ok(Some(user.clone()))
    }
}

/// The guest whose token this is, if they have asked for the name that they have.
async fn upgrading(hs: &Arc<AccountLayer>, token: &str, name: Option<&str>) -> Result<OwnedUserId> {
    let attempt = Attempt { callers: Callers::GUESTS_AND_SUSPENDED, ip: None, agent: None };
    let user = authenticate(hs, token, attempt).await?.user.clone();
    let is_guest = active_account(&hs.reader(), &user)?.is_some_and(|account| account.guest);
    if !is_guest || name.map(|name| named_user(hs, name)).transpose()?.flatten().as_ref() != Some(&user) {
        return Err(Error::forbidden("To upgrade, give a guest's token and that guest's user name."));
    }
    Ok(user)
}

/// Makes an account, or answers with the interactive authentication that it needs.
pub async fn register(hs: &Arc<AccountLayer>, mut request: SignUp) -> Result<(OwnedUserId, FirstLogin)> {
    request.login.device_id.take_if(|id| id.as_str().is_empty());
    // The device is checked before the account is made, so that a login that is bound to fail leaves no account behind.
    check_device(request.login.device_id.as_deref(), request.login.initial_device_display_name.as_deref())?;
    request.password.as_deref().map(password::check_length).transpose()?;
    let (is_poll, auth) = (request.is_poll(hs), request.auth.take().unwrap_or_default());
    // A request that is sent twice finds what its twin made.
    let turn = match AuthSession::named_by(hs, &auth) {
        Some((id, _)) => Some(hs.secrets.sign_ups.lock(id.to_owned()).await),
        None => None,
    };
    let mut known = AuthSession::named_by(hs, &auth);
    if let Some((_, done)) = known.take_if(|(_, known)| known.sign_up.as_ref().is_some_and(|it| it.is_made))
        && let Some(progress) = done.sign_up
        && let Some(user) = request.repeats(hs, &progress).await?
    {
        return Ok((user, request.login.or(progress.login)));
    }

    let mut session = AuthSession::new(flows(hs)?, "create an account", &Value::Null);
    let (id, known) = known.unzip();
    known.as_ref().map(|known| session.require_like(known)).transpose()?;
    let earlier;
    (session.done, earlier) = known.map(|known| (known.done, known.sign_up)).unwrap_or_default();
    let mut progress = *earlier.unwrap_or_default();
    match request.account(hs).await? {
        Some(user) => (progress.user, progress.login) = (Some(user), request.login),
        None => progress.login = request.login.or(progress.login),
    }
    // A poll is charged to no rate, so it can't be allowed to cost a hash each time.
    if let Some(password) = request.password.filter(|_| !is_poll) {
        progress.password_hash = Some(password::hash(hs, password.clone()).await?);
        progress.password_mark = progress.mark(&password);
    }
    session.sign_up = Some(Box::new(progress.clone()));
    if let Some(id) = id {
        hs.secrets.sessions.update(id, |known| known.sign_up.clone_from(&session.sign_up));
    }
    if !session.is_complete() {
        session.advance(hs, id, &auth).await?;
    }
    if progress.password_hash.is_none() {
        return Err(Error::bad_request(ErrorCode::MissingParam, "An account needs a password."));
    }
    let (user, kind) = match progress.user.take() {
        Some(named) => named,
        None => (available(hs, &hs.rt.entropy.token(12))?, Kind::Full),
    };

    // This runs detached, because the token and the session must learn the outcome even if the client hangs up.
    let (this, id) = (hs.clone(), id.map(str::to_owned));
    let made = hs.rt.tasks.detached(async move {
        let _turn = turn;
        let done = std::mem::take(&mut session.done);
        let (proof, accepts_terms) = (done.proof.clone(), done.stages.contains(&Stage::Terms));
        let traits = Traits { proof, accepts_terms, ..Traits::default() };
        if !create(&this, (&user, kind), progress.password_hash.clone(), done.token.clone(), traits).await? {
            id.iter().for_each(|id| this.secrets.sessions.update(id, |known| known.done = Done::default()));
            let complaint = (ErrorCode::Forbidden, "The registration token is used up.");
            return Err(session.challenge(&this, id.as_deref(), Some(complaint)));
        }
        let login = progress.login.clone();
        if let Some(id) = id {
            let is_made = !planted!("sign_up_made_twice");
            let progress = Box::new(Progress { user: Some((user.clone(), kind)), is_made, ..progress });
            this.secrets.sessions.update(&id, |it| (it.done, it.sign_up) = (done, Some(progress)));
            this.secrets.sessions.end_at(&id, this.rt.clock.uptime() + REPEATABLE_FOR);
        }
        Ok((user, login))
    });
    made.await.ok_or_else(|| Error::invariant("a registration panicked"))?
}
