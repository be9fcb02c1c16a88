//! What keeps one party from taking what all share: rates over time, and shares of a pool at one moment.

mod party;
mod pool;
mod rate;

pub use self::{
    party::{Party, address_block},
    pool::{Held, Pool, overloaded},
    rate::{Bill, Limiter},
};
