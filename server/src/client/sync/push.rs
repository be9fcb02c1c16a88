//! Push rules, pushers and the list of notifications.

use http::{Method, Response};
use ruma::api::client::push::{
    delete_pushrule::v3 as delete_rule, get_notifications::v3 as notifications, get_pushers::v3 as pushers,
    get_pushrule::v3 as rule, get_pushrule_actions::v3 as actions, get_pushrule_enabled::v3 as enabled,
    set_pusher::v3 as set_pusher, set_pushrule::v3 as set_rule, set_pushrule_actions::v3 as set_actions,
    set_pushrule_enabled::v3 as set_enabled,
};
use ruma::api::error::ErrorCode;
use weft_accounts::user::Callers;
use weft_actors::Hs;
use weft_room::Viewer;
use weft_store::{Error, Result};
use weft_sync::push::{self, rules};

use crate::{
    client::untyped::{AnyAnswer, AsSent},
    http::{Body, Call, Class, Json, Router, json},
};

pub fn routes(router: &mut Router) {
    let mut router = router.open_to(Callers::SUSPENDED);
    router.add(rule).add(set_rule).add(delete_rule).add(actions).add(set_actions).add(enabled).add(set_enabled);
    router.add(pushers).add(set_pusher).classed(Class::Costly, |router| router.add(notifications));
    // ruma's types would leave out each kind that has no rules.
    for version in ["r0", "v3"] {
        router.raw(Method::GET, &format!("/_matrix/client/{version}/pushrules/"), |call, viewer| {
            all(call, viewer, false)
        });
        router.raw(Method::GET, &format!("/_matrix/client/{version}/pushrules/global/"), |call, viewer| {
            all(call, viewer, true)
        });
        router.raw(Method::GET, &format!("/_matrix/client/{version}/pushrules/global/{{kind}}/"), of_kind);
        for method in [Method::GET, Method::PUT, Method::DELETE] {
            router.raw(method, &format!("/_matrix/client/{version}/pushrules/{{*rest}}"), malformed);
        }
        router.raw(Method::PUT, &format!("/_matrix/client/{version}/pushrules/global/{{kind}}/"), malformed);
    }
}

async fn all(call: Call, viewer: Viewer, scoped: bool) -> Result<Response<Body>> {
    let rules = rules::all(&call.hs.reader(), &viewer.user)?;
    json(if scoped { &rules["global"] } else { &rules })
}

/// The spec has no such route, but Synapse serves it.
async fn of_kind(call: Call, viewer: Viewer) -> Result<Response<Body>> {
    let rules = rules::all(&call.hs.reader(), &viewer.user)?;
    json(rules["global"].get(&call.args[0]).ok_or_else(|| Error::invalid_param("There is no such kind of rule."))?)
}

/// A 404 would say that the rule does not exist, or that the server has no push rules.
async fn malformed(_: Call, _: Viewer) -> Result<Response<Body>> {
    let form = "A rule's path is /pushrules/global/KIND/ID, and /enabled or /actions may follow.";
    Err(Error::bad_request(ErrorCode::Unrecognized, form))
}

async fn rule(hs: Hs, viewer: Viewer, AnyAnswer(request): AnyAnswer<rule::Request>) -> Result<Json> {
    Json::of(rules::get(&hs.reader(), &viewer.user, &request.kind, &request.rule_id)?)
}

async fn set_rule(hs: Hs, viewer: Viewer, sent: AsSent<set_rule::Request>) -> Result<set_rule::Response> {
    let (body, request) = (sent.body()?, sent.parsed);
    rules::put(&hs, &viewer.user, request.rule, body, request.after, request.before).await?;
    Ok(set_rule::Response::new())
}

async fn delete_rule(hs: Hs, viewer: Viewer, request: delete_rule::Request) -> Result<delete_rule::Response> {
    rules::remove(&hs, &viewer.user, request.kind, request.rule_id).await?;
    Ok(delete_rule::Response::new())
}

async fn actions(hs: Hs, viewer: Viewer, AnyAnswer(request): AnyAnswer<actions::Request>) -> Result<Json> {
    Json::field("actions", rules::get(&hs.reader(), &viewer.user, &request.kind, &request.rule_id)?.get("actions"))
}

async fn set_actions(hs: Hs, viewer: Viewer, sent: AsSent<set_actions::Request>) -> Result<set_actions::Response> {
    let (body, request) = (sent.body()?, sent.parsed);
    rules::set_actions(&hs, &viewer.user, request.kind, request.rule_id, request.actions, body).await?;
    Ok(set_actions::Response::new())
}

async fn enabled(hs: Hs, viewer: Viewer, request: enabled::Request) -> Result<enabled::Response> {
    let rule = rules::get(&hs.reader(), &viewer.user, &request.kind, &request.rule_id)?;
    Ok(enabled::Response::new(rule.get("enabled").is_some_and(|enabled| enabled == true)))
}

async fn set_enabled(hs: Hs, viewer: Viewer, request: set_enabled::Request) -> Result<set_enabled::Response> {
    rules::set_enabled(&hs, &viewer.user, request.kind, request.rule_id, request.enabled).await?;
    Ok(set_enabled::Response::new())
}

async fn pushers(hs: Hs, viewer: Viewer, _: pushers::Request) -> Result<pushers::Response> {
    push::pushers(&hs.reader(), &viewer.user).map(pushers::Response::new)
}

async fn set_pusher(hs: Hs, viewer: Viewer, request: set_pusher::Request) -> Result<set_pusher::Response> {
    push::set_pusher(&hs, viewer, request.action).await?;
    Ok(set_pusher::Response::new())
}

async fn notifications(hs: Hs, viewer: Viewer, request: notifications::Request) -> Result<notifications::Response> {
    push::notifications(&hs, viewer, request).await
}
