//! `weft verify-proof`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use ruma::serde::Base64;
use weft_services::hub::Proof;

#[derive(clap::Args)]
pub struct Arguments {
    /// The proof, as JSON
    file: PathBuf,
    /// A public key of the hub, as its /_matrix/key/v2/server gives it. Repeat it if the hub has had several
    #[arg(long, value_name = "BASE64", value_parser = public_key)]
    key: Vec<Base64>,
}

fn public_key(text: &str) -> Result<Base64, &'static str> {
    Base64::parse(text.trim())
        .ok()
        .filter(|key: &Base64| key.as_bytes().len() == 32)
        .ok_or("a key is 32 bytes in base64")
}

pub fn run(Arguments { file, key }: &Arguments) -> anyhow::Result<()> {
    let text = std::fs::read_to_string(file).with_context(|| format!("can't read {}", file.display()))?;
    let proof: Proof = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| format!("{} is not a proof", file.display()))?;
    let [one, other] = &proof.attestations;
    let hub = one.epoch.hub.as_str();
    ensure!(!key.is_empty(), "give the public key of {hub} with --key; its /_matrix/key/v2/server lists it");
    proof.verify(key).with_context(|| format!("{} proves nothing", file.display()))?;
    println!(
        "{hub} equivocated in the room {:?}: in epoch {}, what it signed for position {} contradicts what it signed for {}",
        one.room_id, one.epoch.number, one.position, other.position
    );
    Ok(())
}
