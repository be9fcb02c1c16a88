//! Media.

use http::Method;
use ruma::{MxcUri, OwnedServerName, OwnedUserId};
use serde::{Deserialize, Serialize};
use weft_media::{Mxc, StoredMedia};
use weft_store::{Error, Result};

use super::{
    AdminRequest, Routes, blocking,
    page::{Dir, Paging, whole},
};
use crate::http::Json;

/// The start of 1971. An earlier time was surely meant as seconds, and would silently match nothing.
const EARLIEST_MS: u64 = 31_536_000_000;

pub(super) fn routes(routes: &mut Routes<'_>) {
    routes.get("v1/room/{room}/media", list_room);
    routes.get("v1/users/{user}/media", list_user);
    routes.get("v1/media/{server}/{id}", details);
    routes.add(Method::POST, "v1/room/{room}/media/quarantine", |ask| quarantine_all(ask, of_room));
    routes.add(Method::POST, "v1/quarantine_media/{room}", |ask| quarantine_all(ask, of_room));
    routes.add(Method::POST, "v1/user/{user}/media/quarantine", |ask| quarantine_all(ask, of_user));
    routes.add(Method::POST, "v1/media/quarantine/{server}/{id}", |ask| quarantine(ask, true));
    routes.add(Method::POST, "v1/media/unquarantine/{server}/{id}", |ask| quarantine(ask, false));
    routes.add(Method::POST, "v1/media/protect/{id}", |ask| protect(ask, true));
    routes.add(Method::POST, "v1/media/unprotect/{id}", |ask| protect(ask, false));
    routes.add(Method::DELETE, "v1/media/{server}/{id}", delete_one);
    routes.add(Method::DELETE, "v1/users/{user}/media", |ask| delete_all(ask, page_of_user));
    routes.add(Method::POST, "v1/media/delete", |ask| delete_all(ask, |ask| unused(ask, true)));
    routes.add(Method::POST, "v1/media/{server}/delete", |ask| {
        delete_all(ask, |ask| match ask.args[0] == ask.admin.hs.name().as_str() {
            true => unused(ask, true),
            false => {
                Err(Error::invalid_param("That is not this server's name. `purge_media_cache` deletes others' media."))
            }
        })
    });
    routes.add(Method::POST, "v1/purge_media_cache", |ask| async {
        Json::field("deleted", delete(ask, |ask| unused(ask, false)).await?.len())
    });
}

type Choice = fn(&AdminRequest) -> Result<Vec<Mxc>>;

fn of_room(ask: &AdminRequest) -> Result<Vec<Mxc>> {
    let parse = |uri: String| {
        let (server, id) = <&MxcUri>::from(uri.as_str()).parts().ok()?;
        Mxc::new(server.as_str(), id).ok()
    };
    Ok(ask.view()?.media()?.into_iter().filter_map(parse).collect())
}

fn of_user(ask: &AdminRequest) -> Result<Vec<Mxc>> {
    Ok(ask.admin.media().uploads(&ask.user()?)?.into_iter().map(|stored| stored.mxc).collect())
}

fn list_room(ask: &AdminRequest) -> Result<Json> {
    #[derive(Serialize)]
    struct Uris {
        local: Vec<String>,
        remote: Vec<String>,
    }
    let (media, here) = (of_room(ask)?, ask.admin.hs.name());
    let uris = |local| Vec::from_iter(media.iter().filter(|mxc| (mxc.server == here) == local).map(Mxc::uri));
    Json::of(Uris { local: uris(true), remote: uris(false) })
}

#[derive(Serialize)]
struct Row {
    media_id: String,
    media_type: Option<String>,
    media_length: Option<u64>,
    upload_name: Option<String>,
    created_ts: u64,
    last_access_ts: Option<u64>,
    quarantined_by: Option<OwnedUserId>,
    safe_from_quarantine: bool,
    user_id: Option<OwnedUserId>,
}

fn row(StoredMedia { mxc, record, flags }: StoredMedia) -> Row {
    let file = record.file.as_ref();
    Row {
        media_id: mxc.id,
        media_type: file.map(|file| file.label.content_type.clone()),
        media_length: file.map(|file| file.length),
        upload_name: file.and_then(|file| file.label.filename.clone()),
        created_ts: record.created_ms,
        last_access_ts: flags.accessed_ms,
        quarantined_by: flags.quarantined_by,
        safe_from_quarantine: flags.protected,
        user_id: record.uploader.clone(),
    }
}

fn details(ask: &AdminRequest) -> Result<Json> {
    #[derive(Serialize)]
    struct Info {
        #[serde(flatten)]
        row: Row,
        media_origin: Option<OwnedServerName>,
    }
    let stored = ask.admin.media().one(Mxc::new(&ask.args[0], &ask.args[1])?)?;
    let media_origin = Some(stored.mxc.server.clone()).filter(|server| server != ask.admin.hs.name());
    Json::field("media_info", Info { media_origin, row: row(stored) })
}

/// A user's uploads, the newest first unless another order is asked for.
fn rows_of_user(ask: &AdminRequest) -> Result<(Paging, Vec<Row>)> {
    let (mut paging, uploads) = (ask.query::<Paging>()?, ask.admin.media().uploads(&ask.user()?)?);
    if paging.order_by.is_none() {
        paging.dir.get_or_insert(Dir::Backward);
    }
    let rows = paging.sorted(uploads.into_iter().map(row), "created_ts")?;
    Ok((paging, rows))
}

fn list_user(ask: &AdminRequest) -> Result<Json> {
    let (paging, rows) = rows_of_user(ask)?;
    paging.answer("media", rows, |next| next)
}

fn page_of_user(ask: &AdminRequest) -> Result<Vec<Mxc>> {
    let (paging, rows) = rows_of_user(ask)?;
    paging.cut(rows).0.iter().map(|row| Mxc::new(ask.admin.hs.name().as_str(), &row.media_id)).collect()
}

fn unused(ask: &AdminRequest, local: bool) -> Result<Vec<Mxc>> {
    #[derive(Deserialize)]
    struct Filter {
        before_ts: u64,
        size_gt: Option<u64>,
        keep_profiles: Option<bool>,
    }
    let Filter { before_ts, size_gt, keep_profiles } = ask.query()?;
    if before_ts < EARLIEST_MS {
        return Err(Error::invalid_param("before_ts is in milliseconds, and that one is in 1970."));
    }
    let kept = if local && keep_profiles != Some(false) { ask.admin.media().avatars()? } else { Default::default() };
    let mut found = ask.admin.media().unused_media(local, before_ts)?;
    found.retain(|stored| {
        stored.record.file.as_ref().map(|file| file.length) > size_gt && !kept.contains(&stored.mxc.uri())
    });
    Ok(found.into_iter().map(|stored| stored.mxc).collect())
}

async fn quarantine(ask: AdminRequest, quarantined: bool) -> Result<()> {
    ask.admin.media().quarantine(vec![Mxc::new(&ask.args[0], &ask.args[1])?], quarantined).await.map(drop)
}

async fn quarantine_all(ask: AdminRequest, choose: Choice) -> Result<Json> {
    let (admin, media) = (ask.admin.clone(), blocking(ask, choose).await?);
    Json::field("num_quarantined", admin.media().quarantine(media, true).await?)
}

async fn protect(ask: AdminRequest, protected: bool) -> Result<()> {
    ask.admin.media().protect(Mxc::new(ask.admin.hs.name().as_str(), &ask.args[0])?, protected).await
}

/// Gives the IDs of what was deleted.
async fn delete(ask: AdminRequest, choose: Choice) -> Result<Vec<String>> {
    let (admin, media) = (ask.admin.clone(), blocking(ask, choose).await?);
    admin.media().delete_media(media).await
}

async fn delete_all(ask: AdminRequest, choose: Choice) -> Result<Json> {
    whole("deleted_media", delete(ask, choose).await?)
}

async fn delete_one(ask: AdminRequest) -> Result<Json> {
    let deleted = delete(ask, |ask| Ok(vec![Mxc::new(&ask.args[0], &ask.args[1])?])).await?;
    if deleted.is_empty() { Err(weft_media::missing()) } else { whole("deleted_media", deleted) }
}
