//! `weft-sim plants`.

use std::process::ExitCode;

use weft_store::plants::PLANTS;

use super::Output;

pub fn main(output: Output) -> anyhow::Result<ExitCode> {
    match output {
        Output::Text => PLANTS.iter().for_each(|(name, bug)| println!("{name:<30}{bug}")),
        Output::Json => println!("{}", serde_json::Value::from_iter(PLANTS.iter().map(|(name, _)| *name))),
    }
    Ok(ExitCode::SUCCESS)
}
