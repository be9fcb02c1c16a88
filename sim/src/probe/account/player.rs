//! Carries out the model's steps, and holds each answer against its pattern.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, anyhow};
use bytes::Bytes;
use http::{Request, header};
use serde_json::Value;
use tokio::task::spawn_local;
use weft_oracle::account::{Ask, Health, Mismatch, Model, Names, Outside, Pages, Step, describe};
use weft_store::outbound::{Limits, Outbound, Target};

use crate::{
    check::health,
    cluster::{Cluster, PORT, Reply, encoded, items, server_name},
    journal::now,
    probe::broken,
};

/// The model leaves this long for each probe.
const PATIENCE: Duration = Duration::from_secs(10);
const LIMITS: Limits = Limits { time: PATIENCE, bytes: 4 << 20 };
const MAX_PAGES: usize = 1000;
const SHOWN_CHARS: usize = 1500;
/// The headers that a download is judged by.
const HEADERS: [&str; 3] = ["content-type", "content-disposition", "x-content-type-options"];

pub struct Player {
    pub cluster: Cluster,
    outbound: Outbound,
    names: RefCell<Names>,
    pub(super) outside: RefCell<Outside>,
    pub(super) when_asked: Cell<Option<Box<Ask>>>,
    /// When a server last called the script's host.
    pub(super) last_called: Cell<Duration>,
}

impl Player {
    pub async fn start(cluster: Cluster) -> anyhow::Result<Rc<Self>> {
        let outbound = Outbound::new(&cluster.rt, &["0.0.0.0/0".parse()?]);
        let (names, outside, when_asked, last_called) = Default::default();
        let player = Rc::new(Self { cluster, outbound, names, outside, when_asked, last_called });
        spawn_local(player.clone().listen());
        Ok(player)
    }

    /// Does all that the model wants done before its next probe, and says whether all held.
    pub async fn catch_up(&self, model: &mut Model, after: &str) -> anyhow::Result<bool> {
        while let Some(steps) = model.next(now().as_millis().try_into()?) {
            if !self.follow(steps, after).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Says whether all held. `after` is what led to the steps.
    pub async fn follow(&self, steps: Vec<Step>, after: &str) -> anyhow::Result<bool> {
        for step in steps {
            match step {
                Step::Ask(ask) if !self.judge(&ask, after).await? => return Ok(false),
                Step::Ask(_) => {}
                Step::WhenAsked(ask) => self.when_asked.set(Some(ask)),
                Step::RegisterAdmin { name, token } => {
                    let admin = self.cluster.client.register_admin(0, name).await?;
                    self.names.borrow_mut().bind(token, admin.token);
                }
                Step::Rest if !self.rest().await => {
                    let seen = format!("work left after {PATIENCE:?}");
                    self.cluster.journal.violation(broken("rest", format!("after {after}"), "idle servers", seen));
                    return Ok(false);
                }
                Step::Rest => {}
                Step::Wait { ms } => self.cluster.sleep(Duration::from_millis(ms)).await,
                Step::Restart { servers, skew_ms, closed } => self.restart(&servers, skew_ms.try_into()?, closed).await,
                Step::Outside(health) => self.set_health(health).await,
                Step::Poison(event) => {
                    self.outside.borrow_mut().poison = Some(self.names.borrow().fill(&event).into_owned());
                }
                Step::Heard { gateway, bridge } => {
                    let heard = self.outside.borrow_mut().take();
                    for ((rule, pattern), heard) in [("push", gateway), ("bridge", bridge)].into_iter().zip(heard) {
                        if let Err(mismatch) = self.names.borrow_mut().fit(&pattern, &heard) {
                            self.report(rule, format!("after {after}, what was sent"), mismatch, None);
                            return Ok(false);
                        }
                    }
                }
                Step::Mark(name) => self.cluster.journal.mark(name, 1),
            }
        }
        Ok(true)
    }

    /// A write that wakes a worker may be under way at the end of one tick, so it takes two with nothing to do.
    async fn rest(&self) -> bool {
        let (start, mut calm) = (now(), 0);
        while calm < 2 && now() - start < PATIENCE {
            self.cluster.sleep(self.cluster.tick).await;
            calm = if self.cluster.busy().next().is_none() { calm + 1 } else { 0 };
        }
        calm == 2
    }

    async fn restart(&self, servers: &[usize], skew_ms: i64, closed: bool) {
        self.cluster.machines[0].closed.set(closed);
        servers.iter().for_each(|server| self.cluster.machines[*server].crash(0, self.cluster.tick * 3));
        self.cluster.sleep(self.cluster.tick * 2).await;
        self.cluster.machines.iter().for_each(|machine| machine.set_clock(skew_ms));
        self.cluster.until_up().await;
        self.outbound.close_idle();
    }

    /// A gateway that comes back between a pusher's first push and its second gets them out of order, so it waits.
    async fn set_health(&self, health: Health) {
        let is_between_rounds = async || health != Health::Up || now() - self.last_called.get() > self.cluster.tick * 3;
        self.cluster.within(Duration::from_secs(2), is_between_rounds).await;
        self.outside.borrow_mut().health = health;
    }

    fn report(&self, rule: &str, about: String, Mismatch { at, expected, seen }: Mismatch, server: Option<usize>) {
        let [expected, seen] = [expected, seen].map(|text| String::from_iter(text.chars().take(SHOWN_CHARS)));
        let about = if at.is_empty() { about } else { format!("{about}, at {at}") };
        self.cluster.journal.violation(crate::Violation { server, ..broken(rule, about, expected, seen) });
    }

    /// Makes the request, and says whether its answer is a right one.
    pub(super) async fn judge(&self, ask: &Ask, after: &str) -> anyhow::Result<bool> {
        let Reply { status, body } = self.fetch(ask).await.with_context(|| format!("after {after}, {}", ask.line))?;
        let right = if ask.refusals.is_empty() { std::slice::from_ref(&ask.success) } else { &ask.refusals };
        let (mut names, mut closest) = (self.names.borrow_mut(), None);
        for (_, pattern) in right.iter().filter(|(wanted, _)| *wanted == status) {
            match names.fit(pattern, &body) {
                Ok(()) => return Ok(true),
                Err(mismatch) => closest = Some(mismatch),
            }
        }
        let mismatch = closest.unwrap_or_else(|| {
            let right = Vec::from_iter(right.iter().map(|(status, pattern)| format!("{status} {pattern}")));
            let expected = names.fill(&right.join(" or ")).into_owned();
            Mismatch { at: String::new(), expected, seen: format!("{status} {body}") }
        });
        let asker = ask.user.map_or("someone".to_owned(), |user| format!("{user:?}"));
        let about = format!("after {after}, {asker} asked hs{} to {}", ask.server, names.fill(&ask.line));
        self.report(ask.rule, about, mismatch, Some(ask.server));
        Ok(false)
    }

    /// All pages as one.
    async fn fetch(&self, ask: &Ask) -> anyhow::Result<Reply> {
        let Some(Pages { list, next: (field, parameter), limit }) = ask.pages else { return self.send(ask, &[]).await };
        let (mut all, mut extra) = (Vec::new(), vec![("limit", limit.to_string())]);
        for _ in 0..MAX_PAGES {
            let mut page = self.send(ask, &extra).await?;
            if page.status != 200 {
                return Ok(page);
            }
            anyhow::ensure!(items(&page.body[list]).len() <= limit, "a page has more than {limit}: {}", page.body);
            all.extend_from_slice(items(&page.body[list]));
            let Some(token) = page.body[field].as_str() else {
                page.body = serde_json::json!({list: all});
                return Ok(page);
            };
            extra.splice(1.., [(parameter, token.to_owned())]);
        }
        Err(anyhow!("the pages never end"))
    }

    fn request(&self, ask: &Ask, extra: &[(&'static str, String)]) -> anyhow::Result<Request<Bytes>> {
        let names = self.names.borrow();
        let (method, path) = ask.line.split_once(' ').context("a request has no method")?;
        let prefix = if path.starts_with("/_") { "" } else { "/_matrix/client/v3" };
        let mut uri = format!("{prefix}{}", names.fill_with(path, encoded));
        for (name, value) in ask.query.iter().chain(extra) {
            uri += &format!("{}{name}={}", if uri.contains('?') { '&' } else { '?' }, encoded(&names.fill(value)));
        }
        let mut request = Request::builder().method(method).uri(uri).header(header::HOST, server_name(ask.server));
        if let Some(token) = &ask.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", names.fill(token)));
        }
        Ok(match &ask.file {
            Some((kind, bytes)) => request.header(header::CONTENT_TYPE, *kind).body(bytes.clone().into())?,
            None if ask.body.is_null() => request.body(Bytes::new())?,
            None => request.body(names.fill(&ask.body.to_string()).into_owned().into())?,
        })
    }

    async fn send(&self, ask: &Ask, extra: &[(&'static str, String)]) -> anyhow::Result<Reply> {
        let (target, journal) =
            (Target { host: server_name(ask.server), port: PORT, tls_name: None }, &self.cluster.journal);
        let response =
            self.outbound.send(&target, self.request(ask, extra)?, LIMITS).await.map_err(|cause| anyhow!(cause))?;
        let (head, bytes) = response.into_parts();
        journal.record(&bytes);
        let mut body: Value = match head.headers.contains_key(header::CONTENT_DISPOSITION) {
            true => describe(&bytes),
            false => serde_json::from_slice(&bytes)?,
        };
        for name in HEADERS.into_iter().filter(|_| head.headers.contains_key(header::CONTENT_DISPOSITION)) {
            body[name] = head.headers.get(name).and_then(|value| value.to_str().ok()).into();
        }
        let reply = Reply { status: head.status.as_u16(), body };
        tracing::debug!(user = ?ask.user, "{}: {} {}", ask.line, reply.status, reply.body);
        health::of_reply(journal, ask.server, &ask.line, &reply);
        Ok(reply)
    }
}
