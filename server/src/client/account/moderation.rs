//! What admins do to accounts.

use ruma::{
    MilliSecondsSinceUnixEpoch, UInt,
    api::client::admin::{
        get_user_info::v3::{self as whois, ConnectionInfo, DeviceInfo, SessionInfo},
        is_user_locked::v1 as is_locked,
        is_user_suspended::v1 as is_suspended,
        lock_user::v1 as lock,
        suspend_user::v1 as suspend,
    },
};
use weft_accounts::user::{self, Callers};
use weft_actors::Hs;
use weft_room::Viewer;
use weft_store::{Error, Result, db::Reader};

use crate::http::Router;

pub fn routes(router: &mut Router) {
    router.open_to(Callers::ADMINS).add(lock).add(suspend);
    router.open_to(Callers::SUSPENDED).add(whois);
    router.open_to(Callers { suspended: true, ..Callers::ADMINS }).add(is_locked).add(is_suspended);
}

fn connection(seen: user::Seen) -> ConnectionInfo {
    let mut connection = ConnectionInfo::new();
    connection.last_seen = Some(MilliSecondsSinceUnixEpoch(UInt::new_saturating(seen.at_ms)));
    (connection.ip, connection.user_agent) = (seen.ip, seen.agent);
    connection
}

async fn whois(hs: Hs, viewer: Viewer, request: whois::Request) -> Result<whois::Response> {
    if request.user_id != viewer.user {
        user::require_admin(&hs.reader(), &viewer.user)?;
        user::delegation::Delegation::require_admin_scope(&hs.reader(), &viewer.user, &viewer.device)?;
    }
    describe(&hs.reader(), request.user_id)
}

pub(crate) fn describe(reader: &Reader, user: ruma::OwnedUserId) -> Result<whois::Response> {
    if !user::exists(reader, &user)? {
        return Err(Error::not_found("There is no such user."));
    }
    let mut response = whois::Response::new();
    for (id, device) in user::list_devices(reader, &user)? {
        let (mut info, mut session) = (DeviceInfo::new(), SessionInfo::new());
        session.connections.extend(device.seen.map(connection));
        info.sessions.push(session);
        response.devices.insert(id.to_string(), info);
    }
    response.user_id = Some(user);
    Ok(response)
}

async fn is_locked(hs: Hs, viewer: Viewer, request: is_locked::Request) -> Result<is_locked::Response> {
    Ok(is_locked::Response::new(user::inspect(&hs, &viewer.user, &request.user_id)?.locked))
}

async fn lock(hs: Hs, viewer: Viewer, lock::Request { user_id, locked, .. }: lock::Request) -> Result<lock::Response> {
    user::moderate(&hs, &viewer.user, &user_id, move |account| account.locked = locked).await?;
    Ok(lock::Response::new(locked))
}

async fn is_suspended(hs: Hs, viewer: Viewer, request: is_suspended::Request) -> Result<is_suspended::Response> {
    Ok(is_suspended::Response::new(user::inspect(&hs, &viewer.user, &request.user_id)?.suspended))
}

async fn suspend(hs: Hs, viewer: Viewer, request: suspend::Request) -> Result<suspend::Response> {
    let suspended = request.suspended;
    user::moderate(&hs, &viewer.user, &request.user_id, move |account| account.suspended = suspended).await?;
    Ok(suspend::Response::new(suspended))
}
