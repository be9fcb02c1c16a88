//! Accounts.

use http::{Method, StatusCode};
use ruma::{OwnedRoomId, OwnedUserId, UserId};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weft_accounts::{
    profile,
    user::{self, Account, identities},
};
use weft_actors::admin::{accounts::Changes, rooms::Failures};
use weft_store::{Error, Result, db::Snapshot};

use super::{
    AdminRequest, Routes, given,
    page::{Paging, holds, whole},
};
use crate::http::Json;

const USUAL_REDACTIONS: usize = 1000;

pub(super) fn routes(routes: &mut Routes<'_>) {
    routes.get("v2/users", |ask| list(ask, |asked, deactivated| asked == Some(true) || !deactivated));
    routes.get("v3/users", |ask| list(ask, |asked, deactivated| asked.is_none_or(|asked| asked == deactivated)));
    routes.get("v1/search_users/{user}", search);
    routes.get("v1/username_available", available);
    routes.get("v2/users/{user}", details);
    routes.add(Method::PUT, "v2/users/{user}", put);
    routes.add(Method::POST, "v1/deactivate/{user}", deactivate);
    routes.add(Method::POST, "v1/reset_password/{user}", reset_password);
    routes.add(Method::PUT, "v1/suspend/{user}", suspend);
    routes.add(Method::POST, "v1/users/{user}/shadow_ban", |ask| shadow_ban(ask, true));
    routes.add(Method::DELETE, "v1/users/{user}/shadow_ban", |ask| shadow_ban(ask, false));
    routes.get("v1/users/{user}/admin", |ask| Json::field("admin", ask.admin.account(&ask.user()?)?.admin));
    routes.add(Method::PUT, "v1/users/{user}/admin", set_admin);
    routes.get("v1/users/{user}/joined_rooms", joined_rooms);
    routes.add(Method::POST, "v1/users/{user}/login", log_in);
    routes.add(Method::POST, "v1/user/{user}/redact", redact);
    routes.get("v1/user/redact_status/{id}", redact_status);
    routes.get("v1/threepid/{medium}/users/{address}", |ask| owner(ask, identities::address_owner));
    routes.get("v1/auth_providers/{provider}/users/{id}", |ask| owner(ask, identities::link_owner));
}

type Finder = fn(&dyn Snapshot, identities::Name) -> Result<Option<OwnedUserId>>;

fn owner(ask: &AdminRequest, find: Finder) -> Result<Json> {
    let user = find(&ask.admin.hs.reader(), (ask.args[0].clone(), ask.args[1].clone()))?;
    Json::field("user_id", user.ok_or_else(|| Error::not_found("No account has that ID."))?)
}

impl AdminRequest {
    /// The user that the path starts with.
    pub(super) fn user(&self) -> Result<OwnedUserId> {
        self.arg(0)
    }

    async fn change(&self, changes: Changes) -> Result<()> {
        self.admin.change_account(&self.user()?, changes).await
    }
}

#[derive(Serialize)]
struct Row {
    name: OwnedUserId,
    displayname: Option<String>,
    avatar_url: Option<String>,
    is_guest: bool,
    admin: bool,
    user_type: Option<String>,
    deactivated: bool,
    erased: bool,
    shadow_banned: bool,
    locked: bool,
    suspended: bool,
    creation_ts: u64,
    last_seen_ts: Option<u64>,
}

fn row(ask: &AdminRequest, user: &UserId, account: &Account) -> Result<Row> {
    let (profile, devices) =
        (profile::local(&ask.admin.hs.reader(), user, None)?, user::list_devices(&ask.admin.hs.reader(), user)?);
    let text = |key: &str| profile.get(key).and_then(Value::as_str).map(str::to_owned);
    Ok(Row {
        name: user.to_owned(),
        displayname: text("displayname"),
        avatar_url: text("avatar_url"),
        is_guest: account.guest,
        admin: account.admin,
        user_type: account.user_type.clone(),
        deactivated: account.deactivated,
        erased: account.erased,
        shadow_banned: account.shadow_banned,
        locked: account.locked,
        suspended: account.suspended,
        creation_ts: account.created_ms,
        last_seen_ts: devices.iter().filter_map(|(_, device)| Some(device.seen.as_ref()?.at_ms)).max(),
    })
}

/// `admits` takes the `deactivated` of the query and of an account, which the versions of the route compare differently.
fn list(ask: &AdminRequest, admits: fn(Option<bool>, bool) -> bool) -> Result<Json> {
    #[derive(Deserialize)]
    struct Filter {
        name: Option<String>,
        user_id: Option<String>,
        guests: Option<bool>,
        admins: Option<bool>,
        deactivated: Option<bool>,
        #[serde(default)]
        locked: bool,
        #[serde(default)]
        not_user_type: Vec<String>,
    }
    let (filter, paging, mut rows) = (ask.query::<Filter>()?, ask.query::<Paging>()?, Vec::new());
    for (user, account) in ask.admin.accounts()? {
        let hidden = (account.guest && filter.guests == Some(false))
            || !admits(filter.deactivated, account.deactivated)
            || (account.locked && !filter.locked)
            || filter.admins == Some(!account.admin)
            || filter.not_user_type.contains(&account.user_type.clone().unwrap_or_default());
        if hidden {
            continue;
        }
        let (row, name) = (row(ask, &user, &account)?, filter.name.as_deref());
        let named = holds(Some(user.localpart()), name) || holds(row.displayname.as_deref(), name);
        rows.extend((named && holds(Some(user.as_str()), filter.user_id.as_deref())).then_some(row));
    }
    paging.answer("users", paging.sorted(rows, "name")?, |next| next.to_string())
}

fn search(ask: &AdminRequest) -> Result<Json> {
    #[derive(Deserialize)]
    struct Query {
        term: String,
    }
    let (Query { term }, accounts) = (ask.query()?, ask.admin.accounts()?);
    let found = accounts.iter().filter(|(user, _)| holds(Some(user.as_str()), Some(&term)));
    Json::of(found.map(|(user, account)| row(ask, user, account)).collect::<Result<Vec<_>>>()?)
}

fn available(ask: &AdminRequest) -> Result<Json> {
    #[derive(Deserialize)]
    struct Query {
        username: String,
    }
    user::available(&ask.admin.hs, &ask.query::<Query>()?.username)?;
    Json::field("available", true)
}

fn details(ask: &AdminRequest) -> Result<Json> {
    #[derive(Serialize)]
    struct Details {
        #[serde(flatten)]
        row: Row,
        threepids: Vec<identities::Address>,
        external_ids: Vec<Link>,
        appservice_id: Option<String>,
    }
    #[derive(Serialize)]
    struct Link {
        auth_provider: String,
        external_id: String,
    }
    let user = ask.user()?;
    let account = ask.admin.account(&user)?;
    let mut row = row(ask, &user, &account)?;
    // Synapse gives milliseconds in the list, and seconds here.
    row.creation_ts /= 1000;
    let reader = ask.admin.hs.reader();
    let links = identities::links(&reader, &user)?.into_iter();
    let external_ids = links.map(|(auth_provider, external_id)| Link { auth_provider, external_id }).collect();
    let maker = ask.admin.hs.config.services.iter().find(|service| account.bridged && service.has_user(&user));
    let appservice_id = maker.map(|service| service.id.clone());
    Json::of(Details { row, threepids: identities::addresses(&reader, &user)?, external_ids, appservice_id })
}

async fn put(ask: AdminRequest) -> Result<Json> {
    #[derive(Deserialize)]
    struct Request {
        password: Option<String>,
        logout_devices: Option<bool>,
        displayname: Option<String>,
        avatar_url: Option<String>,
        admin: Option<bool>,
        deactivated: Option<bool>,
        locked: Option<bool>,
        #[serde(default, deserialize_with = "given")]
        user_type: Option<Option<String>>,
        threepids: Option<Vec<Address>>,
        external_ids: Option<Vec<Link>>,
    }
    #[derive(Deserialize)]
    struct Address {
        medium: String,
        address: String,
    }
    #[derive(Deserialize)]
    struct Link {
        auth_provider: String,
        external_id: String,
    }
    let request: Request = ask.body()?;
    let address = |Address { medium, address }| match &*medium {
        "email" => Ok((medium, user::proof::normalised(&address)?)),
        _ => Ok((medium, address)),
    };
    let addresses = request.threepids.map(|all| all.into_iter().map(address).collect::<Result<_>>()).transpose()?;
    let links = request.external_ids.map(|all| all.into_iter().map(|it| (it.auth_provider, it.external_id)).collect());
    let Request { password, displayname, avatar_url, admin, deactivated, locked, user_type, .. } = request;
    let log_out = request.logout_devices.unwrap_or(true);
    let changes = Changes {
        password,
        log_out,
        displayname,
        avatar_url,
        admin,
        deactivated,
        locked,
        user_type,
        addresses,
        links,
        ..Changes::default()
    };
    let created = ask.admin.put_account(&ask.user()?, changes).await?;
    Ok(details(&ask)?.with_status(if created { StatusCode::CREATED } else { StatusCode::OK }))
}

async fn deactivate(ask: AdminRequest) -> Result<Json> {
    #[derive(Deserialize)]
    struct Request {
        #[serde(default)]
        erase: bool,
    }
    ask.admin.deactivate(&ask.user()?, ask.body::<Request>()?.erase).await?;
    crate::client::account::contact::unbind_closed(&ask.admin.hs, &ask.user()?).await
}

async fn reset_password(ask: AdminRequest) -> Result<()> {
    #[derive(Deserialize)]
    struct Request {
        new_password: String,
        logout_devices: Option<bool>,
    }
    let Request { new_password, logout_devices } = ask.body()?;
    let log_out = logout_devices.unwrap_or(true);
    ask.change(Changes { password: Some(new_password), log_out, ..Changes::default() }).await
}

async fn suspend(ask: AdminRequest) -> Result<Json> {
    #[derive(Deserialize)]
    struct Request {
        suspend: bool,
    }
    let Request { suspend } = ask.body()?;
    ask.change(Changes { suspended: Some(suspend), ..Changes::default() }).await?;
    Json::field(&format!("user_{}_suspended", ask.user()?), suspend)
}

async fn shadow_ban(ask: AdminRequest, banned: bool) -> Result<()> {
    ask.change(Changes { shadow_banned: Some(banned), ..Changes::default() }).await
}

async fn set_admin(ask: AdminRequest) -> Result<()> {
    #[derive(Deserialize)]
    struct Request {
        admin: bool,
    }
    let Request { admin } = ask.body()?;
    ask.change(Changes { admin: Some(admin), ..Changes::default() }).await
}

fn joined_rooms(ask: &AdminRequest) -> Result<Json> {
    whole("joined_rooms", ask.admin.rooms_of(&ask.user()?)?)
}

async fn log_in(ask: AdminRequest) -> Result<Json> {
    #[derive(Deserialize)]
    struct Request {
        valid_until_ms: Option<u64>,
    }
    Json::field("access_token", ask.admin.log_in_as(&ask.user()?, ask.body::<Request>()?.valid_until_ms).await?)
}

async fn redact(ask: AdminRequest) -> Result<Json> {
    #[derive(Deserialize)]
    struct Request {
        rooms: Vec<OwnedRoomId>,
        reason: Option<String>,
        limit: Option<usize>,
    }
    let (Request { rooms, reason, limit }, user) = (ask.body()?, ask.user()?);
    let tasks = ask.admin.hs.rt.tasks.clone();
    let redacted =
        tasks.detached(async move { ask.admin.redact(user, rooms, reason, limit.unwrap_or(USUAL_REDACTIONS)).await });
    Json::field("redact_id", redacted.await.ok_or_else(|| Error::invariant("a redaction panicked"))??)
}

/// A redaction's ID is given out only once it is complete.
fn redact_status(ask: &AdminRequest) -> Result<Json> {
    #[derive(Serialize)]
    struct Status {
        status: &'static str,
        failed_redactions: Failures,
    }
    Json::of(Status { status: "complete", failed_redactions: ask.admin.redaction_failures(&ask.args[0])? })
}
