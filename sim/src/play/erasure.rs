//! An account is erased, in a room that no other step touches.

use http::Method;
use serde_json::{Value, json};

use super::Stage;
use crate::{
    Checker,
    cluster::{Client, encoded, server_name, text},
};

impl Stage {
    pub(super) async fn erase(&self, server: usize, latecomer: usize) -> anyhow::Result<()> {
        let (client, serial) = (&self.cluster.client, self.serial());
        let (word, nothing) = (format!("erased{serial}x"), json!({}));
        let keeper = client.register(server, &format!("keeper{serial}")).await?;
        let leaver = client.register(server, &format!("leaver{serial}")).await?;
        let late = client.register(latecomer, &format!("late{serial}")).await?;
        let room = text(&client.post(&keeper, "/createRoom", &json!({"preset": "public_chat"})).await?["room_id"])?;
        let join = format!("/join/{}?via={}", encoded(&room), server_name(server));
        self.insist(&leaver, Method::POST, &join, &nothing).await?;
        let message = json!({"msgtype": "m.text", "body": word});
        self.insist(&leaver, Method::PUT, &format!("/rooms/{room}/send/m.room.message/1"), &message).await?;
        let identifier = json!({"type": "m.id.user", "user": leaver.id});
        let auth = json!({"type": "m.login.password", "identifier": identifier, "password": Client::PASSWORD});
        client.post(&leaver, "/account/deactivate", &json!({"erase": true, "auth": auth})).await?;
        self.insist(&late, Method::POST, &join, &nothing).await?;
        for (user, may_see) in [(&late, false), (&keeper, true)] {
            let path = format!("/rooms/{room}/messages?dir=b&limit=50");
            let sees = self.insist(user, Method::GET, &path, &Value::Null).await?.to_string().contains(&word);
            if sees != may_see {
                let what = if sees { "joined later, and is shown" } else { "was there, and is no longer shown" };
                let message = format!("{} {what} a message of the erased {}", user.id, leaver.id);
                self.cluster.journal.violation(Checker::Privacy.says(message).on(user.server));
            }
        }
        self.cluster.journal.mark("erasure", 1);
        Ok(())
    }
}
