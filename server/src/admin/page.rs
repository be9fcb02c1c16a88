//! Sorting a listing by one of its fields, and cutting a page from it by offset.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weft_store::{Error, Result};

use crate::http::Json;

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

/// A list under a name of its own, and the length of the whole.
#[derive(Serialize)]
struct Listing<'a, T, N> {
    #[serde(flatten)]
    items: BTreeMap<&'a str, Vec<T>>,
    total: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_token: Option<N>,
}

/// The answer for a list that is not cut into pages.
pub(super) fn whole(name: &str, items: Vec<impl Serialize>) -> Result<Json> {
    Json::of(Listing { total: items.len(), items: [(name, items)].into(), next_token: None::<usize> })
}

/// Whether `field` holds `term` in any case. With no term, everything does.
pub(super) fn holds(field: Option<&str>, term: Option<&str>) -> bool {
    term.is_none_or(|term| field.unwrap_or_default().to_lowercase().contains(&term.to_lowercase()))
}

impl Paging {
    pub fn limit(&self) -> usize {
        self.limit.unwrap_or(USUAL_LIMIT)
    }

    /// Sorts by the field that was asked for, or else by `usual`. A field has the name that it has in the answer.
    pub fn sorted<T: Serialize>(&self, rows: impl IntoIterator<Item = T>, usual: &str) -> Result<Vec<T>> {
        let (field, mut ranked) = (self.order_by.as_deref().unwrap_or(usual), Vec::new());
        for row in rows {
            let fields = serde_json::to_value(&row).map_err(Error::invariant)?;
            let unknown = || Error::invalid_param(format!("There is no field {field:?} to order by."));
            let value = fields.get(field).ok_or_else(unknown)?;
            ranked.push((
                (value.as_u64().or(value.as_bool().map(u64::from)), value.as_str().map(str::to_lowercase)),
                row,
            ));
        }
        ranked.sort_by(|(one, _), (other, _)| one.cmp(other));
        if self.dir == Some(Dir::Backward) {
            ranked.reverse();
        }
        Ok(ranked.into_iter().map(|(_, row)| row).collect())
    }

    /// The page, and where the next one starts.
    pub fn cut<T>(&self, rows: Vec<T>) -> (Vec<T>, Option<usize>) {
        let next = Some(self.from.saturating_add(self.limit())).filter(|next| *next < rows.len());
        (rows.into_iter().skip(self.from).take(self.limit()).collect(), next)
    }

    /// The usual answer. Synapse spells `next_token` as text in some listings and as a number in others.
    pub fn answer<N: Serialize>(&self, name: &str, rows: Vec<impl Serialize>, token: fn(usize) -> N) -> Result<Json> {
        let (total, (page, next)) = (rows.len(), self.cut(rows));
        Json::of(Listing { items: [(name, page)].into(), total, next_token: next.map(token) })
    }
}
