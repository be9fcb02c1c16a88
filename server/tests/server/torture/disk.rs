//! A disk that fills up, and then has room again.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Instant,
};

use serde_json::json;

use super::scaled;
use crate::support::{Daemon, bodies, eventually, request};

/// A tmpfs in a mount namespace of its own, reached through the process that holds it.
struct Disk {
    holder: Child,
    path: PathBuf,
}

impl Disk {
    fn mount() -> Self {
        let script = "mount -t tmpfs -o size=128m weft /tmp && echo mounted && exec cat";
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut holder = command.spawn().unwrap();
        let said = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert!(said.is_some(), "this test needs user and mount namespaces");
        Self { path: format!("/proc/{}/root/tmp", holder.id()).into(), holder }
    }

    fn fill(&self) {
        let error = io::copy(&mut io::repeat(1).take(256 << 20), &mut File::create(self.path.join("ballast")).unwrap());
        assert_eq!(error.unwrap_err().kind(), io::ErrorKind::StorageFull);
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        self.holder.wait().unwrap();
    }
}

#[test]
#[ignore = "run by `./x torture`"]
fn writes_fail_clearly_reads_go_on_and_the_daemon_recovers() {
    let disk = Disk::mount();
    let mut daemon = Daemon::with(&format!("data_dir = '{}/data'", disk.path.display()));
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&room, &alice);
    let send = |name: &str| {
        let content = json!({"msgtype": "m.text", "body": name, "padding": "x".repeat(60_000)});
        alice.put(&format!("/rooms/{room}/send/m.room.message/{name}"), content)
    };
    let upload = || alice.try_call("POST", "/_matrix/media/v3/upload", &[7; 10_000]).unwrap();
    let health = || request("GET", &format!("{}/health", alice.url), &[], b"").unwrap().status;
    let mut sent = Vec::new();
    for round in 0..scaled(1, 3) {
        // Bob's next sync acknowledges this, and sets his presence. Neither write may fail the sync.
        let whisper = json!({"messages": {&bob.id: {"*": {}}}});
        alice.put(&format!("/sendToDevice/weft.whisper/{round}"), whisper).ok();
        let since = bob.get("/sync?set_presence=unavailable").ok();

        disk.fill();
        // The write-ahead log has reserved some room.
        let refused = loop {
            let name = format!("m{}", sent.len());
            let reply = send(&name);
            if reply.status != 200 {
                assert!(reply.refused(503, "M_UNKNOWN")["error"].as_str().unwrap().contains("storage"));
                break name;
            }
            sent.push(name);
        };
        disk.fill();
        upload().refused(503, "M_UNKNOWN");
        assert_eq!(health(), 503);
        assert!(daemon.log().contains("No space left on device"));
        assert_eq!(bodies(&bob.history(&room)), sent);
        bob.sync(&since);
        bob.post("/_matrix/client/unstable/org.matrix.simplified_msc3575/sync", json!({})).ok();
        let rescue = daemon.path("rescue");
        assert!(daemon.command("backup").arg("--to").arg(rescue).output().unwrap().status.success());

        fs::remove_file(disk.path.join("ballast")).unwrap();
        let freed = Instant::now();
        eventually("writes work again", || send(&refused).status, |status| *status == 200);
        println!("{} messages kept; writes worked {:.1?} after space returned", sent.len(), freed.elapsed());
        sent.push(refused);
        upload().ok();
        assert_eq!(health(), 200);
    }
    daemon.kill();
    daemon.outcome("check");
    daemon.restart();
    assert_eq!(bodies(&bob.history(&room)), sent);
}
