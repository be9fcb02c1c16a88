//! How deeply JSON is nested, found without parsing it.

pub fn is_deeper_than(limit: usize, json: &[u8]) -> bool {
    let (mut bytes, mut in_string, mut depth) = (json.iter(), false, 0_usize);
    while let Some(byte) = bytes.next().filter(|_| depth <= limit) {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    depth > limit
}
