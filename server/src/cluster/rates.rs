//! One rate for the whole cluster, on the reads that followers serve.
//!
//! Each second a follower names those who have used a good part of their rate on it. The leader adds that to its own
//! buckets, and the follower takes over what each then owes.

use std::{sync::Arc, time::Duration};

use weft_store::limits::Limiter;

use super::link::{Link, Question};
use crate::http::Gate;

const SHARE_EVERY: Duration = Duration::from_secs(1);
/// A party that has used less than this much of its rate since the last time is not named.
const LEAST: Duration = Duration::from_millis(125);
/// For each rate, the heaviest this many are named, which keeps a message small.
const MOST_NAMED: usize = 1000;
const LONGEST_DEBT: Duration = Duration::from_secs(10);

/// For each of the gate's rates of reads, keys with an amount of that rate.
pub type Amounts = [Vec<(String, Duration)>; 2];

pub async fn keep_sharing(gate: Arc<Gate>, link: Arc<Link>) {
    let rates = gate.rates_of_reads();
    rates.into_iter().for_each(Limiter::keep_accounts);
    loop {
        gate.hs.rt.clock.sleep(SHARE_EVERY).await;
        let spent = rates.map(|rate| rate.take_accounts(LEAST, MOST_NAMED));
        if spent.iter().any(|spent| !spent.is_empty())
            && let Ok(debts) = link.call::<Amounts>(&Question::Spent(spent), SHARE_EVERY).await
        {
            for (rate, debts) in rates.into_iter().zip(debts) {
                debts.into_iter().for_each(|(key, debt)| rate.raise(&key, debt));
            }
        }
    }
}

/// The leader's half. Gives the debts.
pub fn add(gate: &Gate, mut amounts: Amounts) -> Amounts {
    for (rate, amounts) in gate.rates_of_reads().into_iter().zip(&mut amounts) {
        amounts.iter_mut().for_each(|(key, amount)| *amount = rate.add(key, *amount, LONGEST_DEBT));
    }
    amounts
}
