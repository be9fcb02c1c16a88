//! The globs of push rules, matched without recursion or backtracking, whatever an event holds.

use regex::{Regex, RegexBuilder};

const MAX_REGEX_BYTES: usize = 1 << 18;
const WORD_EDGE: &str = r"(?:^|$|[^a-z0-9_]|(?-u:\b))";

pub(super) enum Pattern {
    Whole(String),
    Words(String),
    Glob(Regex),
    Never,
}

impl Pattern {
    /// With `words`, it matches any part of a text that starts and ends at the edge of a word.
    pub fn glob(glob: &str, words: bool) -> Self {
        let glob = glob.to_lowercase();
        if !glob.contains(['*', '?']) {
            return if words { Self::words(&glob) } else { Self::Whole(glob) };
        }
        let parts = glob.chars().map(|c| match c {
            '*' => ".*".to_owned(),
            '?' => ".".to_owned(),
            c => regex::escape(&c.to_string()),
        });
        let (start, end) = if words { (WORD_EDGE, WORD_EDGE) } else { ("^", "$") };
        let source = format!("(?s){start}{}{end}", parts.collect::<String>());
        RegexBuilder::new(&source).size_limit(MAX_REGEX_BYTES).build().map_or(Self::Never, Self::Glob)
    }

    /// `text` as it stands, wildcards and all.
    pub fn words(text: &str) -> Self {
        if text.is_empty() { Self::Never } else { Self::Words(text.to_lowercase()) }
    }

    /// `text` must be in lower case.
    pub fn matches(&self, text: &str) -> bool {
        let in_word =
            |index: usize| text.as_bytes().get(index).is_some_and(|c| c.is_ascii_alphanumeric() || *c == b'_');
        let edge = |index: usize| index == 0 || !in_word(index - 1) || !in_word(index);
        match self {
            Self::Whole(whole) => whole == text,
            Self::Words(words) => text.match_indices(words).any(|(start, _)| edge(start) && edge(start + words.len())),
            Self::Glob(regex) => regex.is_match(text),
            Self::Never => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn globs_match_whole_values_or_whole_words() {
        for (glob, words, text, expected) in [
            ("lunc?*", false, "lunch plans", true),
            ("lunc?*", false, " lunch", false),
            ("lunc?*", false, "lunc", false),
            ("ex*ple", true, "an exciting triple-whammy", true),
            ("ex*ple", true, "examples", false),
            ("b??", true, "a b\né!", true),
            ("Bob", true, "bobby, hi @bob:x", true),
            ("bob", true, "bobby", false),
            ("@room", true, "hi@room", true),
            ("a.c", true, "abc", false),
            ("", true, "a b", false),
        ] {
            assert_eq!(Pattern::glob(glob, words).matches(text), expected, "{glob:?} in {text:?}");
        }
        assert!(!Pattern::glob("a", true).matches(&"ab ".repeat(21_000)));
    }
}
