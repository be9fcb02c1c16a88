//! Whether a room admits guests.

use ruma::events::{
    StaticEventContent,
    room::guest_access::{GuestAccess, RoomGuestAccessEventContent},
};
use weft_room::Room;
use weft_store::Result;

pub const GUEST_ACCESS: &str = RoomGuestAccessEventContent::TYPE;

pub fn admits_guests(room: &mut Room<'_>) -> Result<bool> {
    let access = room.current(GUEST_ACCESS, "")?.and_then(|pdu| pdu.field::<String>("guest_access"));
    Ok(access.as_deref() == Some(GuestAccess::CanJoin.as_str()))
}
