//! Where a server's name leads. The daemon's own code resolves it, and this says what each look-up saw.

use std::io;

use async_trait::async_trait;
use bytes::Bytes;
use http::{Response, StatusCode};
use parking_lot::Mutex;
use url::Url;
use weft_federation::request::delegation::{self, Lookups, Route, Verdict};
use weft_runtime::SrvRecord;

use super::{Doctor, Finding, Grade, endpoint::behind_proxy};

const WELL_KNOWN: &str = ".well-known";

struct RecordingLookups<'a> {
    doctor: &'a Doctor,
    /// What became of the last request for the document, if it delegates nothing.
    page: Mutex<Option<Finding>>,
    records: Mutex<Vec<Finding>>,
}

fn undelegated(url: &Url, outcome: Result<StatusCode, &Finding>) -> Finding {
    let form =
        r#"Serve exactly {"m.server": "HOST:PORT"}, with no https:// and no path. Weft does, given well_known.server."#;
    match outcome {
        Ok(StatusCode::OK) => {
            Finding::warning(WELL_KNOWN, format!("{url} is not a valid delegation, so it is ignored."), form)
        }
        Ok(StatusCode::NOT_FOUND) => Finding::ok(WELL_KNOWN, format!("There is no {url}, so nothing is delegated.")),
        Ok(status) if status.is_redirection() => Finding::warning(
            WELL_KNOWN,
            format!("{url} redirects in a circle, too often, or to plain HTTP."),
            "Serve the document there, or redirect once to an https URL.",
        ),
        Ok(status) => behind_proxy(url.as_str(), status)
            .unwrap_or_else(|| Finding::warning(WELL_KNOWN, format!("{url} answers {status}."), form)),
        Err(cause) if ["dns", "connection"].contains(&cause.check) => {
            Finding::ok(WELL_KNOWN, format!("{} So nothing is delegated.", cause.seen))
        }
        Err(cause) => Finding::warning(WELL_KNOWN, format!("{url} can't be read. {}", cause.seen), &cause.fix),
    }
}

#[async_trait]
impl Lookups for RecordingLookups<'_> {
    async fn get(&self, url: &Url) -> Option<Response<Bytes>> {
        let outcome = self.doctor.fetch(url).await;
        *self.page.lock() = Some(undelegated(url, outcome.as_ref().map(Response::status)));
        outcome.ok()
    }

    async fn srv(&self, name: &str) -> io::Result<Vec<SrvRecord>> {
        let outcome = self.doctor.within_patience(self.doctor.network.resolve_srv(name)).await;
        let targets = outcome.iter().flatten().map(|record| format!("{}:{}", record.target, record.port));
        let targets = targets.collect::<Vec<_>>().join(", ");
        self.records.lock().push(match &outcome {
            Ok(records) if records.is_empty() => Finding::ok("srv", format!("There is no record for {name}.")),
            Ok(_) => Finding::ok("srv", format!("{name} points to {targets}.")),
            Err(error) => Finding::warning(
                "srv",
                format!("Looking up {name} failed: {error}."),
                "Check the domain's name servers.",
            ),
        });
        outcome
    }
}

impl Doctor {
    pub(super) async fn find_route(&self) -> (Route, Vec<Finding>) {
        if self.server.is_ip_literal() || self.server.port().is_some() {
            let seen = format!("{} is an address or has a port, so neither .well-known nor SRV is asked.", self.server);
            return (delegation::direct(&self.server), vec![Finding::ok("name", seen)]);
        }
        let witness = RecordingLookups { doctor: self, page: Mutex::default(), records: Mutex::default() };
        let (route, verdict) = delegation::resolve(&witness, &self.server).await;
        let page = match verdict {
            Verdict::Delegated(_) => Some(Finding::ok(WELL_KNOWN, format!("It delegates to {}.", route.authority))),
            _ => witness.page.into_inner(),
        };
        let mut findings: Vec<_> = page.into_iter().chain(witness.records.into_inner()).collect();
        findings.sort_by_key(|finding| (finding.check, finding.grade != Grade::Ok));
        (route, findings)
    }
}
