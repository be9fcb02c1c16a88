//! `/health` and `/metrics`, which each node answers of itself.

use std::{fmt::Write, net::IpAddr};

use http::{Method, Response, StatusCode, header::CONTENT_TYPE, request::Parts};
use ruma::api::error::ErrorCode;
use weft_store::{Error, Result, limits::overloaded};

use super::{
    front::PATIENCE,
    line::LONGEST_WAIT,
    node::{Node, Role},
};
use crate::http::{Body, Router, full};

/// Such a request does not show that clients can reach this node.
pub fn is_monitoring(router: &Router, peer: IpAddr, request: &Parts) -> bool {
    std::ptr::eq(router, &*crate::METRICS) || request.uri.path() == "/health" && peer.to_canonical().is_loopback()
}

/// `None` for a request that is for the homeserver.
pub async fn answer(node: &Node, router: &Router, request: &Parts) -> Option<Result<Response<Body>>> {
    let is_read = matches!(request.method, Method::GET | Method::HEAD);
    let is_for_metrics = std::ptr::eq(router, &*crate::METRICS);
    Some(match request.uri.path() {
        "/health" if is_read => {
            let outcome = health(node).await;
            let (role, lag) = (node.role_name(), node.member.lag());
            let outcome = outcome.map_err(|error| error.with("role", role).with("lag", lag));
            outcome.map(|()| Response::new(full(format!("OK\nrole: {role}\nlag: {lag}\n"))))
        }
        "/metrics" if is_read && is_for_metrics => {
            let response = Response::builder().header(CONTENT_TYPE, crate::metrics::FORMAT);
            response.body(full(metrics(node))).map_err(Error::invariant)
        }
        _ if is_for_metrics => {
            Err(Error::refuse(StatusCode::NOT_FOUND, ErrorCode::Unrecognized, "Unrecognized request."))
        }
        _ => return None,
    })
}

async fn health(node: &Node) -> Result<()> {
    let unwell = |message| Error::refuse(StatusCode::SERVICE_UNAVAILABLE, ErrorCode::Unknown, message);
    if *node.stopping.borrow() {
        return Err(overloaded());
    }
    // A node that holds its requests through a change of leader is well. Else a balancer would drop every node at once.
    let (in_step, now) = (*node.member.in_step.lock(), node.member.rt.clock.uptime());
    match node.role() {
        Role::Seeking(_) | Role::Follower(_) if in_step.is_some_and(|then| now < then + LONGEST_WAIT + PATIENCE) => {
            Ok(())
        }
        Role::Seeking(_) => Err(unwell("This node knows of no leader.")),
        Role::Leader(leading) => {
            leading.gate.check_room()?;
            leading.term.run(leading.gate.hs.check_health()).await.ok_or_else(|| unwell("The lease is lost."))?
        }

        Role::Follower(_) => Err(unwell("This node is behind its leader, or can't reach it.")),
    }
}

fn metrics(node: &Node) -> String {
    let mut text = String::new();
    let mut gauge = |name: &str, help: &str, values: &[(String, u64)]| {
        let _ = writeln!(text, "# HELP weft_cluster_{name} {help}.\n# TYPE weft_cluster_{name} gauge");
        for (labels, value) in values {
            let _ = writeln!(text, "weft_cluster_{name}{labels} {value}");
        }
    };
    let (member, now) = (&node.member, node.role_name());
    gauge(
        "role",
        "What this node is now",
        &Node::ROLES.map(|role| (format!("{{role=\"{role}\"}}"), (role == now).into())),
    );
    gauge("applied_entries", "Entries of the log that this node has", &[(String::new(), member.replica.index())]);
    gauge("lag_entries", "Entries that this node knows of and lacks", &[(String::new(), member.lag())]);
    text + &node.role().gate().map_or_else(|| "# EOF\n".to_owned(), |gate| gate.hs.render_metrics())
}
