//! Plays a plan at the servers, as their users and as the network.

use std::{cell::RefCell, rc::Rc, time::Duration};

use anyhow::Context;
use http::Method;
use serde_json::{Value, json};
use weft_runtime::Runtime;

use crate::{
    Journal, Plan, check,
    client::{Client, User, encoded},
    plan::{Action, Step, UserNo},
    world::{Crashes, server_name},
};

/// The gap between steps. Actions take longer, so they overlap each other and the faults.
const BEAT: Duration = Duration::from_millis(15);
const ATTEMPTS: usize = 5;

pub struct Stage {
    pub plan: Plan,
    pub rt: Runtime,
    pub journal: Journal,
    pub client: Client,
    pub users: Vec<User>,
    /// The room's ID, encoded for a path.
    pub room: String,
    /// Each event that a server acknowledged, with its sender.
    pub acknowledged: RefCell<Vec<(UserNo, String)>>,
}

pub fn text(value: &Value) -> anyhow::Result<String> {
    value.as_str().map(str::to_owned).with_context(|| format!("{value} is not a string"))
}

pub async fn play(plan: Plan, rt: Runtime, journal: Journal, crashes: Crashes) -> anyhow::Result<()> {
    let stage = Rc::new(Stage::set_up(plan, rt, journal).await?);
    let servers = 0..stage.plan.servers;
    let links = || servers.clone().flat_map(|a| (0..a).map(move |b| (a, b)));
    let mut actions = Vec::new();
    for (index, step) in stage.plan.steps.iter().cloned().enumerate() {
        match step {
            Step::Act(user, action) => {
                let stage = stage.clone();
                actions.push(tokio::task::spawn_local(async move { stage.act(index, user, &action).await }));
            }
            Step::Partition(side) => {
                let across = links().filter(|(a, b)| side.contains(a) != side.contains(b));
                across.for_each(|(a, b)| turmoil::partition(server_name(a), server_name(b)));
                stage.journal.mark("partition", 1);
            }
            Step::Heal => {
                links().for_each(|(a, b)| turmoil::repair(server_name(a), server_name(b)));
                stage.journal.mark("heal", 1);
            }
            Step::Crash(server) => {
                crashes.borrow_mut().push(server);
                stage.journal.mark("crash", 1);
            }
            Step::Wait { millis } => stage.rt.clock.sleep(Duration::from_millis(millis)).await,
        }
        stage.rt.clock.sleep(BEAT).await;
    }
    for action in actions {
        action.await??;
    }
    check::all(&stage).await
}

impl Stage {
    async fn set_up(plan: Plan, rt: Runtime, journal: Journal) -> anyhow::Result<Self> {
        let client = Client::new(&rt, journal.clone())?;
        rt.clock.sleep(Duration::from_millis(100)).await;
        let mut users = Vec::new();
        for number in 0..plan.servers * 2 {
            let nobody = User { server: number / 2, id: String::new(), token: String::new() };
            let body =
                json!({"username": format!("u{number}"), "password": "secret", "auth": {"type": "m.login.dummy"}});
            let account = client.call(&nobody, Method::POST, "/register", &body).await?.ok()?;
            users.push(User { id: text(&account["user_id"])?, token: text(&account["access_token"])?, ..nobody });
        }
        // From version 12 the creator's power is implicit, and may not be listed.
        let moderators = users.iter().step_by(2).skip(usize::from(plan.room_version >= 12));
        let levels: serde_json::Map<_, _> = moderators.map(|user| (user.id.clone(), json!(100))).collect();
        let version = plan.room_version.to_string();
        let body = json!({"preset": "public_chat", "room_version": version, "power_level_content_override": {"users": levels}});
        let room = encoded(&text(&client.call(&users[0], Method::POST, "/createRoom", &body).await?.ok()?["room_id"])?);
        for user in &users[1..] {
            client.call(user, Method::POST, &format!("/join/{room}?via={}", server_name(0)), &json!({})).await?.ok()?;
        }
        rt.clock.sleep(Duration::from_secs(1)).await;
        Ok(Self { plan, rt, journal, client, users, room, acknowledged: RefCell::default() })
    }

    /// The room may refuse an action, and a crash may cut one off. Neither is a fault.
    pub async fn act(&self, step: usize, number: UserNo, action: &Action) -> anyhow::Result<()> {
        let (user, room) = (&self.users[number], format!("/rooms/{}", self.room));
        let (method, path, body) = match action {
            Action::Say => (
                Method::PUT,
                format!("/send/m.room.message/{step}"),
                json!({"msgtype": "m.text", "body": step.to_string()}),
            ),
            Action::SetState(kind) => (Method::PUT, format!("/state/{kind}"), json!({"step": step})),
            Action::SetPower(target, level) => {
                let path = "/state/m.room.power_levels".to_owned();
                let Ok(mut levels) = self.client.get(user, &format!("{room}{path}")).await else { return Ok(()) };
                levels["users"][&self.users[*target].id] = json!(level);
                (Method::PUT, path, levels)
            }
            Action::Moderate(verb, target) => {
                (Method::POST, format!("/{verb}"), json!({"user_id": self.users[*target].id}))
            }
            Action::Join => (Method::POST, "/join".to_owned(), json!({})),
            Action::Leave => (Method::POST, "/leave".to_owned(), json!({})),
        };
        for _ in 0..ATTEMPTS {
            if let Ok(reply) = self.client.call(user, method.clone(), &format!("{room}{path}"), &body).await {
                if !matches!(reply.status, 200 | 403 | 502) {
                    self.journal
                        .violation(format!("step {step}, {action:?}, was answered {} {}", reply.status, reply.body));
                }
                self.acknowledged.borrow_mut().extend(text(&reply.body["event_id"]).map(|id| (number, id)));
                break;
            }
            self.rt.clock.sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }
}
