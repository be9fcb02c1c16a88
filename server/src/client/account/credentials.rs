//! Credentials for other services: OpenID and TURN.

use ruma::{
    api::client::{account::request_openid_token::v3 as openid_token, voip::get_turn_server_info::v3 as turn_server},
    authentication::TokenType,
};
use weft_accounts::{openid, turn, user::Callers};
use weft_actors::Hs;
use weft_room::Viewer;
use weft_store::{Error, Result};

use crate::http::Router;

pub fn routes(router: &mut Router) {
    router.open_to(Callers::SUSPENDED).add(openid_token).add(turn_server);
}

async fn openid_token(hs: Hs, viewer: Viewer, request: openid_token::Request) -> Result<openid_token::Response> {
    if request.user_id != viewer.user {
        return Err(Error::forbidden("You may ask only for your own token."));
    }
    let token = openid::issue(&hs, &viewer.user).await?;
    Ok(openid_token::Response::new(token, TokenType::Bearer, hs.name().to_owned(), openid::LIFETIME))
}

async fn turn_server(hs: Hs, viewer: Viewer, _: turn_server::Request) -> Result<turn_server::Response> {
    turn::credentials(&hs, &viewer.user)
}
