//! The hard shapes that a DAG has, found by looking at it and not taken from what the generator meant.

use ruma::room_version_rules::{RoomVersionRules, StateResolutionVersion};

use crate::{Dag, dag::Vertex};

/// How many events make a fork deep.
const DEEP: u32 = 12;
/// How many parents make a merge wide.
const WIDE: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shape {
    DeepFork,
    WideFanIn,
    NestedMerge,
    CrissCross,
    PowerRace,
    BanUnbanRace,
    MembershipRace,
    RestrictedJoin,
    Knock,
    EqualTimestamps,
    SkewedTimestamps,
    RejectedParent,
    OddAuthEvents,
    EqualDepths,
    FalseDepth,
}

impl Shape {
    pub const ALL: [Self; 15] = [
        Self::DeepFork,
        Self::WideFanIn,
        Self::NestedMerge,
        Self::CrissCross,
        Self::PowerRace,
        Self::BanUnbanRace,
        Self::MembershipRace,
        Self::RestrictedJoin,
        Self::Knock,
        Self::EqualTimestamps,
        Self::SkewedTimestamps,
        Self::RejectedParent,
        Self::OddAuthEvents,
        Self::EqualDepths,
        Self::FalseDepth,
    ];

    pub fn is_possible(self, rules: &RoomVersionRules) -> bool {
        match self {
            Self::RestrictedJoin => rules.authorization.restricted_join_rule,
            Self::Knock => rules.authorization.knocking,
            Self::EqualDepths | Self::FalseDepth => rules.state_res == StateResolutionVersion::V1,
            _ => true,
        }
    }

    pub fn is_in(self, dag: &Dag) -> bool {
        let mut merges = dag.events.iter().filter(|event| event.parents.len() > 1).map(|event| Fork::of(dag, event));
        let membership = |event: &Vertex, value: &str| event.act.content["membership"] == value;
        let unbans = |event: &Vertex| {
            let old = || dag.index(dag.oracle.state_before(&event.id).ok()?.get(&event.act.slot()?)?);
            membership(event, "leave") && old().is_some_and(|old| membership(&dag.events[old], "ban"))
        };
        let same_slot = |a: &Vertex, b: &Vertex, kind: &str| a.act.kind == kind && a.act.slot() == b.act.slot();
        match self {
            _ if !self.is_possible(&dag.author.rules) => false,
            Self::EqualDepths => races(dag, |a, b| a.depth == b.depth && a.act.slot() == b.act.slot()),
            Self::FalseDepth => races(dag, |a, _| a.depth != dag.depth_after(&a.parents)),
            Self::DeepFork => merges.any(|fork| fork.apart.count_ones() >= DEEP),
            Self::WideFanIn => dag.events.iter().any(|event| event.parents.len() >= WIDE),
            Self::NestedMerge => merges.any(|fork| members(fork.apart).any(|one| dag.events[one].parents.len() > 1)),
            // The branches have no one latest common ancestor.
            Self::CrissCross => merges
                .any(|fork| members(fork.common).last().is_some_and(|last| dag.events[last].history != fork.common)),
            Self::PowerRace => races(dag, |a, b| same_slot(a, b, "m.room.power_levels")),
            Self::BanUnbanRace => {
                races(dag, |a, b| same_slot(a, b, "m.room.member") && membership(a, "ban") && unbans(b))
            }
            Self::MembershipRace => races(dag, |a, b| same_slot(a, b, "m.room.member")),
            Self::RestrictedJoin => races(dag, |a, _| a.act.content["join_authorised_via_users_server"].is_string()),
            Self::Knock => races(dag, |a, _| membership(a, "knock")),
            Self::EqualTimestamps => races(dag, |a, b| a.ts == b.ts && a.act.slot() == b.act.slot()),
            Self::SkewedTimestamps => races(dag, |a, _| a.parents.iter().any(|parent| dag.events[*parent].ts > a.ts)),
            Self::RejectedParent => dag.events.iter().any(|event| {
                event.parents.len() > 1 && event.parents.iter().any(|parent| dag.events[*parent].rejected)
            }),
            Self::OddAuthEvents => races(dag, |a, _| a.cites_elsewhere),
        }
    }
}

/// The ancestors of a merge: those that all of its parents have, and the others.
struct Fork {
    common: u128,
    apart: u128,
}

impl Fork {
    fn of(dag: &Dag, merge: &Vertex) -> Self {
        let histories = merge.parents.iter().map(|parent| dag.events[*parent].history);
        let (common, all) = histories.fold((u128::MAX, 0), |(common, all), history| (common & history, all | history));
        Self { common, apart: all & !common }
    }
}

fn members(set: u128) -> impl Iterator<Item = usize> {
    (0..128).filter(move |index| set >> index & 1 == 1)
}

/// Whether two state events that were not rejected, and of which neither follows the other, pass `test`.
fn races(dag: &Dag, test: impl Fn(&Vertex, &Vertex) -> bool) -> bool {
    let writes = dag.events.iter().enumerate().filter(|(_, event)| !event.rejected && event.act.state_key.is_some());
    let concurrent = |a: usize, b: usize| !dag.follows(a, b) && !dag.follows(b, a);
    writes.clone().any(|(a, first)| writes.clone().any(|(b, second)| concurrent(a, b) && test(first, second)))
}
