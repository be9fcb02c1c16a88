//! What a web page says of itself.

use std::{borrow::Cow, collections::BTreeMap};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::Encoding;
use html5gum::{DefaultEmitter, StartTag, Token, Tokenizer};

const MAX_PROPERTIES: usize = 50;
const MAX_VALUE_CHARS: usize = 2000;
/// How much of a page's text stands in for its description.
const SUMMARY_CHARS: usize = 500;
/// An image with a side shorter than this is a spacer or a tracker.
const LEAST_SIDE: u64 = 11;

const TITLE: &str = "og:title";
const DESCRIPTION: &str = "og:description";
const IMAGE: &str = "og:image";

/// Elements whose text is not what the page is about.
const ASIDES: [&str; 17] = [
    "aside", "audio", "button", "canvas", "footer", "header", "iframe", "nav", "noscript", "picture", "script",
    "select", "style", "svg", "template", "title", "video",
];
const ASIDE_ROLES: [&str; 5] = ["banner", "menu", "menubar", "navigation", "toolbar"];
/// Elements that may begin or end within a word.
const INLINE: [&str; 14] =
    ["a", "abbr", "b", "code", "em", "font", "i", "mark", "small", "span", "strong", "sub", "sup", "u"];

/// Where a property was found. An earlier source beats a later one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    OpenGraph,
    Card,
    Head,
    Body,
    Icon,
}

#[derive(Default)]
struct Reader {
    found: BTreeMap<String, (Source, String)>,
    /// The title or the heading that is open, and its text so far.
    heading: Option<(String, String)>,
    /// The aside that is open, and how many elements of its name are.
    aside: Option<(String, usize)>,
    text: String,
    /// The largest image, by the area that its tag states.
    picture: Option<(u64, String)>,
}

fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn attribute<'a>(tag: &'a StartTag<()>, name: &str) -> Option<Cow<'a, str>> {
    tag.attributes.get(name.as_bytes()).map(|value| String::from_utf8_lossy(&value[..]))
}

impl Reader {
    fn note(&mut self, source: Source, name: &str, value: &str) {
        let has_room = self.found.len() < MAX_PROPERTIES || [TITLE, DESCRIPTION, IMAGE].contains(&name);
        let is_wanted = self.found.get(name).map_or(has_room, |(known, _)| source < *known);
        if is_wanted && name.len() <= MAX_VALUE_CHARS && !value.trim().is_empty() {
            self.found.insert(name.to_owned(), (source, words(value).chars().take(MAX_VALUE_CHARS).collect()));
        }
    }

    fn meta(&mut self, tag: &StartTag<()>) {
        let content = attribute(tag, "content").unwrap_or_default();
        for name in ["property", "name", "itemprop"].into_iter().filter_map(|key| attribute(tag, key)) {
            match &*name.to_ascii_lowercase() {
                "twitter:title" => self.note(Source::Card, TITLE, &content),
                "twitter:description" => self.note(Source::Card, DESCRIPTION, &content),
                "twitter:image" | "twitter:image:src" => self.note(Source::Card, IMAGE, &content),
                "twitter:image:alt" => self.note(Source::Card, "og:image:alt", &content),
                "twitter:site" => self.note(Source::Card, "og:site_name", &content),
                "description" => self.note(Source::Head, DESCRIPTION, &content),
                "image" => self.note(Source::Head, IMAGE, &content),
                name if name.starts_with("og:") => self.note(Source::OpenGraph, name, &content),
                _ => {}
            }
        }
    }

    fn image(&mut self, tag: &StartTag<()>) {
        let sides = ["width", "height"].map(|side| attribute(tag, side)?.trim().parse::<u32>().ok().map(u64::from));
        let area = sides.iter().map(|side| side.unwrap_or(0)).product();
        let link = attribute(tag, "src").filter(|link| !link.trim().is_empty() && !link.starts_with("data:"));
        if let Some(link) = link
            && sides.iter().flatten().all(|side| *side >= LEAST_SIDE)
            && self.picture.as_ref().is_none_or(|(largest, _)| area > *largest)
        {
            self.picture = Some((area, link.into_owned()));
        }
    }

    fn open(&mut self, tag: &StartTag<()>) {
        let name = &*String::from_utf8_lossy(&tag.name);
        let is_one_of = |key, values: &[&str]| {
            attribute(tag, key).is_some_and(|list| list.split(' ').any(|one| values.contains(&&*one.to_lowercase())))
        };
        match name {
            "meta" => self.meta(tag),
            "img" => self.image(tag),
            "link" if is_one_of("rel", &["icon"]) => {
                self.note(Source::Icon, IMAGE, &attribute(tag, "href").unwrap_or_default());
            }
            // A drawing may have a title of its own.
            "title" if self.aside.is_some() => {}
            "title" | "h1" | "h2" | "h3" => self.heading = Some((name.to_owned(), String::new())),
            _ => {}
        }
        let is_aside = ASIDES.contains(&name) || ["div", "ul"].contains(&name) && is_one_of("role", &ASIDE_ROLES);
        match &mut self.aside {
            _ if tag.self_closing && name == "svg" => {}
            Some((open, depth)) => *depth += usize::from(open == name),
            None => self.aside = is_aside.then(|| (name.to_owned(), 1)),
        }
        self.part_words(name);
    }

    fn close(&mut self, name: &str) {
        if let Some((_, text)) = self.heading.take_if(|(open, _)| open == name) {
            self.note(if name == "title" { Source::Head } else { Source::Body }, TITLE, &text);
        }
        self.aside.take_if(|(open, depth)| {
            *depth -= usize::from(open == name);
            *depth == 0
        });
        self.part_words(name);
    }

    fn part_words(&mut self, element: &str) {
        if !INLINE.contains(&element) {
            self.read(" ");
        }
    }

    fn read(&mut self, text: &str) {
        self.heading.iter_mut().for_each(|(_, heading)| heading.push_str(text));
        if self.aside.is_none() {
            self.text.push_str(text);
        }
    }

    fn finish(mut self) -> BTreeMap<String, String> {
        self.close("title");
        let mut summary = words(&self.text);
        if let Some((end, _)) = summary.char_indices().nth(SUMMARY_CHARS) {
            summary.truncate(summary[..end].rfind(' ').filter(|space| *space > end / 2).unwrap_or(end));
            summary.push('…');
        }
        self.note(Source::Body, DESCRIPTION, &summary);
        if let Some((_, link)) = self.picture.take() {
            self.note(Source::Body, IMAGE, &link);
        }
        self.found.into_iter().map(|(name, (_, value))| (name, value)).collect()
    }
}

fn guess_encoding(page: &[u8]) -> &'static Encoding {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Allow);
    // The page may have been cut off, and within a character.
    detector.feed(page, false);
    detector.guess(None, Utf8Detection::Allow)
}

/// The page's OpenGraph properties. Its card tags, its head and then its body stand in for those that it lacks.
/// `charset` is the one that it was served with.
pub(crate) fn properties(page: &[u8], charset: Option<&str>) -> BTreeMap<String, String> {
    let stated = charset.and_then(|label| Encoding::for_label(label.as_bytes()));
    let (page, ..) = stated.unwrap_or_else(|| guess_encoding(page)).decode(page);
    let (mut emitter, mut reader) = (DefaultEmitter::default(), Reader::default());
    emitter.naively_switch_states(true);
    for Ok(token) in Tokenizer::new_with_emitter(&*page, emitter) {
        match token {
            Token::StartTag(tag) => reader.open(&tag),
            Token::EndTag(tag) => reader.close(&String::from_utf8_lossy(&tag.name)),
            Token::String(text) => reader.read(&String::from_utf8_lossy(&text)),
            _ => {}
        }
    }
    reader.finish()
}

#[cfg(test)]
mod tests {
    use super::properties;

    #[test]
    fn a_page_without_opengraph_is_known_by_its_title_in_its_own_encoding() {
        let page = b"<meta charset='latin1'><script>'<title>no</title>'</script><TITLE>Caf\xe9\r\n &amp; tea</TITLE>";
        assert_eq!(properties(page, None)["og:title"], "Café & tea");
        assert_eq!(properties("\u{feff}<title>é</title>".as_bytes(), Some("latin1"))["og:title"], "é");
    }
}
