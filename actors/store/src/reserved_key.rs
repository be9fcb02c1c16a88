//! The one object key that `serde_json` keeps for itself.
//!
//! It refuses a whole document that holds this key, and any user of another server can put it into an event. So it is
//! renamed in what peers send. That event then fails its hash and is kept redacted, and its neighbours are unharmed.

const RESERVED: &str = "$serde_json::private::RawValue";

fn is_reserved(quoted: &[u8]) -> bool {
    // Any of its letters may be spelled as an escape.
    matches!(quoted, [_, b'$', b's' | b'\\', ..] | [_, b'\\', ..])
        && serde_json::from_slice::<String>(quoted).is_ok_and(|key| key == RESERVED)
}

/// `json` with a `_` before each such key, or `None` if it has none.
pub fn renamed(json: &[u8]) -> Option<Vec<u8>> {
    let (mut bytes, mut opened) = (json.iter().enumerate(), None);
    let (mut changed, mut copied) = (Vec::new(), 0);
    while let Some((at, byte)) = bytes.next() {
        match (byte, opened) {
            (b'\\', _) => drop(bytes.next()),
            (b'"', None) => opened = Some(at),
            (b'"', Some(start)) => {
                if is_reserved(&json[start..=at]) && json[at + 1..].trim_ascii_start().starts_with(b":") {
                    changed.extend_from_slice(&json[copied..=start]);
                    changed.push(b'_');
                    copied = start + 1;
                }
                opened = None;
            }
            _ => {}
        }
    }
    (copied > 0).then(|| [&changed, &json[copied..]].concat())
}

#[cfg(test)]
mod tests {
    use serde_json::value::RawValue;

    use super::*;

    #[test]
    fn only_the_key_is_renamed_however_it_is_spelled() {
        for key in [RESERVED.to_owned(), RESERVED.replace('$', r"\u0024"), RESERVED.replace('s', r"\u0073")] {
            let json = |key: &str| format!(r#"{{"{key}" : ["{RESERVED}", "\"{RESERVED}\":", "\\", {{"{key}":1}}]}}"#);
            let safe = renamed(json(&key).as_bytes()).unwrap();
            assert_eq!(serde_json::from_slice::<&RawValue>(&safe).unwrap().get(), json(&format!("_{key}")));
            assert_eq!(renamed(&safe), None);
        }
    }
}
