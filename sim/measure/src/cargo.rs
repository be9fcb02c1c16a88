//! Builds `weft-sim` a second time, on the dependencies that the release build has compiled.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use serde::Deserialize;

#[derive(clap::Args)]
pub struct Cargo {
    /// More configuration for cargo, after sim/release.toml
    #[arg(long, value_name = "FILE")]
    config: Vec<String>,
    /// Stop after the build
    #[arg(long)]
    pub build_only: bool,
}

#[derive(Deserialize)]
pub struct Diagnostic {
    pub level: String,
    pub code: Option<Code>,
    pub rendered: Option<String>,
    pub spans: Vec<Span>,
    pub children: Vec<Diagnostic>,
}

#[derive(Deserialize)]
pub struct Code {
    pub code: String,
}

#[derive(Deserialize)]
pub struct Span {
    pub file_name: String,
    pub byte_start: usize,
    pub byte_end: usize,
    pub line_start: usize,
    pub is_primary: bool,
}

pub fn target() -> PathBuf {
    env::var_os("CARGO_TARGET_DIR").map_or_else(|| "target".into(), PathBuf::from)
}

impl Cargo {
    /// Builds the workspace at `root` into `folder`, and gives the binary or the compiler's errors.
    ///
    /// Cargo hashes the name of the `wrapper` into those of the workspace's crates, which keeps them apart from the usual ones.
    pub fn build(&self, root: &Path, wrapper: &Path, folder: &Path) -> Result<Result<PathBuf, Vec<Diagnostic>>> {
        #[derive(Deserialize)]
        struct Line {
            message: Diagnostic,
        }
        let mut cargo = Command::new("cargo");
        cargo.args(["build", "--locked", "--release", "--package=weft-sim", "--keep-going", "--message-format=json"]);
        cargo.arg("--config=sim/release.toml").args(self.config.iter().map(|config| format!("--config={config}")));
        cargo.arg("--manifest-path").arg(root.join("Cargo.toml")).arg("--target-dir").arg(folder);
        cargo.env("CARGO_BUILD_BUILD_DIR", target()).env("RUSTC_WORKSPACE_WRAPPER", wrapper);
        let output = cargo.stderr(Stdio::inherit()).output().context("can't run cargo")?;
        if output.status.success() {
            return Ok(Ok(folder.join("release/weft-sim")));
        }
        let lines = output.stdout.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
        Ok(Err(lines.map(|line: Line| line.message).filter(|message| message.level == "error").collect()))
    }
}

pub fn failure(errors: &[Diagnostic]) -> anyhow::Error {
    let rendered = String::from_iter(errors.iter().filter_map(|error| error.rendered.as_deref()));
    anyhow::anyhow!("the build failed\n{rendered}")
}
