//! The `weft` command.

#![expect(clippy::disallowed_methods, reason = "the command line reads its files before there is a runtime")]

mod cli;

use std::{path::PathBuf, process::ExitCode};

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A Matrix homeserver.
#[derive(Parser)]
#[command(name = "weft", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a commented config and a signing key
    Init(cli::init::Arguments),
    /// Move in from another homeserver
    #[command(subcommand)]
    Import(cli::import::Source),
    /// Check a live deployment, as other servers and clients reach it
    Doctor(cli::doctor::Arguments),
    /// Add, change and list accounts, whether the daemon runs or not
    User(cli::user::Arguments),
    /// Make registration tokens, whether the daemon runs or not
    Token(cli::token::Arguments),
    /// Audit a room, purge its history, export it, or explain its state
    #[command(subcommand)]
    Room(RoomCommand),
    /// Move media between the disk and an S3 bucket
    #[command(subcommand)]
    Media(cli::media::Command),
    /// Show the nodes of a cluster, or go back to one machine
    #[command(subcommand)]
    Cluster(cli::cluster::Command),
    /// Check offline that a room's hub signed two orders
    VerifyProof(cli::verify_proof::Arguments),
    /// Run the homeserver
    Serve {
        /// Without it, WEFT_CONFIG or /etc/weft/weft.toml. With none: the name `localhost`, data in ./weft-data, and 127.0.0.1:8008
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Back up the store, the media and the signing key, whether the daemon runs or not
    Backup(cli::backup::BackupArguments),
    /// Restore a backup into an empty data_dir
    Restore(cli::backup::RestoreArguments),
    /// Keep what comes before damage to a stopped daemon's write-ahead log, and drop the rest
    Salvage {
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Verify the store and the media of a stopped daemon
    Check {
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
}

#[derive(Subcommand)]
enum RoomCommand {
    /// Compare a room's state with other servers', and repair it
    Audit(cli::audit::Arguments),
    /// Remove a room's old messages from this server, whether the daemon runs or not
    Purge(cli::purge::Arguments),
    #[command(flatten)]
    Offline(cli::room::Command),
}

fn main() -> ExitCode {
    // Each connection and each table is an open file, and the usual soft limit is 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        eprintln!("can't raise the limit on open files: {error}");
    }
    let outcome = match Arguments::parse().command {
        Command::Init(arguments) => cli::init::run(arguments),
        Command::Import(source) => return cli::import::run(&source),
        Command::Doctor(arguments) => cli::doctor::run(arguments),
        Command::Room(RoomCommand::Audit(arguments)) => return cli::audit::run(&arguments),
        Command::Room(RoomCommand::Offline(command)) => cli::room::run(command),
        Command::Room(RoomCommand::Purge(arguments)) => cli::purge::run(arguments),
        Command::Media(command) => cli::media::run(command),
        Command::Cluster(command) => cli::cluster::run(command),
        Command::User(arguments) => cli::user::run(arguments),
        Command::Token(arguments) => cli::token::run(arguments),
        Command::Backup(arguments) => cli::backup::backup(arguments),
        Command::Restore(arguments) => cli::backup::restore(arguments),
        Command::Salvage { config } => cli::backup::salvage(config.as_deref()),
        Command::Check { config } => cli::backup::check(config.as_deref()),
        Command::VerifyProof(arguments) => cli::verify_proof::run(&arguments),
        Command::Serve { config } => cli::serve::run(config.as_deref()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("weft: {error:#}");
            ExitCode::FAILURE
        }
    }
}
