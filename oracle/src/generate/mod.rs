//! Adversarial DAGs, each a pure function of some bytes, so that a fuzzer can search and shrink them.
//!
//! Uniform choices would give mostly rejected events and harmless forks. So each DAG draws a layout, a theme and a
//! kind of clock, and its events are chosen with an eye on the state that they follow.

mod acts;
mod shape;

use ruma::RoomVersionId;
use serde_json::json;

use self::acts::{BOB, CAROL, DAVE, Scene, THEMES, Theme};
pub use self::shape::Shape;
use crate::{Act, Author, Dag, Error};

/// More than any DAG uses. Fewer will do: the missing ones count as zero.
pub const BYTES: usize = 1024;

/// Choices, read from bytes. Zero is always the plainest one.
pub struct Dice<'a>(std::slice::Iter<'a, u8>);

impl<'a> Dice<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes.iter())
    }

    pub fn below(&mut self, bound: usize) -> usize {
        usize::from(self.0.next().copied().unwrap_or(0)) % bound
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }
}

#[derive(Clone, Copy)]
enum Layout {
    /// Two branches that meet only at the end.
    Partition,
    /// Many short branches from one event.
    Fan,
    /// Two branches that keep merging each other's tips.
    Ladder,
    /// Forks from anywhere, and merges of anything.
    Tangle,
}

#[derive(Clone, Copy)]
enum Clock {
    Sane,
    /// Most timestamps tie, which leaves the order to event IDs.
    Coarse,
    Skewed,
}

struct Generator<'a, 'b> {
    dice: &'a mut Dice<'b>,
    dag: Dag,
    theme: Theme,
    clock: Clock,
    /// Whether some events break the rules, or cite odd auth events.
    unruly: bool,
}

/// A DAG with no fork.
pub fn chain(dice: &mut Dice<'_>, version: &RoomVersionId) -> Result<Dag, Error> {
    let (mut generator, mut tip) = Generator::found(dice, version)?;
    for _ in 0..generator.dice.below(24) {
        tip = generator.grow(&[tip])?;
    }
    Ok(generator.dag)
}

/// A DAG with forks, whose last event closes them all.
pub fn forked(dice: &mut Dice<'_>, version: &RoomVersionId) -> Result<Dag, Error> {
    let (mut generator, root) = Generator::found(dice, version)?;
    let layout = generator.dice.pick(&[Layout::Partition, Layout::Fan, Layout::Ladder, Layout::Tangle]);
    let mut heads = vec![root; if let Layout::Fan = layout { 3 + generator.dice.below(4) } else { 2 }];
    let longest = generator.dice.pick(&[3, 6, 10, 20]);
    for step in 0..heads.len() + generator.dice.below(longest) {
        generator.step(layout, step, &mut heads)?;
    }
    generator.grow(&heads)?;
    Ok(generator.dag)
}

impl<'a, 'b> Generator<'a, 'b> {
    /// A room with some members and some history, and its last event.
    fn found(dice: &'a mut Dice<'b>, version: &RoomVersionId) -> Result<(Self, usize), Error> {
        let (theme, unruly) = (dice.pick(THEMES), dice.one_in(2));
        let clock = dice.pick(&[Clock::Sane, Clock::Sane, Clock::Coarse, Clock::Skewed]);
        let mut this = Self { dice, dag: Dag::new(version)?, theme, clock, unruly };
        let rule = |rule: &str| Act::state(Author::CREATOR, "m.room.join_rules", json!({"join_rule": rule}));
        let levels = json!({BOB: this.dice.pick(&[50, 100]), CAROL: this.dice.pick(&[50, 0])});

        let mut acts = vec![Act::member(Author::CREATOR, Author::CREATOR, "join")];
        acts.extend((!this.dice.one_in(16)).then(|| this.dag.author.power_levels(levels, this.dice.pick(&[0, 50]))));
        acts.extend([rule("public"), Act::member(BOB, BOB, "join"), Act::member(CAROL, CAROL, "join")]);
        acts.extend(theme.starts_with_ban.then(|| Act::member(Author::CREATOR, DAVE, "ban")));
        acts.extend(theme.join_rule.map(rule));
        let mut tip = 0;
        for act in acts {
            let ts = this.timestamp();
            tip = this.dag.push(act, &[tip], ts)?;
        }
        for _ in 0..this.dice.below(5) {
            tip = this.grow(&[tip])?;
        }
        Ok((this, tip))
    }

    fn step(&mut self, layout: Layout, step: usize, heads: &mut Vec<usize>) -> Result<(), Error> {
        let branch = if step < heads.len() { step } else { self.dice.below(heads.len()) };
        let (head, count) = (heads[branch], self.dag.events.len());
        match (layout, self.dice.below(6)) {
            (Layout::Ladder, 4..) => *heads = vec![self.grow(heads)?, self.grow(heads)?],
            (Layout::Tangle, 3) if heads.len() < 6 => {
                let stale = count - 1 - self.dice.below(count.min(10));
                heads.push(self.grow(&[stale])?);
            }
            (Layout::Tangle, 4) => {
                let other = self.dice.pick(heads);
                heads[branch] = self.grow(&[head, other])?;
            }
            (Layout::Tangle, 5) => {
                let any = self.dice.below(count);
                heads[branch] = self.grow(&[head, any])?;
            }
            _ => heads[branch] = self.grow(&[head])?,
        }
        Ok(())
    }

    /// Adds an event after `parents`.
    fn grow(&mut self, parents: &[usize]) -> Result<usize, Error> {
        let mut parents = parents.to_vec();
        parents.sort();
        parents.dedup();
        let before = self.dag.resolve(&parents)?;
        let act = Scene { dag: &self.dag, state: &before, dice: self.dice, unruly: self.unruly }.act(self.theme);
        let mut cited = None;
        if self.unruly && self.dice.one_in(6) {
            // A stale state, or another branch's. It names the event that it follows even if that was rejected.
            let event = &self.dag.events[self.dag.events.len() - 1 - self.dice.below(self.dag.events.len().min(8))];
            let state = cited.insert(self.dag.oracle.state_after(&event.id)?.clone());
            state.extend(event.act.slot().map(|slot| (slot, event.id.clone())));
        }
        if self.unruly && self.dice.one_in(128) {
            // An orphan is rejected, but it gives a later merge an empty state.
            return self.dag.place(act, &[], (0, 1), Default::default(), Some(before));
        }
        let ts = self.timestamp();
        let mut depth = self.dag.depth_after(&parents);
        // Nothing holds a server to the true depth, and version 1 orders by what it says.
        if self.unruly && self.dag.author.version == RoomVersionId::V1 && self.dice.one_in(6) {
            depth = self.dice.pick(&[depth + 3, depth.saturating_sub(2), 0, 1000]);
        }
        self.dag.place(act, &parents, (ts, depth), before, cited)
    }

    fn timestamp(&mut self) -> u64 {
        let now = 100 + self.dag.events.len();
        (match self.clock {
            Clock::Sane => now,
            Clock::Coarse => now / 8,
            Clock::Skewed => now - self.dice.pick(&[0, 0, 3, 10, 100]),
        }) as u64
    }
}
