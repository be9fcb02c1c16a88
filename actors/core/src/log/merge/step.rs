//! What a resolution did with one event, which is what an explanation is made of.

use crate::log::record::event::EventNo;

/// What places an event in the order of replay, ahead of what breaks a tie.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rank {
    /// The first pass, by its sender's power level.
    Power(i64),
    /// The second pass, by how far along the resolved power levels' history the ones that it cites are.
    Mainline(usize),
    /// In room version 1.
    Depth(u64),
    /// In room version 1, behind an event that was refused. It has that event's refusal.
    Untried,
}

pub struct Step {
    pub event: EventNo,
    pub rank: Rank,
    /// The rule that refused it.
    pub refusal: Option<String>,
    /// What its check read that it does not cite.
    pub unforeseen: Vec<EventNo>,
}
