//! What a web page says of itself.

use std::collections::BTreeMap;

use encoding_rs::{Encoding, UTF_8};
use html5gum::{DefaultEmitter, Token, Tokenizer};

const MAX_PROPERTIES: usize = 50;
const MAX_VALUE_CHARS: usize = 2000;
/// How far into a page browsers look for its encoding.
const CHARSET_WINDOW: usize = 1024;

/// The encoding that follows the first `charset=`.
fn charset(text: &[u8]) -> Option<&'static Encoding> {
    let text = String::from_utf8_lossy(text).to_ascii_lowercase();
    let label = text.split_once("charset=")?.1.trim_start_matches(['"', '\'', ' ']);
    Encoding::for_label(label.split(['"', '\'', ' ', ';', '>', '/']).next()?.as_bytes())
}

/// The page's OpenGraph properties. Its title and description stand in for those that it lacks.
pub(crate) fn properties(page: &[u8], content_type: &str) -> BTreeMap<String, String> {
    let declared = || charset(&page[..page.len().min(CHARSET_WINDOW)]).map(Encoding::output_encoding);
    let (page, ..) = charset(content_type.as_bytes()).or_else(declared).unwrap_or(UTF_8).decode(page);
    let mut emitter = DefaultEmitter::default();
    emitter.naively_switch_states(true);
    let (mut stand_ins, mut found, mut in_title) = (BTreeMap::new(), BTreeMap::new(), false);
    let note = |properties: &mut BTreeMap<String, String>, name: &str, value: &[u8]| {
        let words = String::from_utf8_lossy(value).split_whitespace().collect::<Vec<_>>().join(" ");
        if !words.is_empty() && name.len() <= MAX_VALUE_CHARS && properties.len() < MAX_PROPERTIES {
            properties.entry(name.to_owned()).or_insert_with(|| words.chars().take(MAX_VALUE_CHARS).collect());
        }
    };
    for Ok(token) in Tokenizer::new_with_emitter(&*page, emitter) {
        match token {
            Token::StartTag(tag) if **tag.name == *b"meta" => {
                let attribute = |name: &str| tag.attributes.get(name.as_bytes()).map(|value| &value[..]);
                let name = String::from_utf8_lossy(attribute("property").or(attribute("name")).unwrap_or_default());
                let content = attribute("content").unwrap_or_default();
                if name.starts_with("og:") {
                    note(&mut found, &name, content);
                } else if name.eq_ignore_ascii_case("description") {
                    note(&mut stand_ins, "og:description", content);
                }
            }
            Token::StartTag(tag) => in_title = **tag.name == *b"title",
            Token::String(text) if in_title => note(&mut stand_ins, "og:title", &text),
            Token::EndTag(_) => in_title = false,
            _ => {}
        }
    }
    stand_ins.extend(found);
    stand_ins
}

#[cfg(test)]
mod tests {
    use super::properties;

    #[test]
    fn a_page_without_opengraph_is_known_by_its_title_in_its_own_encoding() {
        let page = b"<meta charset='latin1'><script>'<title>no</title>'</script><TITLE>Caf\xe9\r\n &amp; tea</TITLE>";
        assert_eq!(properties(page, "text/html")["og:title"], "Café & tea");
        assert_eq!(properties("\u{feff}<title>é</title>".as_bytes(), "text/html; charset=latin1")["og:title"], "é");
    }
}
