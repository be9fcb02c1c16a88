//! What a room shows to those who could join it, or look into it: its summary and, for a space, its children.

use ruma::{
    OwnedRoomId, OwnedServerName, RoomId, ServerName, UserId,
    events::space::child::HierarchySpaceChildEvent,
    room::{JoinRuleSummary, RestrictedSummary, RoomSummary, RoomType},
    serde::Raw,
};
use serde_json::{Value, json};
use weft_core::log::{
    actor::RoomLayer,
    record::{
        data::RoomData,
        roster::Roster,
        standing::standing,
        state::{Part, Visibility},
        tables::Head,
    },
};
use weft_event::{CANONICAL_ALIAS, CREATE, JOIN_RULES, Membership};
use weft_store::{
    Error, Result,
    db::{Reader, Snapshot},
    version,
};

pub const SPACE_CHILD: &str = "m.space.child";

#[derive(Clone, Copy)]
pub enum Asker<'a> {
    Anyone,
    User(&'a UserId),
    Server(&'a ServerName),
    /// An admin of this server, through the admin API.
    Admin,
}

impl Asker<'_> {
    fn is_in(self, read: &dyn Snapshot, room: &RoomId) -> Result<bool> {
        match self {
            Self::Anyone => Ok(false),
            Self::Admin => Ok(true),
            Self::User(user) => Roster(read).is_joined(room, user),
            Self::Server(server) => weft_core::log::record::roster::Roster(read).has_member_on(room, server),
        }
    }

    /// Whether the asker may see `summary`, which may have come from another server.
    pub fn may_see(self, read: &dyn Snapshot, summary: &RoomSummary) -> Result<bool> {
        if let Self::User(user) = self {
            match standing(read, user, &summary.room_id)?.map(|standing| standing.value.membership) {
                Some(Membership::Join | Membership::Invite) => return Ok(true),
                Some(Membership::Ban) => return Ok(false),
                _ => {}
            }
        }
        match &summary.join_rule {
            JoinRuleSummary::Public | JoinRuleSummary::Knock | JoinRuleSummary::KnockRestricted(_) => return Ok(true),
            JoinRuleSummary::Restricted(rule) => {
                for room in &rule.allowed_room_ids {
                    if self.is_in(read, room)? {
                        return Ok(true);
                    }
                }
            }
            _ => {}
        }
        Ok(summary.world_readable || self.is_in(read, &summary.room_id)?)
    }
}

/// A room that this server is in, made for one asker.
pub struct Outline<'a> {
    hs: &'a RoomLayer,
    reader: Reader,
    head: Head,
    pub summary: RoomSummary,
}

pub enum Lookup<'a> {
    /// This server is not in the room, or has yet to get its members.
    Unknown,
    Hidden,
    Shown(Box<Outline<'a>>),
}

impl<'a> Outline<'a> {
    pub fn open(hs: &'a RoomLayer, asker: Asker<'_>, room: &RoomId) -> Result<Lookup<'a>> {
        // Another server knows how many members there are.
        if weft_core::log::incomplete::is_partial(&hs.reader(), room)? {
            Ok(Lookup::Unknown)
        } else {
            Self::as_known(hs, asker, room)
        }
    }

    /// As [`Self::open`], for our own directory, which no other server can answer for. It counts the members known so far.
    pub fn as_known(hs: &'a RoomLayer, asker: Asker<'_>, room: &RoomId) -> Result<Lookup<'a>> {
        let reader = hs.reader();
        let data = RoomData { read: &reader, env: &hs.env, id: room };
        let Some(head) = data.head()?.filter(|head| head.local > 0) else { return Ok(Lookup::Unknown) };
        let summary = summarise(data, &head)?;
        let mut shown = asker.may_see(&reader, &summary)?;
        if let Asker::Server(server) = asker
            && !shown
            && head.invited > 0
        {
            shown = data.entries(head.mark.state, Part::Members)?.iter().any(|((_, user), entry)| {
                entry.membership == Some(Membership::Invite)
                    && <&UserId>::try_from(user.as_str()).is_ok_and(|user| user.server_name() == server)
            });
        }
        Ok(if shown { Lookup::Shown(Box::new(Self { hs, reader, head, summary })) } else { Lookup::Hidden })
    }

    /// How many have joined a room that this server is in.
    pub fn size(hs: &RoomLayer, reader: &Reader, room: &RoomId) -> Result<Option<u32>> {
        let head = RoomData { read: reader, env: &hs.env, id: room }.head()?;
        Ok(head.filter(|head| head.local > 0).map(|head| head.joined))
    }

    /// A space's `m.space.child` events, valid or not.
    pub fn children(&self) -> Result<Vec<Raw<HierarchySpaceChildEvent>>> {
        if self.summary.room_type != Some(RoomType::Space) {
            return Ok(Vec::new());
        }
        let data = RoomData { read: &self.reader, env: &self.hs.env, id: &self.summary.room_id };
        let mut entries = data.entries(self.head.mark.state, Part::Rest)?;
        entries.retain(|((kind, _), _)| kind == SPACE_CHILD);
        entries.sort_by_key(|(_, entry)| entry.event);
        let stripped = entries.into_iter().map(|(_, entry)| {
            let event = data.event(entry.event)?;
            let content = weft_store::json::loosely(event.content_text());
            let stripped = json!({
                "type": event.kind,
                "state_key": event.state_key,
                "sender": event.sender,
                "origin_server_ts": event.ts,
                "content": content,
            });
            Raw::from_json_string(stripped.to_string()).map_err(Error::invariant)
        });
        stripped.collect()
    }

    /// The servers that a local user's invitation to `room`, or this server's past in it, points to.
    pub fn likely_servers(hs: &RoomLayer, asker: Asker<'_>, room: &RoomId) -> Result<Vec<OwnedServerName>> {
        let (reader, mut servers) = (hs.reader(), Vec::new());
        if let Asker::User(user) = asker {
            servers
                .extend(standing(&reader, user, room)?.map(|standing| standing.value.sender.server_name().to_owned()));
        }
        servers.extend(room.server_name().map(ToOwned::to_owned));
        servers.extend(Roster(&reader).servers(room)?);
        Ok(servers)
    }
}

fn summarise(data: RoomData<'_>, head: &Head) -> Result<RoomSummary> {
    let state = head.mark.state;
    let text = |kind, name| -> Result<Option<String>> {
        Ok(data.state_field(state, kind, name)?.filter(|text: &String| !text.is_empty()))
    };
    let allowed = || -> Result<RestrictedSummary> {
        let rules: Vec<Value> = data.state_field(state, JOIN_RULES, "allow")?.unwrap_or_default();
        let rooms = rules.iter().filter(|rule| rule["type"] == "m.room_membership");
        let rooms = rooms.filter_map(|rule| OwnedRoomId::try_from(rule["room_id"].as_str()?).ok());
        Ok(RestrictedSummary::new(rooms.collect()))
    };
    let rules = version::rules(&head.version)?.authorization;
    let join_rule = match text(JOIN_RULES, "join_rule")?.as_deref() {
        Some("public") => JoinRuleSummary::Public,
        Some("knock") if rules.knocking => JoinRuleSummary::Knock,
        Some("restricted") if rules.restricted_join_rule => JoinRuleSummary::Restricted(allowed()?),
        Some("knock_restricted") if rules.knock_restricted_join_rule => JoinRuleSummary::KnockRestricted(allowed()?),
        _ => JoinRuleSummary::Invite,
    };
    let guests = text("m.room.guest_access", "guest_access")?.as_deref() == Some("can_join");
    let readable = data.visibility(state)? == Visibility::WorldReadable;
    let mut summary = RoomSummary::new(data.id.to_owned(), join_rule, guests, head.joined.into(), readable);
    summary.canonical_alias = data.state_field(state, CANONICAL_ALIAS, "alias")?;
    summary.name = text("m.room.name", "name")?;
    summary.topic = text("m.room.topic", "topic")?;
    summary.avatar_url = super::state::valid_avatar(text("m.room.avatar", "url")?).map(Into::into);
    summary.room_type = text(CREATE, "type")?.map(Into::into);
    let algorithm = text("m.room.encryption", "algorithm")?;
    summary.encryption = algorithm.filter(|name| name == "m.megolm.v1.aes-sha2").map(Into::into);
    summary.room_version = Some(head.version.clone());
    Ok(summary)
}
