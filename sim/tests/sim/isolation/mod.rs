//! Room isolation: one contract, run against each way that a room's data travels.
//!
//! A person hears by one [`Way`], and the suite keeps every byte that the server sends them by it. Another server, a
//! push gateway or a bridge is a recorder here, since a real one would hide a leak by dropping it.

mod contract;
mod ear;
mod person;
mod way;
mod world;

use self::way::Way;

macro_rules! suite {
    ($($module:ident: $way:ident),*) => {$(
        suite!(@ $module, $way, [
            a_an_event_reaches_its_own_rooms_members_and_nobody_else,
            b_closing_a_room_leaves_its_sibling_usable,
            b_crashing_a_room_leaves_its_sibling_usable("cache.rows_mib = 0"),
            c_whoever_was_refused_is_absent_from_the_audience,
            d_what_an_intruder_sends_reaches_neither_the_log_nor_the_members,
            e_a_departed_member_is_gone_from_every_room_that_they_left,
            e_a_torn_connection_is_gone_and_holds_nobody_up
        ]);
    )*};
    (@ $module:ident, $way:ident, [$($property:ident $(($settings:literal))?),*]) => {
        mod $module {$(
            #[test]
            fn $property() {
                super::world::run(super::Way::$way, concat!($($settings)?), super::contract::$property);
            }
        )*}
    };
}

suite!(sync: Sync, sliding_sync: Sliding, push: Push, federation: Federation, appservice: Appservice);
