//! `weft user`.

use std::io::{IsTerminal, Write, stdin, stdout};

use anyhow::{Context, ensure};
use console::Term;
use http::Method;
use ruma::{OwnedUserId, UserId};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    Output,
    daemon::{Daemon, Place, segment},
    plain,
};

#[derive(clap::Args)]
#[command(
    after_help = "A NAME is `alice` or `@alice:example.org`. A password is asked for, or read from standard input."
)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    place: Place,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make an account
    Add {
        name: String,
        #[arg(long)]
        admin: bool,
    },
    /// Set a password, and log the account's devices out
    Password {
        name: String,
        /// Leave the devices logged in
        #[arg(long)]
        keep_devices: bool,
    },
    /// Make an account an admin
    Admin {
        name: String,
        /// Make it an ordinary account instead
        #[arg(long)]
        revoke: bool,
    },
    /// Close an account for good, take it out of its rooms, and withdraw its invites
    Deactivate {
        name: String,
        /// Also delete its profile, and hide its messages from those who join later
        #[arg(long)]
        erase: bool,
        /// Say what would be removed, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// List the accounts
    List {
        #[arg(short, long, value_name = "FORMAT", default_value = "text")]
        output: Output,
    },
}

fn password() -> anyhow::Result<String> {
    let password = if stdin().is_terminal() {
        let (mut terminal, mut typed) = (Term::stderr(), Vec::new());
        for prompt in ["Password: ", "Again: "] {
            terminal.write_all(prompt.as_bytes())?;
            typed.push(terminal.read_secure_line()?);
        }
        ensure!(typed.first() == typed.last(), "the two passwords differ");
        typed.pop()
    } else {
        let line = stdin().lines().next().transpose().context("can't read a password from standard input")?;
        line.map(|line| line.trim_start_matches('\u{feff}').to_owned())
    };
    password.filter(|password| !password.is_empty()).context("the password is empty")
}

fn user_id(daemon: &Daemon, name: &str) -> anyhow::Result<OwnedUserId> {
    let here = &daemon.config.server_name;
    let full = if name.contains(':') { name.to_owned() } else { format!("@{}:{here}", name.trim_start_matches('@')) };
    let user = UserId::parse(full).with_context(|| format!("`{}` is no user name", plain(name)))?;
    ensure!(user.server_name() == here, "{user} is not of this server, {here}");
    Ok(user)
}

/// The ID, its form in a path, and the account's details.
fn account(daemon: &Daemon, name: &str) -> anyhow::Result<(OwnedUserId, String, Value)> {
    let user = user_id(daemon, name)?;
    let path = segment(user.as_str()).to_string();
    let details = daemon.get(&format!("v2/users/{path}")).with_context(|| user.to_string())?;
    Ok((user, path, details))
}

pub fn run(Arguments { command, place }: Arguments) -> anyhow::Result<()> {
    let daemon = &place.open()?;
    let send = |method, path: String, body| daemon.ask::<IgnoredAny>(method, &path, Some(body));
    match command {
        Command::Add { name, admin } => {
            let user = user_id(daemon, &name)?;
            daemon.get::<IgnoredAny>(&format!("v1/username_available?username={}", segment(user.localpart())))?;
            let account = json!({"password": password()?, "admin": admin});
            send(Method::PUT, format!("v2/users/{}", segment(user.as_str())), account)?;
            println!("Made {user}{}.", if admin { ", an admin" } else { "" });
        }
        Command::Password { name, keep_devices } => {
            let (user, path, _) = account(daemon, &name)?;
            let change = json!({"new_password": password()?, "logout_devices": !keep_devices});
            send(Method::POST, format!("v1/reset_password/{path}"), change)?;
            println!(
                "{user} has the new password{}.",
                if keep_devices { "" } else { ", and is logged out everywhere" }
            );
        }
        Command::Admin { name, revoke } => {
            let (user, path, _) = account(daemon, &name)?;
            send(Method::PUT, format!("v1/users/{path}/admin"), json!({"admin": !revoke}))?;
            println!("{user} is {} admin.", if revoke { "no" } else { "an" });
        }
        Command::Deactivate { name, erase, dry_run } => deactivate(daemon, &name, erase, dry_run)?,
        Command::List { output } => list(daemon, output)?,
    }
    Ok(())
}

fn deactivate(daemon: &Daemon, name: &str, erase: bool, dry_run: bool) -> anyhow::Result<()> {
    let (user, path, _) = account(daemon, name)?;
    let total = |path: String| daemon.get::<Value>(&path).map(|mut listing| listing["total"].take());
    let (devices, rooms) =
        (total(format!("v2/users/{path}/devices"))?, total(format!("v1/users/{path}/joined_rooms"))?);
    println!("{user} loses its password, its keys, its open invites, its devices ({devices}) and its rooms ({rooms}).");
    if erase {
        println!("Its profile is deleted, and its messages are hidden from those who join later.");
    }
    if dry_run {
        println!("This was a dry run: nothing has changed.");
        return Ok(());
    }
    daemon.ask::<IgnoredAny>(Method::POST, &format!("v1/deactivate/{path}"), Some(json!({"erase": erase})))?;
    println!(
        "It is deactivated.{}",
        if daemon.is_stopped() { " It leaves its rooms when the daemon starts." } else { "" }
    );
    Ok(())
}

fn list(daemon: &Daemon, output: Output) -> anyhow::Result<()> {
    let users = daemon.get::<Value>(&format!("v3/users?locked=true&limit={}", u32::MAX))?["users"].take();
    let mut out = stdout().lock();
    if output == Output::Json {
        return Ok(writeln!(out, "{users:#}")?);
    }
    for user in users.as_array().into_iter().flatten() {
        let text = |key: &str| plain(user[key].as_str().unwrap_or_default());
        let flags = ["admin", "is_guest", "deactivated", "locked", "suspended", "shadow_banned"].into_iter();
        let flags = Vec::from_iter(flags.filter(|flag| user[flag] == true).map(|flag| flag.trim_start_matches("is_")));
        writeln!(out, "{}\t{}\t{}", text("name"), text("displayname"), flags.join(","))?;
    }
    Ok(())
}
