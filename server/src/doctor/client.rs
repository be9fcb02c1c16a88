//! Whether a client finds the server from a user ID alone.

use http::{StatusCode, header};
use serde_json::Value;
use url::Url;

use super::{
    Doctor, Finding,
    endpoint::{behind_proxy, document},
};

const CHECK: &str = "clients";
const MAX_REDIRECTS: usize = 5;

impl Doctor {
    pub(super) async fn check_client_discovery(&self) -> Result<Finding, Finding> {
        let place = format!("https://{}/.well-known/matrix/client", self.server.host());
        let publish = format!("Set discovery.base_url to the URL that clients use, and serve {place} from Weft.");
        let missing =
            |cause: &str| Finding::warning(CHECK, format!("{cause} Users must type the server's URL."), &publish);
        let mut url = Url::parse(&place).map_err(|error| missing(&format!("{place} is no URL: {error}.")))?;
        let mut answer = self.fetch(&url).await.map_err(|cause| missing(&cause.seen))?;
        for _ in 0..MAX_REDIRECTS {
            let location = answer.headers().get(header::LOCATION).filter(|_| answer.status().is_redirection());
            let Some(next) = location.and_then(|to| url.join(to.to_str().ok()?).ok()) else { break };
            answer = self.fetch(&next).await.map_err(|cause| missing(&cause.seen))?;
            url = next;
        }
        if answer.status() != StatusCode::OK {
            let absent = || missing(&format!("{place} answers {}.", answer.status()));
            return Err(behind_proxy(&place, answer.status()).unwrap_or_else(absent));
        }

        let json: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
        let base = json["m.homeserver"]["base_url"].as_str().unwrap_or_default().trim_end_matches('/');
        let versions = Url::parse(&format!("{base}/_matrix/client/versions")).ok();
        let versions = versions.filter(|url| ["http", "https"].contains(&url.scheme()));
        let versions =
            versions.ok_or_else(|| Finding::failure(CHECK, format!("{place} has no valid base_url."), &publish))?;
        if !answer.headers().contains_key(header::ACCESS_CONTROL_ALLOW_ORIGIN) {
            let fix = "Add the header `Access-Control-Allow-Origin: *` to it.";
            return Err(Finding::failure(CHECK, format!("Browsers may not read {place}."), fix));
        }
        let reached = self.fetch(&versions).await.map_err(|cause| Finding { check: CHECK, ..cause })?;
        document(CHECK, versions.as_str(), &reached)?;
        Ok(Finding::ok(CHECK, format!("They are sent to {base}, which answers.")))
    }
}
