//! Backups of room keys.

use http::Response;
use ruma::api::client::backup::{
    RoomKeyBackup, add_backup_keys::v3 as add_all, add_backup_keys_for_room::v3 as add_room,
    add_backup_keys_for_session::v3 as add_one, create_backup_version::v3 as create,
    delete_backup_keys::v3 as drop_all, delete_backup_keys_for_room::v3 as drop_room,
    delete_backup_keys_for_session::v3 as drop_one, delete_backup_version::v3 as delete, get_backup_info::v3 as info,
    get_backup_keys::v3 as get_all, get_backup_keys_for_room::v3 as get_room,
    get_backup_keys_for_session::v3 as get_one, get_latest_backup_info::v3 as latest,
    update_backup_version::v3 as update,
};
use weft_accounts::{
    e2ee::backup::{self, Scope},
    user::Callers,
};
use weft_actors::Hs;
use weft_room::Viewer;
use weft_store::{Error, Result};

use crate::http::{Admission, Body, Router, streamed};

pub fn routes(router: &mut Router) {
    let mut router = router.open_to(Callers::SUSPENDED);
    router.add(create).add(latest).add(info).add(update).add(delete);
    router.add(add_all).add(add_room).add(add_one).add_admitted(get_all).add_admitted(get_room).add(get_one);
    router.add(drop_all).add(drop_room).add(drop_one);
}

async fn create(hs: Hs, viewer: Viewer, request: create::Request) -> Result<create::Response> {
    backup::create(&hs, &viewer.user, &request.algorithm).await.map(create::Response::new)
}

async fn latest(hs: Hs, viewer: Viewer, _: latest::Request) -> Result<latest::Response> {
    let info = backup::info(&hs.reader(), &viewer.user, None)?;
    Ok(latest::Response::new(info.algorithm, info.count, info.etag, info.version))
}

async fn info(hs: Hs, viewer: Viewer, request: info::Request) -> Result<info::Response> {
    let info = backup::info(&hs.reader(), &viewer.user, Some(&request.version))?;
    Ok(info::Response::new(info.algorithm, info.count, info.etag, info.version))
}

async fn update(hs: Hs, viewer: Viewer, request: update::Request) -> Result<update::Response> {
    backup::update(&hs, &viewer.user, request.version, &request.algorithm).await.map(|()| update::Response::new())
}

async fn delete(hs: Hs, viewer: Viewer, request: delete::Request) -> Result<delete::Response> {
    backup::delete(&hs, &viewer.user, request.version).await.map(|()| delete::Response::new())
}

async fn add_all(hs: Hs, viewer: Viewer, request: add_all::Request) -> Result<add_all::Response> {
    let info = backup::add_keys(&hs, &viewer.user, request.version, request.rooms).await?;
    Ok(add_all::Response::new(info.etag, info.count))
}

async fn add_room(hs: Hs, viewer: Viewer, request: add_room::Request) -> Result<add_room::Response> {
    let rooms = [(request.room_id, RoomKeyBackup::new(request.sessions))].into();
    let info = backup::add_keys(&hs, &viewer.user, request.version, rooms).await?;
    Ok(add_room::Response::new(info.etag, info.count))
}

async fn add_one(hs: Hs, viewer: Viewer, request: add_one::Request) -> Result<add_one::Response> {
    let rooms = [(request.room_id, RoomKeyBackup::new([(request.session_id, request.session_data)].into()))].into();
    let info = backup::add_keys(&hs, &viewer.user, request.version, rooms).await?;
    Ok(add_one::Response::new(info.etag, info.count))
}

async fn get_all(hs: Hs, viewer: Viewer, request: get_all::Request, admission: Admission) -> Result<Response<Body>> {
    let text = backup::KeysJson::new(hs.reader(), &viewer.user, &request.version, None)?;
    streamed(admission, |sink| sink.send(text)).await
}

async fn get_room(hs: Hs, viewer: Viewer, request: get_room::Request, admission: Admission) -> Result<Response<Body>> {
    let text = backup::KeysJson::new(hs.reader(), &viewer.user, &request.version, Some(request.room_id))?;
    streamed(admission, |sink| sink.send(text)).await
}

async fn get_one(hs: Hs, viewer: Viewer, request: get_one::Request) -> Result<get_one::Response> {
    let key = backup::key(&hs.reader(), &viewer.user, &request.version, &request.room_id, &request.session_id)?;
    key.map(get_one::Response::new).ok_or_else(|| Error::not_found("The backup has no such key."))
}

async fn drop_all(hs: Hs, viewer: Viewer, request: drop_all::Request) -> Result<drop_all::Response> {
    let info = backup::delete_keys(&hs, &viewer.user, request.version, Scope::All).await?;
    Ok(drop_all::Response::new(info.etag, info.count))
}

async fn drop_room(hs: Hs, viewer: Viewer, request: drop_room::Request) -> Result<drop_room::Response> {
    let info = backup::delete_keys(&hs, &viewer.user, request.version, Scope::Room(request.room_id)).await?;
    Ok(drop_room::Response::new(info.etag, info.count))
}

async fn drop_one(hs: Hs, viewer: Viewer, request: drop_one::Request) -> Result<drop_one::Response> {
    let scope = Scope::Session(request.room_id, request.session_id);
    let info = backup::delete_keys(&hs, &viewer.user, request.version, scope).await?;
    Ok(drop_one::Response::new(info.etag, info.count))
}
