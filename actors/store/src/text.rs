//! Matching text in any language, with no dictionary.
//!
//! Both sides are folded, and each term of a query must occur in the text. In Latin, Greek and Cyrillic a term must
//! start a word. In every other script it may occur anywhere, since many write no spaces or join particles to words.

use std::collections::BTreeSet;

use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};
use serde::{Deserialize, Serialize};

const MAX_TERMS: usize = 32;
const MAX_QUERY_CHARS: usize = 1000;
const STEM_CHARS: usize = 24;

/// Accents, and the vowel points of Hebrew and Arabic, which people leave out when they search.
fn is_optional_mark(c: char) -> bool {
    matches!(c, '\u{300}'..='\u{36f}' | '\u{591}'..='\u{5bd}' | '\u{64b}'..='\u{65f}' | '\u{fe0f}')
}

/// `text` without case, accents or differences of width.
pub fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let apart = DecomposingNormalizerBorrowed::new_nfkd().normalize_iter(text.chars());
    // By way of upper case, ß becomes ss, and a final sigma an ordinary one.
    let plain = apart.filter(|c| !is_optional_mark(*c)).flat_map(char::to_uppercase).flat_map(char::to_lowercase);
    ComposingNormalizerBorrowed::new_nfc().normalize_iter(plain).collect()
}

fn is_spaced_letter(c: char) -> bool {
    c < '\u{530}' && c.is_alphanumeric()
}

fn is_separator(c: char) -> bool {
    c.is_whitespace()
        || c.is_ascii_punctuation()
        || matches!(c, '¡' | '«' | '»' | '¿' | '‐'..='‧' | '、'..='〃' | '〈'..='】')
}

fn words(folded: &str) -> impl Iterator<Item = &str> {
    folded.split(is_separator).filter(|word| !word.is_empty())
}

/// The start of `text` that an index holds.
fn stem_of(text: &str) -> &str {
    text.char_indices().nth(STEM_CHARS).map_or(text, |(end, _)| &text[..end])
}

/// What follows each place in `text` at which a term may start. So the stem of a term that matches begins one of these.
pub fn stems(text: &str) -> BTreeSet<String> {
    let mut stems = BTreeSet::new();
    for word in words(&fold(text)) {
        let mut in_letters = false;
        for (at, c) in word.char_indices() {
            stems.extend((!(in_letters && is_spaced_letter(c))).then(|| stem_of(&word[at..]).to_owned()));
            in_letters = is_spaced_letter(c);
        }
    }
    stems
}

/// Hashes of short runs of characters. Those of a part of a word are among those of the word.
fn grams(folded: &str) -> Vec<u32> {
    let hash = |run: &[char]| {
        let mixed = run.iter().fold(0, |hash: u64, c| (hash ^ u64::from(*c)).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        (mixed >> 40) as u32
    };
    let mut grams = Vec::with_capacity(folded.len());
    for word in words(folded) {
        let mut run = ['\0'; 3];
        for (index, c) in word.chars().enumerate() {
            run = [run[1], run[2], c];
            let lengths = if is_spaced_letter(c) { 3..=3 } else { 1..=2 };
            grams.extend(lengths.filter(|length| *length <= index + 1).map(|length| hash(&run[3 - length..])));
        }
    }
    grams
}

/// A Bloom filter of a text, at half a byte per gram. It rules out most of the texts that do not match a query.
#[derive(Serialize, Deserialize)]
pub struct Sketch(Vec<u8>);

impl Sketch {
    pub fn of(text: &str) -> Self {
        let grams = grams(&fold(text));
        let mut sketch = Self(vec![0; (grams.len() / 2).clamp(8, 2048)]);
        for gram in grams {
            let (byte, bit) = sketch.place(gram);
            sketch.0[byte] |= bit;
        }
        sketch
    }

    fn place(&self, gram: u32) -> (usize, u8) {
        ((gram as usize / 8) % self.0.len().max(1), 1 << (gram % 8))
    }

    pub fn may_match(&self, query: &Query) -> bool {
        let mut places = query.grams.iter().map(|gram| self.place(*gram));
        places.all(|(byte, bit)| self.0.get(byte).is_some_and(|byte| byte & bit != 0))
    }
}

pub struct Query {
    terms: Vec<String>,
    grams: Vec<u32>,
}

impl Query {
    pub fn new(text: &str) -> Self {
        let folded = fold(&text.chars().take(MAX_QUERY_CHARS).collect::<String>());
        let terms: Vec<_> = words(&folded).take(MAX_TERMS).map(str::to_owned).collect();
        Self { grams: grams(&terms.join(" ")), terms }
    }

    pub fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    pub fn stems(&self) -> impl Iterator<Item = &str> {
        self.terms.iter().map(|term| stem_of(term))
    }

    /// How well `text` matches, if it does. Whole words, repeats and short texts rank higher.
    pub fn rank(&self, text: &str) -> Option<f64> {
        let text = fold(text);
        let mut score = 0.0;
        for term in &self.terms {
            let mut hits = 0_u32;
            for (at, _) in text.match_indices(term.as_str()) {
                let (before, after) = (&text[..at], &text[at + term.len()..]);
                if !(term.starts_with(is_spaced_letter) && before.ends_with(is_spaced_letter)) {
                    hits += if after.starts_with(is_spaced_letter) { 1 } else { 4 };
                }
            }
            if hits == 0 {
                return None;
            }
            score += f64::from(hits).sqrt();
        }
        Some(score / (text.chars().count() as f64 + 16.0).sqrt())
    }

    /// The words of `text` that a client should highlight, in lower case.
    pub fn highlights(&self, text: &str) -> Vec<String> {
        let lit = words(text).filter(|word| word.starts_with(is_spaced_letter)).filter(|word| {
            let word = fold(word);
            self.terms.iter().any(|term| word.starts_with(term))
        });
        self.terms.iter().cloned().chain(lit.take(MAX_TERMS).map(str::to_lowercase)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_found_in_any_script_and_neither_its_sketch_nor_its_stems_hide_it() {
        for (text, query, found) in [
            ("Hello, World!", "world hel", true),
            ("education", "cat", false),
            ("hello world", "hello moon", false),
            ("Un café à la Straße", "CAFE strasse", true),
            ("cafe\u{301}", "café", true),
            ("ΟΔΌΣ", "οδος", true),
            ("Привет, мир", "МИР", true),
            ("我们明天去北京大学", "北京", true),
            ("我们明天去北京大学", "京北", false),
            ("我们明天去北京大学", "学", true),
            ("今日はRustを書く", "ｒｕｓｔ", true),
            ("ガラスのコップ", "ｶﾞﾗｽ", true),
            ("ガラスのコップ", "カラス", false),
            ("ฉันชอบกินข้าวผัด", "ข้าว", true),
            ("학교에서 만나요", "학교", true),
            ("قرأت الكِتَاب", "كتاب", true),
            ("नमस्ते दुनिया", "नमस्ते", true),
            ("well done🎉", "🎉", true),
        ] {
            let query = Query::new(query);
            assert_eq!(query.rank(text).is_some(), found, "{:?} in {text}", query.terms);
            assert!(!found || Sketch::of(text).may_match(&query), "{:?} in {text}", query.terms);
            let is_indexed = |term: &str| stems(text).iter().any(|stem| stem.starts_with(term));
            assert!(!found || query.stems().all(is_indexed), "{:?} in {text}", query.terms);
        }
    }

    #[test]
    fn a_sketch_rules_out_most_other_words() {
        let sketch = Sketch::of("the quick brown fox jumps over the lazy dog near a river bank");
        let passed = (0..1000).filter(|number| sketch.may_match(&Query::new(&format!("{number:03}w{number}")))).count();
        assert!(passed < 30, "{passed}");
    }
}
