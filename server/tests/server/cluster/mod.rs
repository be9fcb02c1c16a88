//! Several nodes on a real PostgreSQL. `./x cluster-test` runs these.

mod failover;
mod membership;
mod serving;

use crate::support::User;

/// Gives the path to download it from.
fn upload(user: &User, content: &[u8]) -> String {
    let answer = user.try_call("POST", "/_matrix/media/v3/upload", content).unwrap().ok();
    answer["content_uri"].as_str().unwrap().replace("mxc:/", "/_matrix/client/v1/media/download")
}
