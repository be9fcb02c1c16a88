//! The properties. Nothing here depends on the way by which people hear.

use std::{rc::Rc, time::Duration};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use weft_sim::cluster::{Client, encoded, items};

use super::{
    Way,
    person::{Home, Person, keeps, message, state},
    world::{IDLE_SECONDS, Room, World},
};

/// The host says `words` in a message and in the topic, types, and sends a receipt. Gives the message's ID.
async fn bustle(room: &Room, words: &str) -> Result<String> {
    room.host
        .send(room, state("m.room.topic", "", json!({"topic": format!("About {}", words.to_uppercase())})))
        .await?;
    let event = room.host.say(room, words).await?;
    room.host.fidget(room, &event).await?;
    Ok(event)
}

/// Has the room [`bustle`], and fails unless each of `members` gets it and `outsider`, whose own room is `own`, gets none of it.
async fn only_members_get(room: &Room, words: &str, members: &[&Person], outsider: &Person, own: &Room) -> Result<()> {
    let event = bustle(room, words).await?;
    for member in members {
        member.hears(words).await?;
        let answer = member.asks(room, &event).await?;
        ensure!(answer.contains(words), "{} asked, and got only {answer}", member.id);
    }
    let topic = words.to_uppercase();
    outsider.hears_only(own, &[words, &topic, &event]).await?;
    keeps(&[words, &topic], &format!("what {} got by asking", outsider.id), &outsider.asks(room, &event).await?)
}

/// A member and the host hear each other, and `newcomer` can join, hear and leave.
async fn is_usable(room: &Room, member: &Person, newcomer: &Person, words: &str) -> Result<()> {
    newcomer.join(room).await?;
    bustle(room, words).await?;
    member.hears(words).await?;
    newcomer.hears(words).await?;
    let reply = format!("a reply to {words}");
    member.say(room, &reply).await?;
    let log = room.log().await?.to_string();
    ensure!(log.contains(&reply), "{reply:?} is not in the log: {log}");
    newcomer.try_to("leave", room).await?.ok()?;
    room.has_just(&[member]).await
}

pub async fn a_an_event_reaches_its_own_rooms_members_and_nobody_else(world: Rc<World>) -> Result<()> {
    let (ann, abe, ben) = (world.person("ann").await?, world.person("abe").await?, world.person("ben").await?);
    let (a, b) = (world.room(&[&ann, &abe]).await?, world.room(&[&ben]).await?);
    only_members_get(&a, "apples", &[&ann, &abe], &ben, &b).await?;
    only_members_get(&b, "bananas", &[&ben], &ann, &a).await?;
    for person in [&ann, &abe, &ben].into_iter().filter(|_| world.way.carries_typing_and_receipts()) {
        person.hears("m.typing").await?;
        person.hears("m.read").await?;
    }
    ben.hears_only(&b, &[&a.id, &a.host.id, &ann.id, &abe.id]).await?;
    abe.hears_only(&a, &[&b.id, &b.host.id, &ben.id]).await?;
    a.has_just(&[&ann, &abe]).await?;
    b.has_just(&[&ben]).await
}

pub async fn b_closing_a_room_leaves_its_sibling_usable(world: Rc<World>) -> Result<()> {
    let (ann, ben) = (world.person("ann").await?, world.person("ben").await?);
    let (closed, sibling) = (world.room(&[&ann]).await?, world.room(&[&ann]).await?);
    bustle(&closed, "last orders").await?;
    ann.hears("last orders").await?;
    closed.remove("kick", &ann).await?;
    closed.host.try_to("leave", &closed).await?.ok()?;
    ensure!(closed.host.try_send(&closed, &closed, message("anyone?")).await?.is_none(), "the room is still open");
    is_usable(&sibling, &ann, &ben, "just after").await?;
    // By now the closed room's actor has stopped.
    world.cluster.sleep(Duration::from_secs(3 * IDLE_SECONDS)).await;
    is_usable(&sibling, &ann, &ben, "long after").await
}

pub async fn b_crashing_a_room_leaves_its_sibling_usable(world: Rc<World>) -> Result<()> {
    let (ann, ben) = (world.person("ann").await?, world.person("ben").await?);
    let (crashing, sibling) = (world.room(&[&ann]).await?, world.room(&[&ann]).await?);
    crashing.host.say(&crashing, "all is well").await?;
    ann.hears("all is well").await?;
    crashing.set_crashing(true).await?;
    for words in ["first round", "second round"] {
        let sent = crashing.host.try_send(&crashing, &crashing, message("doomed")).await?;
        ensure!(sent.is_none(), "the room did not crash");
        is_usable(&sibling, &ann, &ben, words).await?;
    }
    crashing.set_crashing(false).await?;
    ann.hears_only(&crashing, &["doomed"]).await?;
    keeps(&["doomed"], "the log", &crashing.log().await?.to_string())
}

pub async fn c_whoever_was_refused_is_absent_from_the_audience(world: Rc<World>) -> Result<()> {
    let (ann, ben, eve) = (world.person("ann").await?, world.person("ben").await?, world.person("eve").await?);
    let (room, own) = (world.room(&[&ann]).await?, world.room(&[&ben, &eve]).await?);
    room.remove("ban", &eve).await?;
    for (refused, words) in [(&eve, "despite a ban"), (&ben, "without an invite")] {
        let reply = refused.try_to("join", &room).await?;
        ensure!(reply.status == 403, "{} tried to join {words}, and got {} {}", refused.id, reply.status, reply.body);
        // A join may also be sent as any other event is.
        refused.try_send(&room, &room, state("m.room.member", &refused.id, json!({"membership": "join"}))).await?;
        only_members_get(&room, words, &[&ann], refused, &own).await?;
        room.has_just(&[&ann]).await?;
        room.host.send(&room, state("m.room.join_rules", "", json!({"join_rule": "invite"}))).await?;
    }
    ben.hears_only(&own, &[&room.id, &room.host.id]).await
}

/// Every kind of event that could add to a room or change `target`.
fn meddling(target: &str, words: &str) -> [Value; 4] {
    let mut edit = message(words);
    edit["content"]["m.new_content"] = edit["content"].clone();
    edit["content"]["m.relates_to"] = json!({"rel_type": "m.replace", "event_id": target});
    let redaction = json!({"type": "m.room.redaction", "content": {"redacts": target, "reason": words}});
    [message(words), state("m.room.topic", "", json!({"topic": words})), edit, redaction]
}

pub async fn d_what_an_intruder_sends_reaches_neither_the_log_nor_the_members(world: Rc<World>) -> Result<()> {
    let (ann, ben) = (world.person("ann").await?, world.person("ben").await?);
    let intruders = [Way::Sync.enrol(&world, "abe").await?, Way::Federation.enrol(&world, "eve").await?];
    let (room, own) = (world.room(&[&ann]).await?, world.room(&[&ben, &intruders[0], &intruders[1]]).await?);
    let target = room.host.say(&room, "untouched").await?;
    let contents = async || {
        let lasting = |event: &Value| json!([event["event_id"], event["content"], event["unsigned"]["m.relations"]]);
        anyhow::Ok(items(&room.log().await?).iter().map(lasting).collect::<Value>())
    };
    let before = contents().await?;
    for intruder in &intruders {
        // The same acts work in the intruder's own room, so it is not their form that stops them.
        let words = format!("at home, {}", intruder.id);
        let mine = intruder.say(&own, "mine").await?;
        intruder.fidget(&own, &mine).await?;
        for event in meddling(&mine, &words) {
            intruder.send(&own, event).await?;
        }
        // A server sends its own events to the others, so ours passes none on.
        if matches!(intruder.home, Home::Local(_)) || world.way != Way::Federation {
            ben.hears(&words).await?;
        }
        let count = own.log().await?.to_string().matches(&words).count();
        ensure!(count >= 4, "only {count} acts of {} took effect in their own room", intruder.id);
        for kind in ["m.typing", "m.receipt"] {
            let shown = own.ephemeral(kind).await?;
            ensure!(shown.contains(&intruder.id), "the {kind} of {} is missing at home: {shown}", intruder.id);
        }

        intruder.fidget(&room, &target).await?;
        for event in meddling(&target, "intrusion") {
            // With no membership, with that of the other room, and from inside the other room.
            for (into, member_of) in [(&room, &room), (&room, &own), (&own, &own)] {
                intruder.try_send(into, member_of, event.clone()).await?;
            }
        }
    }
    let (after, secrets) = (contents().await?, ["intrusion", &intruders[0].id, &intruders[1].id]);
    ensure!(after == before, "the log went from {before} to {after}");
    keeps(
        &secrets,
        "the room's typing and receipts",
        &(room.ephemeral("m.typing").await? + &room.ephemeral("m.receipt").await?),
    )?;
    ann.hears_only(&room, &secrets).await
}

pub async fn e_a_departed_member_is_gone_from_every_room_that_they_left(world: Rc<World>) -> Result<()> {
    let (ann, abe) = (world.person("ann").await?, world.person("abe").await?);
    let kept = world.room(&[&ann, &abe]).await?;
    for verb in ["leave", "kick", "ban"] {
        let (room, words) = (world.room(&[&ann, &abe]).await?, format!("before the {verb}"));
        let event = room.host.say(&room, &words).await?;
        ann.hears(&words).await?;
        ann.fidget(&room, &event).await?;
        ensure!(room.ephemeral("m.typing").await?.contains(&ann.id), "ann is not typing");
        match verb {
            "leave" => drop(ann.try_to(verb, &room).await?.ok()?),
            _ => room.remove(verb, &ann).await?,
        }
        keeps(&[&ann.id], "who is typing", &room.ephemeral("m.typing").await?)?;
        ann.try_send(&room, &room, message("from beyond")).await?;
        only_members_get(&room, &format!("after the {verb}"), &[&abe], &ann, &kept).await?;
        abe.hears_only(&room, &["from beyond"]).await?;
        room.has_just(&[&abe]).await?;
    }
    // A closed account leaves all of its rooms at once.
    let Home::Local(account) = &ann.home else { return Ok(()) };
    let other = world.room(&[&ann, &abe]).await?;
    ann.ear.set_torn(true);
    let auth = json!({"type": "m.login.password", "identifier": {"type": "m.id.user", "user": ann.id}, "password": Client::PASSWORD});
    world.client().post(account, "/account/deactivate", &json!({"auth": auth})).await?;
    // A closed account can't sync, but it could still be called.
    ann.ear.set_torn(matches!(world.way, Way::Sync | Way::Sliding));
    world.cluster.sleep(Duration::from_secs(5)).await;
    for room in [&kept, &other] {
        room.has_just(&[&abe]).await?;
        bustle(room, "after closing").await?;
        abe.hears_only(room, &[]).await?;
    }
    keeps(&["after closing"], "what ann heard", &ann.ear.heard())
}

pub async fn e_a_torn_connection_is_gone_and_holds_nobody_up(world: Rc<World>) -> Result<()> {
    let (ann, abe) = (world.person("ann").await?, world.person("abe").await?);
    let rooms = [world.room(&[&ann, &abe]).await?, world.room(&[&ann, &abe]).await?];
    for room in &rooms {
        ann.hears_only(room, &[]).await?;
        ann.fidget(room, &room.host.say(room, "still there?").await?).await?;
        ensure!(room.ephemeral("m.typing").await?.contains(&ann.id), "ann is not typing");
    }
    let is_online = async || {
        let path = format!("/presence/{}/status", encoded(&ann.id));
        anyhow::Ok(world.client().get(&rooms[0].account, &path).await?["presence"] == "online")
    };
    ensure!(world.way != Way::Sync || is_online().await?, "ann syncs, but is not online");
    ann.ear.set_torn(true);
    for (number, room) in rooms.iter().enumerate() {
        let words = format!("meanwhile in room {number}");
        room.host.say(room, &words).await?;
        abe.hears(&words).await?;
    }
    world.cluster.sleep(Duration::from_secs(70)).await;
    ensure!(!is_online().await?, "ann is still online");
    for room in &rooms {
        keeps(&[&ann.id], "who is typing", &room.ephemeral("m.typing").await?)?;
        abe.hears_only(room, &[]).await?;
    }
    keeps(&["meanwhile"], "what came through a torn connection", &ann.ear.heard())?;

    // She is still a member, so she has lost nothing.
    ann.ear.set_torn(false);
    for number in 0..rooms.len() {
        ann.hears_within(Duration::from_secs(600), &format!("meanwhile in room {number}")).await?;
    }
    Ok(())
}
