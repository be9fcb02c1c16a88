//! The most sends a second that this machine could allow, from the two costs that no homeserver can avoid.

use std::{
    fs::File,
    hint::black_box,
    io::Write,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;
use ruma::signatures::{Ed25519KeyPair, KeyPair};

/// About the size of a redacted message, which is what gets signed, and of a stored one with its indexes.
const SIGNED_BYTES: usize = 500;
const STORED_BYTES: usize = 1000;

fn per_second(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let (started, mut count) = (Instant::now(), 0);
    while started.elapsed() < Duration::from_secs(1) {
        work()?;
        count += 1;
    }
    Ok(f64::from(count) / started.elapsed().as_secs_f64())
}

/// Signatures a second on one core.
pub fn signing() -> Result<f64> {
    let pair = Ed25519KeyPair::from_der(&Ed25519KeyPair::generate(), "1".to_owned())?;
    per_second(|| {
        black_box(pair.sign(&[b'x'; SIGNED_BYTES]));
        Ok(())
    })
}

/// Messages a second, if every synced write carries one from each of `clients`.
pub fn syncing(folder: &Path, clients: usize) -> Result<f64> {
    let (mut file, batch) = (File::create(folder.join("ceiling"))?, vec![b'x'; STORED_BYTES * clients]);
    Ok(per_second(|| Ok(file.write_all(&batch).and_then(|()| file.sync_data())?))? * clients as f64)
}
