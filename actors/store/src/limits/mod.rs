//! What keeps one party from taking what all share: rates over time, and shares of a pool at one moment.

mod allowance;
mod party;
mod pool;
mod rate;

pub use self::{
    allowance::Allowance,
    party::{Party, address_block},
    pool::{Held, Pool, overloaded},
    rate::{Bill, Limiter},
};
