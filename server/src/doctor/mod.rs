//! Checking a live deployment from outside, the way that other servers and clients will reach it.

mod client;
mod endpoint;
mod probe;
mod route;

use std::{cell::Cell, fmt, sync::Arc};

use ruma::OwnedServerName;
use weft_event::Signer;
use weft_runtime::{Clock, Network};
use weft_store::outbound::Proxy;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grade {
    Ok,
    /// Federation may work all the same.
    Warning,
    Failure,
}

#[derive(Debug)]
pub struct Finding {
    pub grade: Grade,
    pub check: &'static str,
    pub seen: String,
    /// Empty if nothing is wrong.
    pub fix: String,
}

impl Finding {
    fn ok(check: &'static str, seen: impl ToString) -> Self {
        Self { grade: Grade::Ok, check, seen: seen.to_string(), fix: String::new() }
    }

    fn failure(check: &'static str, seen: impl ToString, fix: impl ToString) -> Self {
        Self { grade: Grade::Failure, check, seen: seen.to_string(), fix: fix.to_string() }
    }

    fn warning(check: &'static str, seen: impl ToString, fix: impl ToString) -> Self {
        Self { grade: Grade::Warning, ..Self::failure(check, seen, fix) }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let grade = match self.grade {
            Grade::Ok => "ok",
            Grade::Warning => "warn",
            Grade::Failure => "FAIL",
        };
        // Some of the text is the other side's, which must not steer the terminal.
        let plain = |text: &str| text.replace(char::is_control, " ");
        write!(out, "{grade:5}{:12}{}", self.check, plain(&self.seen))?;
        if self.fix.is_empty() { Ok(()) } else { write!(out, "\n{:17}Fix: {}", "", plain(&self.fix)) }
    }
}

pub struct Doctor {
    pub network: Arc<dyn Network>,
    pub clock: Arc<dyn Clock>,
    pub proxy: Proxy,
    pub server: OwnedServerName,
    /// The key that the server should publish, if that is known.
    pub signer: Option<Signer>,
}

impl Doctor {
    /// Runs every check, and reports each finding as it is made.
    pub async fn examine(&self, mut report: impl FnMut(Finding)) {
        let (route, findings) = self.find_route().await;
        // While the proxy can't reach Weft, every later check would fail, each with a fix that is not the cause's.
        let is_cut_off = Cell::new(false);
        let mut report = |finding: Finding| {
            if !is_cut_off.replace(is_cut_off.get() || finding.check == endpoint::UPSTREAM) {
                report(finding);
            }
        };
        findings.into_iter().for_each(&mut report);
        for target in route.targets.iter().take_while(|_| !is_cut_off.get()) {
            self.check_target(target, &route.authority, &mut report).await;
        }
        if !self.server.is_ip_literal() && !is_cut_off.get() {
            report(self.check_client_discovery().await.unwrap_or_else(|finding| finding));
        }
    }
}
