//! JSON in the form that servers hash and sign, with the numbers that canonical JSON forbids.
//!
//! Rooms before version 6 may hold floats and integers of any size. The spec gives them no spelling, so they get the
//! one that Synapse signs, which is Python's.

use std::collections::BTreeMap;

use ruma::{CanonicalJsonObject, CanonicalJsonValue, Int};
use serde::{Serialize, Serializer, de::IgnoredAny, ser::Error as _};
use serde_json::{Value, value::RawValue};

/// Values that are nested deeper read as null. No event that Synapse takes is as deep, even inside a request.
const MAX_DEPTH: usize = 136;
/// Python refuses a longer integer, and with it the whole request or answer that holds it.
pub const MAX_DIGITS: usize = 4300;

pub type Object = BTreeMap<String, Json>;

/// It serializes, through `serde_json`, to the bytes that are signed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Json {
    Null,
    Bool(bool),
    Int(Int),
    /// An integer beyond canonical JSON's range.
    #[serde(serialize_with = "verbatim")]
    Large(String),
    #[serde(serialize_with = "verbatim")]
    Float(String),
    String(String),
    Array(Vec<Json>),
    Object(Object),
}

fn verbatim<S: Serializer>(number: &str, out: S) -> Result<S::Ok, S::Error> {
    RawValue::from_string(number.to_owned()).map_err(S::Error::custom)?.serialize(out)
}

impl Json {
    /// `None` if `json` holds half of a surrogate pair, or a number that has no spelling.
    pub fn parse(json: &RawValue) -> Option<Self> {
        Reader(json.get()).value(MAX_DEPTH)
    }

    /// As [`Self::parse`], for bytes that may be no JSON, or hold the key that a `RawValue` refuses.
    pub fn from_slice(json: &[u8]) -> Option<Self> {
        serde_json::from_slice::<IgnoredAny>(json).ok()?;
        Reader(str::from_utf8(json).ok()?).value(MAX_DEPTH)
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        self.as_object()?.get(name)
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    pub fn as_object(&self) -> Option<&Object> {
        if let Self::Object(fields) = self { Some(fields) } else { None }
    }

    pub fn into_object(self) -> Option<Object> {
        if let Self::Object(fields) = self { Some(fields) } else { None }
    }

    pub fn is_canonical(&self) -> bool {
        match self {
            Self::Large(_) | Self::Float(_) => false,
            Self::Array(items) => items.iter().all(Self::is_canonical),
            Self::Object(fields) => fields.values().all(Self::is_canonical),
            _ => true,
        }
    }
}

/// An event, or a part of one, to pick fields from. An integer too large for a float reads as null, where `serde_json`
/// alone would refuse all the rest with it.
pub fn loosely(json: &str) -> Value {
    fn convert(json: Json) -> Value {
        match json {
            Json::Array(items) => items.into_iter().map(convert).collect(),
            Json::Object(fields) => fields.into_iter().map(|(name, value)| (name, convert(value))).collect(),
            single => serde_json::to_value(single).unwrap_or_default(),
        }
    }
    serde_json::from_str(json)
        .ok()
        .or_else(|| Json::parse(serde_json::from_str(json).ok()?).map(convert))
        .unwrap_or_default()
}

/// `value` with the keys of each object in order, so that stored text does not depend on the order of a type's fields.
pub fn sorted(value: &impl Serialize) -> crate::Result<String> {
    serde_json::to_value(value).map(|value| value.to_string()).map_err(crate::Error::invariant)
}

pub fn from_canonical(object: &CanonicalJsonObject) -> Object {
    object.iter().map(|(name, value)| (name.clone(), value.into())).collect()
}

impl From<&CanonicalJsonValue> for Json {
    fn from(value: &CanonicalJsonValue) -> Self {
        match value {
            CanonicalJsonValue::Null => Self::Null,
            CanonicalJsonValue::Bool(flag) => Self::Bool(*flag),
            CanonicalJsonValue::Integer(number) => Self::Int(*number),
            CanonicalJsonValue::String(text) => Self::String(text.clone()),
            CanonicalJsonValue::Array(items) => Self::Array(items.iter().map(Self::from).collect()),
            CanonicalJsonValue::Object(fields) => Self::Object(from_canonical(fields)),
        }
    }
}

/// The rest of a text that is known to be JSON. `serde_json` would round its numbers.
struct Reader<'a>(&'a str);

impl<'a> Reader<'a> {
    /// The next string, number, word or bracket. In valid JSON, commas and colons say nothing more.
    fn token(&mut self) -> Option<&'a str> {
        let rest = self.0.trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
        let length = match rest.as_bytes().first()? {
            b'[' | b']' | b'{' | b'}' => 1,
            b'"' => {
                let mut end = 1;
                loop {
                    match rest.as_bytes().get(end)? {
                        b'"' => break end + 1,
                        b'\\' => end += 2,
                        _ => end += 1,
                    }
                }
            }
            _ => rest.find([' ', '\t', '\r', '\n', ',', ']', '}']).unwrap_or(rest.len()),
        };
        let token;
        (token, self.0) = rest.split_at_checked(length)?;
        Some(token)
    }

    fn value(&mut self, levels: usize) -> Option<Json> {
        let first = self.token()?;
        self.value_from(first, levels)
    }

    fn value_from(&mut self, first: &str, levels: usize) -> Option<Json> {
        Some(match first {
            "[" | "{" if levels == 0 => {
                let mut open = 1_usize;
                while open > 0 {
                    match self.token()? {
                        "[" | "{" => open += 1,
                        "]" | "}" => open -= 1,
                        _ => {}
                    }
                }
                Json::Null
            }
            "[" => {
                let mut items = Vec::new();
                while let Some(next) = Some(self.token()?).filter(|token| *token != "]") {
                    items.push(self.value_from(next, levels - 1)?);
                }
                Json::Array(items)
            }
            "{" => {
                let mut fields = Object::new();
                while let Some(name) = Some(self.token()?).filter(|token| *token != "}") {
                    fields.insert(serde_json::from_str(name).ok()?, self.value(levels - 1)?);
                }
                Json::Object(fields)
            }
            "null" => Json::Null,
            "true" | "false" => Json::Bool(first == "true"),
            _ if first.starts_with('"') => Json::String(serde_json::from_str(first).ok()?),
            _ if first.contains(['.', 'e', 'E']) => Json::Float(spell(first.parse().ok()?)?),
            _ if first.trim_start_matches('-').len() > MAX_DIGITS => return None,
            _ => first.parse().map_or_else(|_| Json::Large(first.to_owned()), Json::Int),
        })
    }
}

/// The fewest digits that read back as `number`, with an exponent below 0.0001 and from 10¹⁶ on.
fn spell(number: f64) -> Option<String> {
    let sign = if number.is_sign_negative() { "-" } else { "" };
    // Where two such spellings are as near, `serde_json` takes the even one as Python does. `std` does not.
    let shortest = serde_json::Number::from_f64(number.abs())?.to_string();
    let (mantissa, exponent) = shortest.split_once('e').unwrap_or((&shortest, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = [whole, fraction].concat();
    let significant = all.trim_start_matches('0');
    let Some((first, rest)) = significant.trim_end_matches('0').split_at_checked(1) else {
        return Some(format!("{sign}0.0"));
    };
    let exponent = exponent.parse::<isize>().ok()? + significant.len().cast_signed() - fraction.len().cast_signed() - 1;
    let places = exponent.unsigned_abs();
    Some(match exponent {
        -4..0 => format!("{sign}0.{}{first}{rest}", "0".repeat(places - 1)),
        0..16 if rest.len() > places => format!("{sign}{first}{}.{}", &rest[..places], &rest[places..]),
        0..16 => format!("{sign}{first}{rest:0<places$}.0"),
        _ if rest.is_empty() => format!("{sign}{first}e{exponent:+03}"),
        _ => format!("{sign}{first}.{rest}e{exponent:+03}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn respelled(json: &str) -> Option<String> {
        Json::parse(serde_json::from_str(json).unwrap()).map(|json| serde_json::to_string(&json).unwrap())
    }

    #[test]
    fn numbers_are_spelled_as_python_spells_them() {
        for (sent, signed) in [
            ("1234.50", "1234.5"),
            ("1E2", "100.0"),
            ("1e15", "1000000000000000.0"),
            ("1e16", "1e+16"),
            ("-12.5e99", "-1.25e+100"),
            ("0.0001", "0.0001"),
            ("0.00001", "1e-05"),
            ("-0.0", "-0.0"),
            ("-0", "0"),
            ("1e-999", "0.0"),
            ("1125899906842624.25", "1125899906842624.2"),
            ("-123456789012345678901234567890", "-123456789012345678901234567890"),
        ] {
            assert_eq!(respelled(sent).as_deref(), Some(signed));
        }
        assert_eq!(respelled("1e999"), None);
        assert_eq!(respelled(&"9".repeat(MAX_DIGITS + 1)), None);
    }

    #[test]
    fn keys_are_sorted_and_the_last_of_a_name_counts() {
        let sent = r#"{ "b" : [1 , {}, "]\\"], "\u0061": null, "b\"": "\u00e9\n", "a": true }"#;
        assert_eq!(respelled(sent).unwrap(), r#"{"a":true,"b":[1,{},"]\\"],"b\"":"é\n"}"#);
        assert_eq!(respelled(r#""\ud800""#), None);
    }

    #[test]
    fn a_vast_integer_costs_only_itself() {
        let json = format!(r#"{{"a": [1{}, 1.5], "b": "x"}}"#, "0".repeat(400));
        assert_eq!(loosely(&json), serde_json::json!({"a": [null, 1.5], "b": "x"}));
    }

    #[test]
    fn endless_nesting_is_cut_off() {
        let nested = |levels: usize, core: &str| format!("{}{core}{}", "[".repeat(levels), "]".repeat(levels));
        assert_eq!(respelled(&nested(100_000, "1")).unwrap(), nested(MAX_DEPTH, "null"));
    }
}
