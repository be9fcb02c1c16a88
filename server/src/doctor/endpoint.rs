//! The checks on each address that other servers will connect to: certificate, version, keys and clock.

use std::time::UNIX_EPOCH;

use bytes::Bytes;
use http::{Response, StatusCode, header};
use ruma::{
    CanonicalJsonObject,
    api::federation::discovery::ServerSigningKeys,
    signatures::{PublicKeySet, verify_json},
};
use serde_json::Value;
use weft_event::Signer;
use weft_store::outbound::{Hop, Target};

use super::{Doctor, Finding};

const VERSION: &str = "/_matrix/federation/v1/version";
const KEYS: &str = "/_matrix/key/v2/server";
const MAX_SKEW_MS: u64 = 30_000;

/// The check that fails when a reverse proxy answers for Weft. Nothing past it can be learned.
pub(super) const UPSTREAM: &str = "upstream";

pub(super) fn behind_proxy(place: &str, status: StatusCode) -> Option<Finding> {
    let seen = format!("The proxy can't reach Weft: {place} answers {status}.");
    let finding = Finding::failure(UPSTREAM, seen, "Start Weft, and point the proxy at one of its listeners.");
    [StatusCode::BAD_GATEWAY, StatusCode::SERVICE_UNAVAILABLE, StatusCode::GATEWAY_TIMEOUT]
        .contains(&status)
        .then_some(finding)
}

/// The JSON object that `path` must answer with.
pub(super) fn document(check: &'static str, path: &str, answer: &Response<Bytes>) -> Result<Value, Finding> {
    let (status, json) = (answer.status(), serde_json::from_slice(answer.body()).ok().filter(Value::is_object));
    let forward = "Have the proxy pass everything under /_matrix/ to Weft, with the path unchanged.";
    match (status, json) {
        (StatusCode::OK, Some(json)) => Ok(json),
        (StatusCode::OK, None) => Err(Finding::failure(check, format!("{path} answers, but not in JSON."), forward)),
        _ => Err(behind_proxy(path, status)
            .unwrap_or_else(|| Finding::failure(check, format!("{path} answers {status}."), forward))),
    }
}

fn date_ms(answer: &Response<Bytes>) -> Option<u64> {
    let date = httpdate::parse_http_date(answer.headers().get(header::DATE)?.to_str().ok()?).ok()?;
    date.duration_since(UNIX_EPOCH).ok()?.as_millis().try_into().ok()
}

impl Doctor {
    pub(super) async fn check_target(&self, target: &Target, host: &str, report: &mut impl FnMut(Finding)) {
        for hop in self.hops(target).await.map_err(&mut *report).unwrap_or_default() {
            if let Err(finding) = self.check_address(&hop, target.tls_name.as_deref(), host, report).await {
                report(finding);
            }
        }
    }

    /// Fails with the finding past which nothing more can be learned.
    async fn check_address(
        &self,
        address: &Hop,
        name: Option<&str>,
        host: &str,
        report: &mut impl FnMut(Finding),
    ) -> Result<(), Finding> {
        let stream = self.connect(address, name).await?;
        report(Finding::ok("certificate", format!("{address} has a trusted one for {}.", name.unwrap_or_default())));

        let answer = self.get(stream, host, VERSION).await?;
        behind_proxy(VERSION, answer.status()).map_or(Ok(()), Err)?;
        let software = document("version", VERSION, &answer).and_then(|mut json| {
            let fix = "Point the name, or the proxy, at Weft.";
            let lacking = || Finding::failure("version", format!("{VERSION} names no server."), fix);
            Some(json["server"].take()).filter(|server| server["name"].is_string()).ok_or_else(lacking)
        });
        let is_weft = software.as_ref().is_ok_and(|server| server["name"] == "Weft");
        report(software.map_or_else(
            |finding| finding,
            |server| {
                Finding::ok("version", ["name", "version"].map(|key| server[key].as_str().unwrap_or("?")).join(" "))
            },
        ));

        let answer = self.get(self.connect(address, name).await?, host, KEYS).await?;
        let keys = self.check_keys(document("keys", KEYS, &answer)?)?;
        let (until, now) = (u64::from(keys.valid_until_ts.get()), self.clock.now_ms());
        report(if until > now {
            let ids: Vec<_> = keys.verify_keys.keys().map(|id| id.as_str()).collect();
            Finding::ok("keys", format!("{} is published and signed for {}.", ids.join(", "), self.server))
        } else {
            let fix = "Set the server's clock, and let no proxy cache /_matrix/key/.";
            Finding::failure("keys", "The published keys have expired.", fix)
        });

        // The `Date` header may be a proxy's. Weft's keys expire a fixed time after the request, which gives its own
        // clock.
        let theirs = if is_weft { Some(until.saturating_sub(Signer::VALIDITY_MS)) } else { date_ms(&answer) };
        report(match theirs {
            None => Finding::warning("clock", "The server does not tell its time.", "Check its clock on the machine."),
            Some(theirs) if theirs.abs_diff(now) <= MAX_SKEW_MS => {
                Finding::ok("clock", "It agrees with this machine's.")
            }
            Some(theirs) => Finding::failure(
                "clock",
                format!(
                    "The server's clock is {} seconds {} this machine's.",
                    theirs.abs_diff(now) / 1000,
                    if theirs > now { "ahead of" } else { "behind" }
                ),
                "Run NTP on both. Timestamps decide which side of a conflict wins, and whether keys are valid.",
            ),
        });
        Ok(())
    }

    fn check_keys(&self, json: Value) -> Result<ServerSigningKeys, Finding> {
        let altered = "Have the proxy pass Weft's answer on unchanged.";
        let malformed = |error| Finding::failure("keys", format!("{KEYS} is malformed: {error}."), altered);
        let keys: ServerSigningKeys = serde_json::from_str(&json.to_string()).map_err(malformed)?;
        let (ours, theirs) = (&self.server, &keys.server_name);
        if theirs != ours {
            return Err(Finding::failure(
                "keys",
                format!("The server there calls itself {theirs}, not {ours}."),
                format!(
                    "If user IDs end in :{theirs}, check that name instead. If not, point {ours} at the right server."
                ),
            ));
        }
        let mut object: CanonicalJsonObject = serde_json::from_value(json.clone()).map_err(malformed)?;
        let own = serde_json::from_value(serde_json::json!({ours: json["signatures"][ours.as_str()]}));
        object.insert("signatures".into(), own.map_err(malformed)?);
        let public: PublicKeySet = keys.verify_keys.iter().map(|(id, key)| (id.to_string(), key.key.clone())).collect();
        verify_json(&[(ours.to_string(), public.clone())].into(), &object)
            .map_err(|error| Finding::failure("keys", format!("The signature on the keys fails: {error}."), altered))?;
        match &self.signer {
            Some(signer) if public.get(&signer.key_id()) != Some(&signer.public_key()) => Err(Finding::failure(
                "keys",
                format!("The server there does not publish this config's key, {}.", signer.key_id()),
                "Restart Weft if the key is new. If not, the name leads to another server, such as an earlier one.",
            )),
            _ => Ok(keys),
        }
    }
}
