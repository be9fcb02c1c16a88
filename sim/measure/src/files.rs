//! Reading and writing files, with the path in each error.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{Write, stdout},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, ensure};

pub fn read(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    fs::read_to_string(path).with_context(|| format!("can't read {}", path.display()))
}

/// Leaves a file alone if it holds `bytes` already, so that cargo sees no change.
pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == bytes.as_ref()) {
        return Ok(());
    }
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, bytes));
    written.with_context(|| format!("can't write {}", path.display()))
}

/// A reader such as `head` may close the pipe early.
pub fn print(text: &str) {
    let _ = stdout().write_all(text.as_bytes());
}

/// Keeps other processes out of `folder`, until the result is dropped.
pub fn lock(folder: &Path) -> Result<File> {
    let file = fs::create_dir_all(folder).and_then(|()| File::create(folder.join("lock")));
    let file = file.with_context(|| format!("can't write to {}", folder.display()))?;
    file.try_lock().with_context(|| format!("another measurement is using {}", folder.display()))?;
    Ok(file)
}

/// The standard output of a command that must succeed.
pub fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("can't run {name}"))?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?)
}

/// The files of the working tree that git does not ignore.
pub fn of_workspace() -> Result<BTreeSet<String>> {
    let listed = output(Command::new("git").args(["ls-files", "-z", "--cached", "--others", "--exclude-standard"]))?;
    Ok(listed.split('\0').filter(|path| Path::new(path).is_file()).map(str::to_owned).collect())
}
