//! What an answer must look like.
//!
//! A pattern is JSON. An object asks for its own keys and passes over others, a list asks for just its items in order,
//! and what is missing counts as null or as empty. `<name>` stands for something that the server chose, such as a room's
//! ID: it takes the first value that it meets, and means that from then on.

use std::{borrow::Cow, collections::BTreeMap};

use serde_json::{Map, Value, json};

/// An object with no other keys.
pub(super) fn exactly(fields: impl IntoIterator<Item = (String, Value)>) -> Value {
    json!({"$exactly": Map::from_iter(fields)})
}

/// `value`, with no other keys at any depth.
pub(super) fn same(value: &Value) -> Value {
    match value {
        Value::Object(fields) => exactly(fields.iter().map(|(key, value)| (key.clone(), same(value)))),
        Value::Array(items) => items.iter().map(same).collect(),
        value => value.clone(),
    }
}

/// A list whose order counts only among items that have the same value at `pointer`.
pub(super) fn by(pointer: &str, items: impl IntoIterator<Item = impl Into<Value>>) -> Value {
    json!({"$by": [pointer, Value::from_iter(items)]})
}

/// A list that has each of `must`, and beside those only what is like one of `may`.
pub(super) fn between(must: impl IntoIterator<Item = Value>, may: impl IntoIterator<Item = Value>) -> Value {
    json!({"$between": [Value::from_iter(must), Value::from_iter(may)]})
}

pub(super) fn including(must: impl IntoIterator<Item = Value>) -> Value {
    between(must, [all([])])
}

/// A list of `known` and one more item, which is given the `name`.
pub(super) fn and_one(known: impl IntoIterator<Item = Value>, name: String) -> Value {
    json!({"$and_one": [Value::from_iter(known), name]})
}

/// What may be left out, unless it is `owed`.
pub(super) fn owed_if(owed: bool, pattern: Value) -> Value {
    if owed { all([not(Value::Null), pattern]) } else { json!({"$maybe": pattern}) }
}

pub(super) fn all(patterns: impl IntoIterator<Item = Value>) -> Value {
    json!({"$all": Value::from_iter(patterns)})
}

pub(super) fn not(pattern: Value) -> Value {
    json!({"$not": pattern})
}

/// Where an answer differs from its pattern.
pub struct Mismatch {
    pub at: String,
    pub expected: String,
    pub seen: String,
}

type Fit = Result<(), Mismatch>;

fn under(key: impl std::fmt::Display, fit: Fit) -> Fit {
    fit.map_err(|mismatch| Mismatch { at: format!("/{key}{}", mismatch.at), ..mismatch })
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// What each `<name>` has come to mean.
#[derive(Default)]
pub struct Names {
    known: BTreeMap<String, String>,
    /// A match is only being tried, so a name takes no value from it.
    trying: bool,
}

impl Names {
    pub fn bind(&mut self, name: &str, value: String) {
        self.known.insert(name.to_owned(), value);
    }

    /// `text`, with each known name replaced by its value as `write` spells it.
    pub fn fill_with<'a>(&self, text: &'a str, write: fn(&str) -> String) -> Cow<'a, str> {
        if !text.contains('<') {
            return text.into();
        }
        let fill = |part: &str| match part.rfind('<').and_then(|at| Some((at, self.known.get(&part[at..])?))) {
            Some((at, value)) => format!("{}{}", &part[..at], write(value)),
            None => part.to_owned(),
        };
        text.split_inclusive('>').map(fill).collect()
    }

    pub fn fill<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.fill_with(text, str::to_owned)
    }

    fn require(&self, holds: bool, pattern: &Value, seen: &Value) -> Fit {
        match holds {
            true => Ok(()),
            false if self.trying => Err(Mismatch { at: String::new(), expected: String::new(), seen: String::new() }),
            false => {
                let expected = self.fill(&pattern.to_string()).into_owned();
                Err(Mismatch { at: String::new(), expected, seen: seen.to_string() })
            }
        }
    }

    fn would_fit(&mut self, pattern: &Value, seen: &Value) -> bool {
        let outer = std::mem::replace(&mut self.trying, true);
        let fits = self.fit(pattern, seen).is_ok();
        self.trying = outer;
        fits
    }

    pub fn fit(&mut self, pattern: &Value, seen: &Value) -> Fit {
        match pattern {
            Value::String(text) if text.ends_with('>') => {
                let (start, name) = text.split_at(text.rfind('<').unwrap_or_default());
                let value = seen.as_str().and_then(|seen| seen.strip_prefix(start)).map(str::to_owned);
                match (self.known.get(name), value.or_else(|| seen.as_u64().map(|number| number.to_string()))) {
                    (None, Some(value)) => {
                        self.known.extend((!self.trying).then(|| (name.to_owned(), value)));
                        Ok(())
                    }
                    (known, value) => self.require(known.is_some() && known == value.as_ref(), pattern, seen),
                }
            }
            Value::String(text) => self.require(seen.as_str() == Some(&self.fill(text)), pattern, seen),
            Value::Array(wanted) => self.fit_list(pattern, wanted.iter().collect(), seen, items(seen).iter().collect()),
            Value::Object(fields) => match fields.iter().next() {
                Some((operator, operand)) if operator.starts_with('$') => self.apply(operator, operand, pattern, seen),
                _ => {
                    self.require(seen.is_object() || seen.is_null(), pattern, seen)?;
                    fields.iter().try_for_each(|(key, field)| {
                        let key = self.fill(key);
                        under(&key, self.fit(field, &seen[&*key]))
                    })
                }
            },
            _ => self.require(pattern == seen, pattern, seen),
        }
    }

    fn fit_list(&mut self, pattern: &Value, wanted: Vec<&Value>, seen: &Value, found: Vec<&Value>) -> Fit {
        self.require((seen.is_array() || seen.is_null()) && wanted.len() == found.len(), pattern, seen)?;
        wanted.into_iter().zip(found).enumerate().try_for_each(|(at, (one, other))| under(at, self.fit(one, other)))
    }

    fn apply(&mut self, operator: &str, operand: &Value, pattern: &Value, seen: &Value) -> Fit {
        match operator {
            "$exactly" => {
                let keys: Vec<_> = operand.as_object().into_iter().flatten().map(|(key, _)| self.fill(key)).collect();
                for (key, value) in seen.as_object().into_iter().flatten() {
                    under(key, self.require(keys.contains(&key.into()), &Value::Null, value))?;
                }
                self.fit(operand, seen)
            }
            "$by" => {
                let pointer = operand[0].as_str().unwrap_or_default();
                let [wanted, found] = [&operand[1], seen].map(|list| {
                    let mut list = Vec::from_iter(items(list));
                    list.sort_by_cached_key(|item| Some(self.fill(item.pointer(pointer)?.as_str()?).into_owned()));
                    list
                });
                self.fit_list(&operand[1], wanted, seen, found)
            }
            "$between" => {
                let (must, may) = (items(&operand[0]), items(&operand[1]));
                for wanted in must {
                    let found = items(seen).iter().any(|item| self.would_fit(wanted, item));
                    under("(one of its items)", self.require(found, wanted, seen))?;
                }
                items(seen).iter().enumerate().try_for_each(|(at, item)| {
                    let allowed = must.iter().chain(may).any(|wanted| self.would_fit(wanted, item));
                    under(at, self.require(allowed, pattern, item))
                })
            }
            "$and_one" => {
                let known = items(&operand[0]);
                let is_new = |item: &&Value| !known.iter().any(|old| self.would_fit(old, item));
                let new = Vec::from_iter(items(seen).iter().filter(is_new));
                self.require(new.len() == 1 && items(seen).len() == known.len() + 1, pattern, seen)?;
                self.fit(&operand[1], new[0])
            }
            "$all" => items(operand).iter().try_for_each(|part| self.fit(part, seen)),
            "$not" => {
                let fits = self.would_fit(operand, seen);
                self.require(!fits, pattern, seen)
            }
            "$maybe" if seen.is_null() => Ok(()),
            _ => self.fit(operand, seen),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_pattern_refuses_what_it_should() {
        for (pattern, fitting, other) in [
            (json!({"a": 1, "b": null}), json!({"a": 1, "c": 2}), json!({"a": 1, "b": 2})),
            (json!(["<x>", "<x>", "to <x>"]), json!(["a", "a", "to a"]), json!(["a", "b", "to a"])),
            (same(&json!({"a": {"b": 1}})), json!({"a": {"b": 1}}), json!({"a": {"b": 1, "c": 2}})),
            (by("", ["a", "b"]), json!(["b", "a"]), json!(["a", "b", "b"])),
            (between([json!(1)], [json!(2)]), json!([2, 1]), json!([1, 3])),
            (and_one([json!("a")], "<x>".to_owned()), json!(["b", "a"]), json!(["a"])),
            (including([json!(1)]), json!([3, 1]), json!([3])),
            (owed_if(true, json!({})), json!({}), Value::Null),
            (owed_if(false, json!(1)), Value::Null, json!(2)),
        ] {
            assert!(Names::default().fit(&pattern, &fitting).is_ok(), "{pattern}");
            assert!(Names::default().fit(&pattern, &other).is_err(), "{pattern}");
        }
    }
}
