//! The servers' logs, in simulated time. Errors and panics are always listened for, as they can fail a run.

use std::{
    cell::RefCell,
    fmt::{self, Write},
    sync::Once,
};

use parking_lot::Mutex;
use tracing::{Event, Level, Subscriber, field::Field, span, subscriber::DefaultGuard};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
};

use super::{OUTSIDE, server_name};
use crate::{Checker, Journal, journal::now};

/// Which lines to print on standard error.
#[derive(Clone, Debug, Default)]
pub struct Logs {
    pub server: Option<usize>,
    /// Only the lines that hold this text.
    pub holding: Option<String>,
}

thread_local! {
    static RUNNING: RefCell<Option<Journal>> = const { RefCell::new(None) };
}

pub(super) struct Capture {
    _subscriber: DefaultGuard,
}

impl Drop for Capture {
    fn drop(&mut self) {
        RUNNING.set(None);
    }
}

/// Sends this thread's logs and panics to `journal`, until the result is dropped.
pub(super) fn capture(journal: &Journal, logs: Option<Logs>) -> Capture {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| match RUNNING.with_borrow(Clone::clone) {
            Some(journal) => journal.violation(Checker::Health.says(panic.to_string().replace('\n', " "))),
            None => usual(panic),
        }));
    });
    RUNNING.set(Some(journal.clone()));
    let targets = match logs {
        Some(_) => Targets::new().with_target("weft", Level::DEBUG).with_target("turmoil::sim", Level::INFO),
        None => Targets::new().with_target("weft", Level::ERROR),
    };
    let listener = Listener { journal: journal.clone(), logs, host: Mutex::default() };
    let subscriber = tracing_subscriber::registry().with(listener).with(targets);
    Capture { _subscriber: tracing::subscriber::set_default(subscriber) }
}

struct Listener {
    journal: Journal,
    logs: Option<Logs>,
    /// The host that is running, which turmoil names in a span before each tick.
    host: Mutex<String>,
}

impl<S: Subscriber> Layer<S> for Listener {
    fn on_new_span(&self, span: &span::Attributes<'_>, _: &span::Id, _: Context<'_, S>) {
        if span.metadata().name() == "node" {
            span.record(&mut |_: &Field, name: &dyn fmt::Debug| {
                *self.host.lock() = format!("{name:?}").replace('"', "")
            });
        }
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ =
                if field.name() == "message" { write!(line, " {value:?}") } else { write!(line, " {field}={value:?}") };
        });
        let level = *event.metadata().level();
        if level == Level::ERROR && line.contains("broken invariant") {
            self.journal.violation(Checker::Health.says(line.trim_start().trim_start_matches("error=")));
        }
        let (Some(Logs { server, holding }), host) = (&self.logs, self.host.lock()) else { return };
        let from_script = *host == OUTSIDE;
        if server.is_none_or(|server| from_script || *host == server_name(server))
            && holding.as_ref().is_none_or(|text| line.contains(text) || from_script && level == Level::WARN)
        {
            let host = if from_script { "plan" } else { host.trim_end_matches(".test") };
            eprintln!("{:>9.3} {host:<4} {level:<5}{line}", now().as_secs_f64());
        }
    }
}
