//! Paging parameters that the client and federation APIs share.

use ruma::api::Direction;
use weft_store::db;

pub fn direction(dir: Direction) -> db::Direction {
    if dir == Direction::Forward { db::Direction::Forward } else { db::Direction::Backward }
}
