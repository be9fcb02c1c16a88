//! A user asks for an event, and must get it or be refused, as the model says.

use http::Method;
use serde_json::{Value, json};
use weft_oracle::{
    Act,
    model::{MEMBER, Owed, REDACTION, Route},
};

use super::{
    HOMES, Lab, VISITOR,
    plan::{Deed, Who},
    site::OBSERVER,
};
use crate::{
    cluster::{encoded, server_name},
    plan::Person,
};

const RULE: &str = "a request is granted if the room allows it, and only then";

impl Lab {
    fn worded_for_http(&self, room: usize, deed: &Deed, act: &Act) -> (Method, String, Value) {
        let (site, serial) = (&self.sites[&room], self.serial);
        let enter = |verb| {
            let via = server_name(serial as usize % HOMES);
            (Method::POST, format!("/{verb}/{}?via={via}", encoded(&site.model.id)), json!({}))
        };
        let moderate = |verb| (Method::POST, site.path(verb), json!({"user_id": act.state_key}));
        let put = |rest: String, content: &Value| (Method::PUT, site.path(&rest), content.clone());
        match (deed, &act.state_key, act.content["redacts"].as_str()) {
            (Deed::Join, ..) => enter("join"),
            (Deed::Knock, ..) => enter("knock"),
            (Deed::Leave, ..) => (Method::POST, site.path("/leave"), json!({})),
            (Deed::Invite(_), ..) if !serial.is_multiple_of(3) => moderate("/invite"),
            (Deed::Kick(_), ..) => moderate("/kick"),
            (Deed::Ban(_), ..) => moderate("/ban"),
            (Deed::Unban(_), ..) => moderate("/unban"),
            (_, Some(key), _) => put(format!("/state/{}/{}", act.kind, encoded(key)), &act.content),
            (.., Some(target)) => put(format!("/redact/{}/{serial}", encoded(target)), &json!({})),
            _ => put(format!("/send/{}/{serial}", act.kind), &act.content),
        }
    }

    fn owed(&self, room: usize, deed: &Deed, act: &Act) -> anyhow::Result<Owed> {
        let site = &self.sites[&room];
        if matches!(deed, Deed::Garble(_)) {
            return Ok(Owed::Refusal(if site.model.is_joined(&act.sender) { &[400] } else { &[400, 403, 404] }));
        }
        let route = match deed {
            Deed::Kick(_) => Route::Kick,
            Deed::Unban(_) => Route::Unban,
            _ => Route::Plain,
        };
        let owed = site.model.owed(&self.vouched(act.clone(), room, &OBSERVER.id()), route)?;
        Ok(match deed {
            Deed::Join if !self.may_be_vouched_for(&act.sender, room) => Owed::Refusal(&[403]),
            Deed::Join | Deed::Knock => owed,
            _ if !site.is_away(&act.sender) => owed,
            Deed::Leave if site.outside.contains_key(&act.sender) => {
                if owed == Owed::Event {
                    owed
                } else {
                    Owed::Nothing
                }
            }
            Deed::Leave => Owed::Refusal(&[200, 403]),
            _ => Owed::Refusal(&[403, 404]),
        })
    }

    pub(super) async fn request(&mut self, user: Person, room: usize, deed: &Deed) -> anyhow::Result<()> {
        let Some(act) = self.act(Who::Person(user), room, deed).await? else { return Ok(()) };
        let ((method, path, body), owed) = (self.worded_for_http(room, deed, &act), self.owed(room, deed, &act)?);
        let reply = self.call(user, method.clone(), &path, &body).await?;
        self.expect_status(RULE, if let Owed::Refusal(statuses) = owed { statuses } else { &[200] }, &reply)?;
        self.mark(if reply.status == 200 { "request_granted" } else { "request_refused" });
        if act.state_key.is_none() && owed == Owed::Event && self.serial.is_multiple_of(5) {
            let again = self.call(user, method, &path, &body).await?;
            self.expect_json("a repeated request gives the same event", &reply.body, &again.body)?;
        }
        if *deed == Deed::Leave && self.sites[&room].is_away(&act.sender) {
            self.site(room).outside.remove(&act.sender);
        }

        let made = self.settle(room).await?;
        let events = made.iter().map(|place| &self.sites[&room].model.events[*place]);
        let events = Vec::from_iter(events.map(|entry| {
            let content = match act.kind {
                MEMBER if *deed != Deed::Rename => json!({"membership": entry.pdu["content"]["membership"]}),
                REDACTION if entry.pdu["redacts"].is_string() => json!({"redacts": entry.pdu["redacts"]}),
                _ => entry.pdu["content"].clone(),
            };
            json!([entry.id, entry.pdu["sender"], entry.pdu["type"], entry.pdu["state_key"], content])
        }));
        let id = reply.body.get("event_id").or(events.first().map(|event| &event[0]));
        let is_made = owed == Owed::Event || owed == Owed::Repeat && !made.is_empty();
        let expected = Vec::from_iter(is_made.then(|| json!([id, act.sender, act.kind, act.state_key, act.content])));
        self.expect_json("a request makes the event that it asks for, and no other", &json!(expected), &json!(events))
    }

    pub(super) async fn forget(&mut self, user: Person, room: usize) -> anyhow::Result<()> {
        let site = &self.sites[&room];
        let is_out = matches!(site.model.membership(&site.model.current, &user.id()), None | Some("leave" | "ban"));
        // The visitor may not know how its users stand.
        if user.server == VISITOR {
            return Ok(());
        }
        let reply = self.call(user, Method::POST, &site.path("/forget"), &json!({})).await?;
        self.expect_status("only a room that was left can be forgotten", if is_out { &[200] } else { &[400] }, &reply)?;
        if is_out {
            self.site(room).model.forget(&user.id());
        }
        Ok(())
    }
}
