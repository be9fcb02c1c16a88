//! What users do beside a room's events: files, look-ups on other servers, and messages that are sent later.

use std::time::Duration;

use anyhow::ensure;
use http::Method;
use serde_json::{Value, json};

use super::{Room, Stage};
use crate::{
    Checker,
    cluster::{Reply, encoded, server_name, text},
    plan::Person,
};

const DELAYED: &str = "/_matrix/client/unstable/org.matrix.msc4140/delayed_events";

impl Stage {
    /// Has `reader` ask for what `owner`'s server has acknowledged. It may be out of reach, but not gone or changed.
    async fn read_back(
        &self,
        reader: Person,
        owner: Person,
        path: &str,
        fits: impl Fn(&Value) -> bool,
    ) -> anyhow::Result<()> {
        let Reply { status, body } =
            self.cluster.client.call(&self.users[&reader], Method::GET, path, &Value::Null).await?;
        ensure!(status < 500, "{status} {}", body["error"]);
        if status != 200 || !fits(&body) {
            let message = format!("{reader} asks for {path}, which {owner} stored, and gets {status} {body}");
            self.cluster.journal.violation(Checker::Durability.says(message).on(owner.server));
        }
        Ok(())
    }

    pub(super) async fn share_file(&self, user: Person, target: Person) -> anyhow::Result<()> {
        let file = json!({"file": self.serial()});
        let uploaded = self.insist(&self.users[&user], Method::POST, "/_matrix/media/v3/upload", &file).await?;
        let path = text(&uploaded["content_uri"])?.replace("mxc:/", "/_matrix/client/v1/media/download");
        self.read_back(target, user, &path, |body| *body == file).await?;
        self.cluster.journal.mark("remote_media", (user.server != target.server).into());
        Ok(())
    }

    /// `target` sets a profile field and names the room. `user` looks both up, and browses what else there is.
    pub(super) async fn look_up(&self, user: Person, target: Person, room: &Room) -> anyhow::Result<()> {
        let (serial, owner, server) = (self.serial(), &self.users[&target], server_name(target.server));
        let field = format!("org.example.f{serial}");
        let path = format!("/profile/{}/{field}", encoded(&owner.id));
        self.insist(owner, Method::PUT, &path, &json!({&field: serial})).await?;
        self.read_back(user, target, &path, |body| body[&field] == serial).await?;
        let path = format!("/directory/room/{}", encoded(&format!("#r{serial}:{server}")));
        self.insist(owner, Method::PUT, &path, &json!({"room_id": room.id})).await?;
        // Each server moves its aliases to the room that replaces this one, once it is in that.
        let moved = |id: &Value| id.is_string() && room.is_upgraded.get();
        self.read_back(user, target, &path, |body| body["room_id"] == room.id || moved(&body["room_id"])).await?;
        self.cluster.journal.mark("remote_look_up", (user.server != target.server).into());
        let in_room = |rest: &str| format!("/_matrix/client/v1{}", room.path(rest));
        for path in
            [format!("/publicRooms?server={server}"), in_room("/hierarchy"), in_room("/timestamp_to_event?dir=f&ts=0")]
        {
            self.insist(&self.users[&user], Method::GET, &path, &Value::Null).await?;
        }
        Ok(())
    }

    /// Calls until there is a verdict, so that nothing is left scheduled when the checkers run.
    async fn persist(&self, user: Person, method: Method, path: &str, body: &Value) -> anyhow::Result<Reply> {
        loop {
            match self.cluster.client.call(&self.users[&user], method.clone(), path, body).await {
                Ok(reply) if reply.status < 500 => return Ok(reply),
                outcome if self.cluster.is_dead(user.server) => return outcome,
                _ => self.cluster.sleep(Duration::from_secs(1)).await,
            }
        }
    }

    /// Schedules a message, and asks for it to be sent just as it falls due.
    pub(super) async fn say_later(&self, user: Person, room: &Room, ms: u64) -> anyhow::Result<()> {
        let serial = self.serial();
        let body = format!("message {serial}");
        let path = room.path(&format!("/send/m.room.message/{serial}?org.matrix.msc4140.delay={ms}"));
        let scheduled = self.persist(user, Method::PUT, &path, &json!({"msgtype": "m.text", "body": body})).await?;
        let id = text(&scheduled.ok()?["delay_id"])?;
        self.cluster.sleep(Duration::from_millis(ms)).await;
        for action in ["send", "cancel"] {
            self.persist(user, Method::POST, &format!("{DELAYED}/{id}/{action}"), &json!({})).await?;
        }
        // Nobody else is sure to have the right to speak by then.
        room.promised.borrow_mut().extend(room.anchors.contains(&user).then_some(body));
        self.cluster.journal.mark("delayed_event", 1);
        Ok(())
    }
}
