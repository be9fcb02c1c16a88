//! What clients do in rooms.

mod aliases;
mod calls;
mod invitations;
mod membership;
mod relations;
mod room_life;
mod search;
mod server_notices;
mod spaces;
mod upgrades;
