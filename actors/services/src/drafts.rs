//! The events that this server writes for its users, from ruma's types where those give the JSON that clients expect.

use std::collections::BTreeMap;

use ruma::{
    UserId,
    api::client::room::create_room::{RoomPowerLevelsContentOverride, v3::Request},
    events::{EmptyStateKey, MessageLikeEventContent, StateEventContent, StaticEventContent},
    serde::Raw,
};
use serde::Serialize;
use weft_room::Draft;
use weft_store::{Error, Result};

/// A state event with an empty state key.
pub fn state<C>(sender: &UserId, content: C) -> Result<Draft>
where
    C: StaticEventContent + StateEventContent<StateKey = EmptyStateKey>,
{
    Draft::new(sender, C::TYPE, Some(""), content)
}

pub fn message<C: StaticEventContent + MessageLikeEventContent>(sender: &UserId, content: C) -> Result<Draft> {
    Draft::new(sender, C::TYPE, None, content)
}

/// Power levels that name one user, and leave all else to the rules' defaults.
#[derive(Serialize)]
pub struct SoleUser<'a> {
    users: BTreeMap<&'a UserId, i64>,
}

impl<'a> SoleUser<'a> {
    pub fn new(user: &'a UserId, level: i64) -> Self {
        Self { users: BTreeMap::from([(user, level)]) }
    }
}

/// A request for a room in which only its creator may speak.
pub fn read_only_room(name: &str) -> Result<Request> {
    let (mut request, mut levels) = (Request::new(), RoomPowerLevelsContentOverride::default());
    levels.users_default = Some((-10).into());
    request.power_level_content_override = Some(Raw::new(&levels).map_err(Error::invariant)?);
    request.name = Some(name.to_owned());
    Ok(request)
}
