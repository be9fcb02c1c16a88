//! A PostgreSQL of a test's own, on loopback.

use std::{
    fs::{self, File},
    net::TcpListener,
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::Path,
    process::{Child, Command, Output},
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

use tempfile::TempDir;

const NOBODY: u32 = 65_534;

pub struct Postgres {
    pub port: u16,
    folder: TempDir,
    child: Option<Child>,
}

/// It is below the ephemeral range, so that no outgoing connection takes it during a restart, and below the daemons'.
fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let next = || (6000 + (std::process::id() * 97 + NEXT.fetch_add(1, Ordering::Relaxed)) % 2000) as u16;
    std::iter::repeat_with(next).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

#[track_caller]
fn succeeded(output: std::io::Result<Output>) -> String {
    let output = output.expect("PostgreSQL is missing; on Debian the package is postgresql");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

impl Postgres {
    fn prepare() -> Self {
        let folder = TempDir::new().unwrap();
        // PostgreSQL refuses to run as root.
        if folder.path().metadata().unwrap().uid() == 0 {
            chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        Self { port: free_port(), folder, child: None }
    }

    pub fn start() -> Self {
        let mut this = Self::prepare();
        let options = ["-D", "data", "--username=weft", "--auth=trust", "--locale=C", "--encoding=UTF8", "--no-sync"];
        succeeded(this.command("initdb").args(options).output());
        this.resume();
        this
    }

    fn command(&self, program: &str) -> Command {
        let programs = succeeded(Command::new("pg_config").arg("--bindir").output());
        let (mut command, folder) = (Command::new(Path::new(&programs).join(program)), self.folder.path());
        if folder.metadata().unwrap().uid() == NOBODY {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(folder).env("PGHOST", "127.0.0.1").env("PGPORT", self.port.to_string());
        command.env("PGUSER", "weft").env("PGDATABASE", "postgres").env("HOME", folder);
        command
    }

    pub fn url(&self) -> String {
        format!("postgresql://weft@127.0.0.1:{}/postgres", self.port)
    }

    /// The rows of one statement, as text.
    #[track_caller]
    pub fn run(&self, statement: &str) -> String {
        succeeded(self.command("psql").args(["-XAtc", statement]).output())
    }

    #[track_caller]
    fn wait_until(&self, holds: impl Fn() -> bool) {
        let started = Instant::now();
        while !holds() {
            let log = || fs::read_to_string(self.folder.path().join("log")).unwrap();
            assert!(started.elapsed() < Duration::from_secs(60), "gave up waiting for PostgreSQL: {}", log());
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Starts it on the data that it has. It does not sync, since no test cuts the power.
    pub fn resume(&mut self) {
        let log = File::create(self.folder.path().join("log")).unwrap();
        let options = ["-D", "data", "-F", "-h", "127.0.0.1", "-k", "", "-c", "shared_buffers=16MB"];
        self.child = Some(self.command("postgres").args(options).stderr(log).spawn().unwrap());
        self.wait_until(|| self.command("pg_isready").output().unwrap().status.success());
    }

    /// Ends it at once, with no checkpoint.
    pub fn crash(&mut self) {
        if let Some(mut child) = self.child.take() {
            succeeded(Command::new("sh").args(["-c", &format!("kill -QUIT {}", child.id())]).output());
            child.wait().unwrap();
        }
    }

    /// A standby that every commit from now on waits for.
    pub fn synchronous_standby(&self) -> Self {
        let mut standby = Self::prepare();
        let options = ["-D", "data", "-R", "--no-sync", "--checkpoint=fast", "-p", &self.port.to_string()];
        succeeded(standby.command("pg_basebackup").args(options).output());
        standby.resume();
        self.run("ALTER SYSTEM SET synchronous_standby_names = '*'");
        self.run("SELECT pg_reload_conf()");
        self.wait_until(|| self.run("SELECT sync_state FROM pg_stat_replication") == "sync");
        standby
    }

    /// Restarts it, to take only connections with TLS.
    pub fn require_tls(&mut self, cert: &str, key: &str) {
        self.run("ALTER SYSTEM SET ssl = on");
        self.crash();
        let (data, owner) = (self.folder.path().join("data"), self.folder.path().metadata().unwrap().uid());
        for (name, text) in
            [("server.crt", cert), ("server.key", key), ("pg_hba.conf", "hostssl all all 127.0.0.1/32 trust")]
        {
            fs::write(data.join(name), text).unwrap();
            fs::set_permissions(data.join(name), fs::Permissions::from_mode(0o600)).unwrap();
            chown(data.join(name), Some(owner), None).unwrap();
        }
        self.resume();
    }

    pub fn promote(&self) {
        assert_eq!(self.run("SELECT pg_promote()"), "t");
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}
