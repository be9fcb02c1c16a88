//! The subcommands. Each has its `Arguments` and a `main`, whose error means bad usage or unreadable input.

mod choice;
pub mod conformance;
pub mod dag;
pub mod explore;
pub mod fixtures;
pub mod plants;
pub mod replay;
pub mod run;
pub mod shrink;
pub mod verdicts;

use std::{
    fmt::Display,
    io::{Write, stdout},
    process::ExitCode,
};

use clap::ValueEnum;
use serde::Serialize;
use serde_json::json;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Output {
    Text,
    Json,
}

impl Output {
    /// Prints a command's one document. Its text form ends its own lines.
    pub fn print(self, document: &(impl Serialize + Display)) {
        // A reader such as `head` may close the pipe early, and the exit code still tells the result.
        let _ = match self {
            Self::Text => write!(stdout(), "{document}"),
            Self::Json => writeln!(stdout(), "{}", json!(document)),
        };
    }

    pub fn refuse(self, error: &anyhow::Error) -> ExitCode {
        eprintln!("weft-sim: {error:#}");
        if self == Self::Json {
            println!("{}", json!({"status": "error", "exit_code": 2, "error": format!("{error:#}")}));
        }
        ExitCode::from(2)
    }
}

pub fn exit_code(all_held: bool) -> ExitCode {
    ExitCode::from(u8::from(!all_held))
}
