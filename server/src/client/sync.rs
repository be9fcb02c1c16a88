//! `/sync` and its filters.

use ruma::{
    UserId,
    api::client::{
        filter::{create_filter::v3 as create_filter, get_filter::v3 as get_filter},
        sync::sync_events::v3 as sync,
    },
};
use weft_actors::{Error, Hs, Result, room::Viewer, user};

use crate::http::Router;

pub fn routes(router: &mut Router) {
    router.add(sync).add(create_filter).add(get_filter);
}

async fn sync(hs: Hs, viewer: Viewer, request: sync::Request) -> Result<sync::Response> {
    weft_actors::sync::sync(&hs, &viewer, request).await
}

fn own<'a>(viewer: &Viewer, user: &'a UserId) -> Result<&'a UserId> {
    if viewer.user == user { Ok(user) } else { Err(Error::forbidden("Those are another user's filters.")) }
}

async fn create_filter(hs: Hs, viewer: Viewer, request: create_filter::Request) -> Result<create_filter::Response> {
    user::save_filter(&hs, own(&viewer, &request.user_id)?, &request.filter).await.map(create_filter::Response::new)
}

async fn get_filter(hs: Hs, viewer: Viewer, request: get_filter::Request) -> Result<get_filter::Response> {
    user::load_filter(&hs, own(&viewer, &request.user_id)?, &request.filter_id).map(get_filter::Response::new)
}
