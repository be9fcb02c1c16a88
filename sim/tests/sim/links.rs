//! A link against a peer that fails for hours.

use std::{cell::RefCell, net::Ipv4Addr, rc::Rc, time::Duration};

use anyhow::ensure;
use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::task::spawn_local;
use weft_sim::{
    Status,
    cluster::{OUTSIDE, Simulation, items},
};

const PORT: u16 = 9000;
const LETTERS: [&str; 5] = ["first", "second", "poison", "fourth", "fifth"];

/// Sends [`LETTERS`] to a peer that answers 500 whenever `fails` says so of the hours gone by and the transaction.
/// Gives those that it took.
fn taken(fails: fn(u64, &str) -> bool) -> Vec<Value> {
    let taken = Rc::new(RefCell::new(Vec::new()));
    let record = taken.clone();
    let simulation = Simulation { tick: Duration::from_millis(500), ..Simulation::new(1, 1) };
    let report = simulation.run(async move |cluster| {
        let user = format!("@ben:{OUTSIDE}:{PORT}");
        let (listener, to) =
            (cluster.rt.network.listen((Ipv4Addr::UNSPECIFIED, PORT).into(), None).await?, user.clone());
        let answer = Rc::new(async move |request: Request<Incoming>| {
            let body: Value = serde_json::from_slice(&request.collect().await?.to_bytes())?;
            let failed = fails(turmoil::elapsed().as_secs() / 3600, &body.to_string());
            let letters = items(&body["edus"]).iter().map(|edu| edu["content"]["messages"][&to]["*"]["text"].clone());
            record.borrow_mut().extend(letters.filter(|_| !failed));
            anyhow::Ok(Response::builder().status(if failed { 500 } else { 200 }).body(Full::new(Bytes::from("{}")))?)
        });
        spawn_local(async move {
            loop {
                let (stream, answer) = (listener.accept().await.unwrap().stream.await.unwrap().0, answer.clone());
                spawn_local(async move {
                    let service = service_fn(|request| answer(request));
                    http1::Builder::new().serve_connection(TokioIo::new(stream), service).await
                });
            }
        });
        let ann = cluster.client.register(0, "ann").await?;
        for text in LETTERS {
            let body = json!({"messages": {&user: {"*": {"text": text}}}});
            cluster.client.call(&ann, Method::PUT, &format!("/sendToDevice/a.note/{text}"), &body).await?.ok()?;
        }
        ensure!(cluster.until_quiet(Duration::from_secs(4 * 3600)).await, "the link is blocked");
        cluster.sleep(Duration::from_secs(2 * 3600)).await;
        Ok(())
    });
    assert_eq!(report.status, Status::Passed, "{report}");
    taken.take()
}

#[test]
fn an_item_that_a_peer_always_fails_on_is_set_aside_alone() {
    assert_eq!(taken(|_, body| body.contains("poison")), ["first", "second", "fourth", "fifth"]);
}

#[test]
fn nothing_is_dropped_for_a_peer_that_fails_on_everything_or_recovers_within_the_hour() {
    assert_eq!(taken(|hours, _| hours < 2), LETTERS);
    assert_eq!(taken(|hours, body| hours < 1 && body.contains("poison")), LETTERS);
}

#[test]
fn nothing_is_lost_to_a_peer_that_takes_only_empty_transactions_for_hours() {
    let mut taken = taken(|hours, body| hours < 2 && body.contains("a.note"));
    taken.sort_by_key(|letter| LETTERS.iter().position(|one| letter == one));
    assert_eq!(taken, LETTERS);
}
