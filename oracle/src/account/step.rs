//! What the model has its player do, and what must come of it.

use serde_json::{Value, json};

use super::{Health, Who};

pub enum Step {
    Ask(Box<Ask>),
    /// The bridge makes this request when it is next asked a question, and then says yes.
    WhenAsked(Box<Ask>),
    /// Make an admin on the first server, and give its token this name.
    RegisterAdmin {
        name: &'static str,
        token: &'static str,
    },
    /// Wait until the servers have nothing left to do.
    Rest,
    Wait {
        ms: u64,
    },
    /// Cut the power of `servers`, and start them with their clocks this far ahead.
    Restart {
        servers: Vec<usize>,
        skew_ms: u64,
        closed: bool,
    },
    Outside(Health),
    /// Names the event whose pushes a poisoned gateway fails.
    Poison(String),
    /// What the gateway and the bridge must have been sent since they were last looked at.
    Heard {
        gateway: Value,
        bridge: Value,
    },
    Mark(&'static str),
}

/// A status, and an `errcode`.
pub(super) type Refusal = (u16, &'static str);

pub(super) const FORBIDDEN: Refusal = (403, "M_FORBIDDEN");
pub(super) const NOT_FOUND: Refusal = (404, "M_NOT_FOUND");
pub(super) const INVALID: Refusal = (400, "M_INVALID_PARAM");
pub(super) const EXCLUSIVE: Refusal = (400, "M_EXCLUSIVE");
pub(super) const UNKNOWN_TOKEN: Refusal = (401, "M_UNKNOWN_TOKEN");
pub(super) const SUSPENDED: Refusal = (403, "M_USER_SUSPENDED");
pub(super) const NO_GUESTS: Refusal = (403, "M_GUEST_ACCESS_FORBIDDEN");

/// A list that is asked for in pages, and judged as a whole.
#[derive(Clone, Copy)]
pub struct Pages {
    pub list: &'static str,
    /// The field of a page that leads to the next, and the parameter that takes it.
    pub next: (&'static str, &'static str),
    pub limit: usize,
}

/// A request, and its right answers. Any part of it may hold [names](super::Names).
#[derive(Clone)]
pub struct Ask {
    pub rule: &'static str,
    pub server: usize,
    pub user: Option<Who>,
    /// The method and the path, which follows `/_matrix/client/v3` unless it begins with `/_`.
    pub line: String,
    pub token: Option<String>,
    pub query: Vec<(&'static str, String)>,
    pub body: Value,
    /// A type and a content to send in place of `body`.
    pub file: Option<(&'static str, Vec<u8>)>,
    pub pages: Option<Pages>,
    /// Every reason to refuse it. The spec does not rank them, so any is right. With none, it must succeed.
    pub refusals: Vec<(u16, Value)>,
    pub success: (u16, Value),
}

impl Ask {
    pub(super) fn new(server: usize, line: impl Into<String>) -> Self {
        let line: String = line.into();
        let body = if line.starts_with("GET") { Value::Null } else { json!({}) };
        let (user, token, query, file, pages, refusals) = Default::default();
        Self { rule: "", server, user, line, token, query, body, file, pages, refusals, success: (200, json!({})) }
    }

    pub(super) fn token(self, token: &str) -> Self {
        Self { token: Some(token.to_owned()), ..self }
    }

    pub(super) fn query(mut self, name: &'static str, value: impl ToString) -> Self {
        self.query.push((name, value.to_string()));
        self
    }

    pub(super) fn with(self, body: Value) -> Self {
        Self { body, ..self }
    }

    pub(super) fn paged(self, list: &'static str, next: (&'static str, &'static str), limit: usize) -> Self {
        Self { pages: Some(Pages { list, next, limit }), ..self }
    }

    pub(super) fn gives(self, pattern: Value) -> Self {
        Self { success: (self.success.0, pattern), ..self }
    }

    pub(super) fn status(self, status: u16) -> Self {
        Self { success: (status, self.success.1), ..self }
    }

    /// It is refused unless `condition` holds.
    pub(super) fn needs(self, condition: bool, (status, code): Refusal) -> Self {
        if condition { self } else { self.refused(status, json!({"errcode": code})) }
    }

    pub(super) fn refused(mut self, status: u16, pattern: Value) -> Self {
        self.refusals.push((status, pattern));
        self
    }

    pub(super) fn is_allowed(&self) -> bool {
        self.refusals.is_empty()
    }
}
