use serde::{Deserialize, Serialize};

use crate::{Options, Plan, Report};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "snake_case", deny_unknown_fields)]
pub enum AccountProbe {
    Nothing {},
}

pub fn draw(_seed: u64) -> Vec<AccountProbe> {
    Vec::new()
}

pub fn run(_plan: &Plan, _options: &Options) -> Report {
    unimplemented!()
}
