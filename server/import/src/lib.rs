//! Filling a store from a stopped Synapse, which is only read. `docs/operating/moving-in.md` is the manual.
//!
//! An import is a row of stages. Each reads a query's rows in a fixed order, and each batch holds how far that has got, so
//! a second run goes on where the first was cut off. The layers of `actors` own their tables, and have functions for this.

#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "an import reads files and databases, and no simulation runs it"
)]

mod accounts;
mod compare;
mod directory;
mod encryption;
mod media;
mod owed;
mod preferences;
mod rooms;
mod run;
mod sessions;
mod settings;
mod signing;
mod source;
mod survey;
mod threads;
mod translate;
mod translate_sign_in;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use weft_store::config::Config;

use self::{run::Run, source::Db};
pub use self::{
    settings::Settings,
    survey::{Survey, survey},
    translate::{Translation, translate},
};

/// It hears what is being done, how many are done, and how many there are. A total of zero is unknown.
pub type Progress<'a> = &'a mut dyn FnMut(&str, u64, u64);

pub struct Job<'a> {
    pub settings: &'a Settings,
    pub config: &'a Config,
    /// Whether to copy media even where a hard link could be made.
    pub copy_media: bool,
}

pub struct Outcome {
    /// How many of each kind of thing were brought.
    pub brought: BTreeMap<String, u64>,
    /// What was not, and where the store differs from Synapse.
    pub losses: Vec<String>,
    pub checked: weft_store::report::Report,
}

/// Imports, or goes on with an import that was cut off. `survey` must be of the same Synapse.
pub fn import(job: &Job<'_>, survey: &Survey, progress: Progress<'_>) -> Result<Outcome> {
    ensure!(
        survey.running.is_none(),
        "{}. Stop Synapse first, or add --dry-run",
        survey.running.as_deref().unwrap_or("")
    );
    let db = &mut Db::open(&job.settings.database()?)?;
    let mut run = Run::open(job, db, progress)?;
    signing::import(&mut run, db, job)?;
    accounts::import(&mut run, db, job)?;
    sessions::import(&mut run, db, job)?;
    preferences::import(&mut run, db, job)?;
    encryption::import(&mut run, db, job)?;
    rooms::import(&mut run, db, job, survey.events)?;
    directory::import(&mut run, db, job)?;
    threads::import(&mut run, db)?;
    media::import(&mut run, db, job)?;
    owed::import(&mut run, db, job)?;
    let (differences, checked) = compare::compare(&mut run, db, job)?;
    let losses = [survey.losses.clone(), run.losses()?, differences].concat();
    Ok(Outcome { brought: run.finish(db, &losses)?, losses, checked })
}
