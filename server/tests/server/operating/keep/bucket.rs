//! Media in a real S3 server, which `./x s3-test` starts.

use std::{
    fs, io,
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::SeqCst},
    },
    thread,
};

use serde_json::json;

use super::{flip, keep_file};
use crate::support::{Daemon, User, eventually, request};

/// Passes connections on to the S3 server, until they have carried so many bytes in all.
struct Relay {
    url: String,
    bytes_left: Arc<AtomicI64>,
}

impl Relay {
    fn start() -> Self {
        let server = std::env::var("WEFT_S3").unwrap().replace("http://", "");
        let (listener, bytes_left) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicI64::new(i64::MAX)));
        let relay = Self { url: format!("http://{}", listener.local_addr().unwrap()), bytes_left: bytes_left.clone() };
        thread::spawn(move || {
            for near in listener.incoming().map_while(Result::ok) {
                let far = TcpStream::connect(&server).unwrap();
                for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                    let (left, mut buffer) = (bytes_left.clone(), vec![0; 1 << 16]);
                    thread::spawn(move || {
                        while let Ok(count @ 1..) = io::Read::read(&mut from, &mut buffer)
                            && left.fetch_sub(count as i64, SeqCst) > 0
                            && io::Write::write_all(&mut to, &buffer[..count]).is_ok()
                        {}
                        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
                    });
                }
            }
        });
        relay
    }

    fn allow(&self, bytes: i64) {
        self.bytes_left.store(bytes, SeqCst);
    }

    fn settings(&self, prefix: &str, more: &str) -> String {
        format!(
            "registration.shared_secret = 'shared'\n[media.s3]\n\
            endpoint = '{}'\nbucket = 'weft'\nprefix = '{prefix}'\naccess_key_id = 'weft'\nsecret_access_key = 'secret'\n{more}",
            self.url
        )
    }
}

fn content(seed: usize, length: usize) -> Vec<u8> {
    (0..length).map(|index| ((index + seed) % 251) as u8).collect()
}

fn keep_files(user: &User, lengths: impl IntoIterator<Item = usize>) -> Vec<(String, Vec<u8>)> {
    let contents = lengths.into_iter().enumerate().map(|(seed, length)| content(seed, length));
    contents.map(|content| (keep_file(user, &content), content)).collect()
}

#[track_caller]
fn assert_served(user: &User, files: &[(String, Vec<u8>)]) {
    for (path, content) in files {
        let reply = user.get(path);
        assert!(reply.status == 200 && reply.bytes == *content, "{path}: {} {}", reply.status, reply.json);
    }
}

impl Daemon {
    fn blobs_on_disk(&self) -> usize {
        self.files("data/media").iter().filter(|path| !path.parent().unwrap().ends_with("incoming")).count()
    }

    /// The objects under a prefix, as the S3 server lists them to a client of another make.
    fn objects(prefix: &str) -> usize {
        let mut curl = std::process::Command::new("curl");
        curl.args([
            "--silent",
            "--fail",
            "--noproxy",
            "*",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "--user",
            "weft:secret",
        ]);
        curl.args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        let listing = curl
            .arg(format!("{}/weft?list-type=2&prefix={prefix}", std::env::var("WEFT_S3").unwrap()))
            .output()
            .unwrap();
        assert!(listing.status.success(), "{listing:?}");
        String::from_utf8(listing.stdout).unwrap().matches("<Key>").count()
    }
}

#[test]
#[ignore = "./x s3-test starts an S3 server for it"]
fn media_lives_in_the_bucket_and_leaves_it_when_it_is_deleted() {
    let mut daemon = Daemon::with(&Relay::start().settings("lives", ""));
    let admin = daemon.register_admin("admin");
    let files = keep_files(&admin, [1, 100_000, 12 << 20]);
    daemon.restart();
    assert_served(&admin, &files);
    assert_eq!((daemon.blobs_on_disk(), Daemon::objects("lives")), (0, 3));

    let (path, whole) = &files[2];
    let headers = [("authorization", &*format!("Bearer {}", admin.token)), ("range", "bytes=6000000-6000009")];
    let part = request("GET", &format!("{}{path}", daemon.url), &headers, b"").unwrap();
    assert_eq!((part.status, &part.bytes[..]), (206, &whole[6_000_000..6_000_010]));

    let deleting = path.replace("/_matrix/client/v1/media/download", "/_synapse/admin/v1/media");
    admin.call("DELETE", &deleting, json!({})).ok();
    assert_eq!(Daemon::objects("lives"), 2);
    daemon.stop();
    assert!(daemon.outcome("check").contains("2 media files"));
}

#[test]
#[ignore = "./x s3-test starts an S3 server for it"]
fn a_bucket_that_is_down_fails_its_files_and_nothing_else() {
    let relay = Relay::start();
    let mut daemon = Daemon::with(&relay.settings("down", ""));
    let admin = daemon.register_admin("admin");
    let files = keep_files(&admin, [1000, 1000]);
    relay.allow(0);
    daemon.restart();

    let upload = admin.try_call("POST", "/_matrix/media/v3/upload", b"lost").unwrap();
    let deleting = files[1].0.replace("/_matrix/client/v1/media/download", "/_synapse/admin/v1/media");
    for reply in [upload, admin.get(&files[0].0), admin.call("DELETE", &deleting, json!({}))] {
        assert!(reply.status >= 500 && !reply.json.to_string().contains(&relay.url), "{reply:?}");
    }
    assert!(daemon.log().contains(&relay.url), "the log names the cause");
    admin.say(&admin.create_room(json!({})), "chat goes on");
    assert!(
        daemon.refusal(&format!("backup --to {}", daemon.path("backup").display())).contains("can't use the bucket")
    );
    daemon.stop();
    for command in ["check", "salvage"] {
        assert!(daemon.refusal(command).contains("can't use the bucket"));
    }

    relay.allow(i64::MAX);
    daemon.restart();
    assert_served(&admin, &files[..1]);
    eventually("the deletion is finished", || Daemon::objects("down"), |count| *count == 1);
}

#[test]
#[ignore = "./x s3-test starts an S3 server for it"]
fn a_move_to_a_bucket_and_back_goes_on_where_it_was_cut_off_and_serves_every_file_meanwhile() {
    let (relay, mut daemon) = (Relay::start(), Daemon::start());
    let alice = daemon.register("alice");
    let files = keep_files(&alice, [100_000; 40]);
    assert!(daemon.refusal("media move").contains("no [media.s3]"));
    daemon.reload(&relay.settings("moves", ""));
    assert!(daemon.outcome("media move --dry-run").contains(": 40, with 3.8 MiB"));
    assert_eq!((daemon.blobs_on_disk(), Daemon::objects("moves")), (40, 0));

    for (more, on_disk) in [("", 0), ("takes_files = false", 40)] {
        daemon.reload(&relay.settings("moves", more));
        assert!(daemon.refusal("media move").contains("restart that one first"));
        daemon.restart();
        relay.allow(2_500_000);
        assert!(daemon.refusal("media move").contains("can be run again"));
        assert!((1..40).contains(&daemon.blobs_on_disk()));
        relay.allow(i64::MAX);
        thread::scope(|scope| {
            let moving = scope.spawn(|| daemon.outcome("media move"));
            while !moving.is_finished() {
                assert_served(&alice, &files);
            }
        });
        assert_served(&alice, &files);
        assert_eq!((daemon.blobs_on_disk(), Daemon::objects("moves")), (on_disk, 40 - on_disk));
    }
    daemon.reload(&relay.settings("elsewhere", ""));
    daemon.restart();
}

#[test]
#[ignore = "./x s3-test starts an S3 server for it"]
fn a_backup_has_the_files_of_the_bucket_and_restores_without_it() {
    let (relay, mut daemon) = (Relay::start(), Daemon::start());
    let alice = daemon.register("alice");
    let mut files = keep_files(&alice, [1000]);
    daemon.reload(&relay.settings("kept", ""));
    daemon.restart();
    files.extend(keep_files(&alice, [2000, 6 << 20]));
    daemon.back_up();
    relay.allow(1 << 20);
    daemon.back_up();

    relay.allow(0);
    daemon.lose_data();
    daemon.outcome(&daemon.restoring());
    daemon.restart();
    assert_served(&alice, &files);

    relay.allow(i64::MAX);
    daemon.reload(&relay.settings("anew", ""));
    daemon.stop();
    daemon.outcome("media move");
    assert_eq!((daemon.blobs_on_disk(), Daemon::objects("anew")), (0, 3));
    assert!(daemon.outcome("check").contains("3 media files"));
}

#[test]
#[ignore = "./x s3-test starts an S3 server for it"]
fn a_config_that_has_lost_the_bucket_is_refused_before_its_files_pass_for_gone() {
    let relay = Relay::start();
    let mut daemon = Daemon::with(&relay.settings("meant", ""));
    keep_files(&daemon.register("alice"), [1 << 20]);
    daemon.stop();
    relay.allow(500_000);
    assert!(daemon.refusal("check").contains("the check is unfinished"), "an outage is no damage");

    let config = fs::read_to_string(daemon.path("weft.toml")).unwrap();
    let mut without: toml::Table = config.parse().unwrap();
    without.remove("media");
    for wrong in [config.replace("meant", "mistyped"), without.to_string()] {
        fs::write(daemon.path("weft.toml"), wrong).unwrap();
        for command in ["serve", "salvage", "check", &format!("backup --to {}", daemon.path("backup").display())] {
            assert!(daemon.refusal(command).contains("/weft/meant, and [media.s3]"), "{command}");
        }
    }
}

#[test]
#[ignore = "./x s3-test starts an S3 server for it"]
fn a_damaged_file_is_not_moved_and_holds_up_no_other() {
    let (relay, mut daemon) = (Relay::start(), Daemon::start());
    keep_files(&daemon.register("alice"), [6 << 20; 3]);
    daemon.reload(&relay.settings("damaged", ""));
    daemon.stop();
    flip(&daemon.files("data/media")[0]);
    assert!(daemon.refusal("media move").contains("stay where they were: 1"));
    assert_eq!((daemon.blobs_on_disk(), Daemon::objects("damaged")), (1, 2));
}

#[test]
#[ignore = "./x s3-test starts an S3 server for it"]
fn a_wrong_key_or_bucket_is_named_by_a_dry_run() {
    let mut daemon = Daemon::with(&Relay::start().settings("wrong", ""));
    fs::write(daemon.path("s3.secret"), "\u{feff}secret \r\n").unwrap();
    daemon.environment = vec![("WEFT__MEDIA__S3__SECRET_ACCESS_KEY_FILE", "s3.secret".to_owned())];
    daemon.outcome("media move --dry-run");
    for (variable, cause) in
        [("WEFT__MEDIA__S3__SECRET_ACCESS_KEY", "SignatureDoesNotMatch"), ("WEFT__MEDIA__S3__BUCKET", "NoSuchBucket")]
    {
        daemon.environment = vec![(variable, "other".to_owned())];
        let refusal = daemon.refusal("media move --dry-run");
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn settings_that_no_request_could_carry_are_refused_with_their_variable() {
    let settings =
        "media.s3 = { endpoint = 'http://127.0.0.1:1', bucket = 'b', access_key_id = 'k', secret_access_key = 's' }";
    let mut daemon = Daemon::prepare(settings);
    for (variable, value) in [
        ("WEFT__MEDIA__S3__ENDPOINT", "127.0.0.1:1"),
        ("WEFT__MEDIA__S3__ENDPOINT", "http://127.0.0.1:1/bucket"),
        ("WEFT__MEDIA__S3__BUCKET", "s3://media"),
        ("WEFT__MEDIA__S3__REGION", ""),
        ("WEFT__MEDIA__S3__ACCESS_KEY_ID", "key\n"),
    ] {
        daemon.environment = vec![(variable, value.to_owned())];
        assert!(daemon.refusal("serve").contains(variable), "{value}");
    }
}
