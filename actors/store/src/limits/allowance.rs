//! A bound on how much one answer may gather in memory while it is built.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use crate::{Error, Result, config::Config, effort};

/// Clones draw on the same bytes. The default has no bound.
#[derive(Clone, Debug, Default)]
pub struct Allowance(Option<(usize, Arc<AtomicUsize>)>);

impl Allowance {
    pub fn for_one_answer(config: &Config) -> Self {
        let rates = config.rate_limits.get();
        let bytes = (rates.largest_answer_mib.get() as usize).saturating_mul(1 << 20);
        Self(rates.enabled.then(|| (bytes, Arc::default())))
    }

    pub fn spend(&self, bytes: usize) -> Result<()> {
        effort::spend(1 + bytes / effort::BYTES_PER_READ)?;
        self.0.iter().for_each(|(_, spent)| effort::restore_on_failure(spent));
        match &self.0 {
            Some((most, spent)) if spent.fetch_add(bytes, Ordering::Relaxed) + bytes > *most => {
                Err(Error::too_large(format!("The answer would have over {} MiB. Ask for less of it.", most >> 20)))
            }
            _ => Ok(()),
        }
    }

    /// Whether what can be left for a later request should be.
    pub fn is_low(&self) -> bool {
        self.0.as_ref().is_some_and(|(most, spent)| spent.load(Ordering::Relaxed) > most / 4)
    }
}
