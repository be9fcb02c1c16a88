//! `weft backup`, `weft restore` and `weft check`.

mod backup;
mod bucket;
mod check;
mod damage;
mod lost_future;

use std::{fs, path::PathBuf};

use crate::support::{Daemon, User};

impl Daemon {
    fn back_up(&self) -> String {
        self.outcome(&format!("backup --to {}", self.path("backup").display()))
    }

    fn restoring(&self) -> String {
        format!("restore --from {}", self.path("backup").display())
    }

    fn lose_data(&mut self) {
        self.kill();
        fs::remove_dir_all(self.path("data")).unwrap();
    }

    /// Loses the data, and starts again from the backup.
    fn roll_back(&mut self) {
        self.lose_data();
        self.outcome(&self.restoring());
        self.outcome("check");
        self.restart();
    }

    /// Every file under one of the daemon's folders.
    fn files(&self, folder: impl AsRef<std::path::Path>) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.path(folder)).unwrap().map(|entry| entry.unwrap().path());
        paths.flat_map(|path| if path.is_dir() { self.files(path) } else { vec![path] }).collect()
    }
}

/// Gives the path to download it from.
fn keep_file(user: &User, content: &[u8]) -> String {
    let answer = user.try_call("POST", "/_matrix/media/v3/upload", content).unwrap().ok();
    answer["content_uri"].as_str().unwrap().replace("mxc:/", "/_matrix/client/v1/media/download")
}

/// Changes a bit in the middle of a file, and gives what the file held.
fn flip(path: &PathBuf) -> Vec<u8> {
    let whole = fs::read(path).unwrap();
    let mut damaged = whole.clone();
    match damaged.get_mut(whole.len() / 2) {
        Some(byte) => *byte ^= 1,
        None => damaged.push(0),
    }
    fs::write(path, damaged).unwrap();
    whole
}
