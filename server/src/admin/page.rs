//! Sorting a listing by one of its fields, and cutting a page from it by offset.

use serde::Deserialize;
use serde_json::{Value, json};
use weft_store::{Error, Result};

const USUAL_LIMIT: usize = 100;

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub(super) enum Dir {
    #[serde(rename = "f")]
    Forward,
    #[serde(rename = "b")]
    Backward,
}

#[derive(Deserialize)]
pub(super) struct Paging {
    #[serde(default)]
    pub from: usize,
    pub limit: Option<usize>,
    pub order_by: Option<String>,
    pub dir: Option<Dir>,
}

/// Whether `field` holds `term` in any case. With no term, everything does.
pub(super) fn holds(field: &Value, term: Option<&str>) -> bool {
    term.is_none_or(|term| field.as_str().unwrap_or_default().to_lowercase().contains(&term.to_lowercase()))
}

fn rank(value: &Value) -> (Option<u64>, Option<String>) {
    (value.as_u64().or(value.as_bool().map(u64::from)), value.as_str().map(str::to_lowercase))
}

impl Paging {
    pub fn limit(&self) -> usize {
        self.limit.unwrap_or(USUAL_LIMIT)
    }

    /// Sorts by the field that was asked for, or else by `usual`.
    pub fn sort(&self, rows: &mut [Value], usual: &str) -> Result<()> {
        let field = self.order_by.as_deref().unwrap_or(usual);
        if rows.first().is_some_and(|row| row.get(field).is_none()) {
            return Err(Error::invalid_param(format!("There is no field {field:?} to order by.")));
        }
        rows.sort_by_cached_key(|row| rank(&row[field]));
        if self.dir == Some(Dir::Backward) {
            rows.reverse();
        }
        Ok(())
    }

    /// The page, and where the next one starts.
    pub fn cut(&self, rows: Vec<Value>) -> (Vec<Value>, Option<usize>) {
        let next = Some(self.from.saturating_add(self.limit())).filter(|next| *next < rows.len());
        (rows.into_iter().skip(self.from).take(self.limit()).collect(), next)
    }

    /// The usual answer. Synapse spells `next_token` as text in some listings and as a number in others.
    pub fn answer<T: Into<Value>>(&self, name: &str, rows: Vec<Value>, token: fn(usize) -> T) -> Value {
        let (total, (page, next)) = (rows.len(), self.cut(rows));
        let mut answer = json!({name: page, "total": total});
        if let Some(next) = next {
            answer["next_token"] = token(next).into();
        }
        answer
    }
}
