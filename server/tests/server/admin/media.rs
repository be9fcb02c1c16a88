//! Quarantine and deletion of media.

use serde_json::{Value, json};

use super::start;
use crate::support::{Daemon, User, eventually};

/// Gives `SERVER/ID`.
fn upload(user: &User) -> String {
    let uri = user.try_call("POST", "/_matrix/media/v3/upload", b"content").unwrap().ok()["content_uri"].take();
    uri.as_str().unwrap()["mxc://".len()..].to_owned()
}

fn status(user: &User, media: &str) -> u16 {
    user.get(&format!("/_matrix/client/v1/media/download/{media}")).status
}

#[test]
fn media_in_quarantine_is_served_to_nobody_and_is_not_fetched_again() {
    let ((mut daemon, admin), other) = (start(), Daemon::start());
    let remote = other.register("remote");
    let (ours, theirs, harmless) = (upload(&admin), upload(&remote), upload(&remote));
    assert_eq!([status(&admin, &theirs), status(&admin, &harmless)], [200, 200]);
    for media in [&ours, &theirs] {
        admin.admin("POST", &format!("v1/media/quarantine/{media}"), json!({})).ok();
    }
    let purge = |before: u64| admin.admin("POST", &format!("v1/purge_media_cache?before_ts={before}"), json!({}));
    purge(1_700_000_000).refused(400, "M_INVALID_PARAM");
    assert_eq!(purge(u64::MAX).ok()["deleted"], 1);
    admin.admin("DELETE", &format!("v1/media/{theirs}"), Value::Null).ok();
    daemon.restart();

    assert_eq!([status(&admin, &ours), status(&remote, &ours), status(&admin, &theirs)], [404; 3]);
    admin.get(&format!("/_matrix/client/v1/media/thumbnail/{ours}?width=32&height=32")).refused(404, "M_NOT_FOUND");
    admin.admin("POST", &format!("v1/media/unquarantine/{ours}"), json!({})).ok();
    assert_eq!([status(&remote, &ours), status(&admin, &harmless)], [200, 200]);
}

#[test]
fn deleting_by_date_spares_old_media_that_is_still_downloaded() {
    let (_daemon, admin) = start();
    let (unused, used, listing) = (upload(&admin), upload(&admin), format!("v1/users/{}/media", admin.id));
    let newest = admin.look(&listing)["media"][0]["created_ts"].as_u64().unwrap();
    assert_eq!(status(&admin, &used), 200);
    let listed = || admin.look(&format!("{listing}?order_by=last_access_ts"));
    eventually("the download is noted", listed, |list| list["media"][1]["last_access_ts"].is_u64());
    assert_eq!(admin.admin("POST", &format!("v1/media/delete?before_ts={}", newest + 1), json!({})).ok()["total"], 1);
    assert_eq!([status(&admin, &unused), status(&admin, &used)], [404, 200]);
}
