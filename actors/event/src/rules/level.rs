//! A power level, from whatever Synapse reads as one: that is, whatever Python's `int` takes.

use std::cmp::Reverse;

use ruma::Int;
use weft_store::json::{Json, MAX_DIGITS};

/// The zero of each run of ten decimal digits in Unicode 14.
const ZEROS: [u32; 66] = [
    0x30, 0x660, 0x6f0, 0x7c0, 0x966, 0x9e6, 0xa66, 0xae6, 0xb66, 0xbe6, 0xc66, 0xce6, 0xd66, 0xde6, 0xe50, 0xed0,
    0xf20, 0x1040, 0x1090, 0x17e0, 0x1810, 0x1946, 0x19d0, 0x1a80, 0x1a90, 0x1b50, 0x1bb0, 0x1c40, 0x1c50, 0xa620,
    0xa8d0, 0xa900, 0xa9d0, 0xa9f0, 0xaa50, 0xabf0, 0xff10, 0x104a0, 0x10d30, 0x11066, 0x110f0, 0x11136, 0x111d0,
    0x112f0, 0x11450, 0x114d0, 0x11650, 0x116c0, 0x11730, 0x118e0, 0x11950, 0x11c50, 0x11d50, 0x11da0, 0x16a60,
    0x16ac0, 0x16b50, 0x1d7ce, 0x1d7d8, 0x1d7e2, 0x1d7ec, 0x1d7f6, 0x1e140, 0x1e2f0, 0x1e950, 0x1fbf0,
];

/// An integer of any size. One beyond `i64` is held as the count of its digits, and those digits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Below(Reverse<(usize, String)>),
    Within(i64),
    Above((usize, String)),
}

fn digit(letter: char) -> Option<char> {
    ZEROS.iter().find_map(|zero| char::from_digit(u32::from(letter).checked_sub(*zero)?, 10))
}

impl Level {
    /// A creator's, from version 12, where no other level is as high.
    pub const SUPREME: Self = Self::Within(i64::MAX);

    /// A fraction is cut off, and `true` is 1.
    pub fn read(value: &Json) -> Option<Self> {
        match value {
            Json::Int(level) => Some(Self::Within((*level).into())),
            Json::Bool(flag) => Some(Self::Within((*flag).into())),
            Json::Large(text) | Json::String(text) => Self::spelled(text),
            Json::Float(text) => Self::spelled(&format!("{:.0}", text.parse::<f64>().ok()?.trunc())),
            Json::Null | Json::Array(_) | Json::Object(_) => None,
        }
    }

    /// Digits of any script, with perhaps a sign before them, space around them and single underscores among them.
    pub(super) fn spelled(text: &str) -> Option<Self> {
        let text = text.trim();
        let (negative, rest) = (text.starts_with('-'), text.strip_prefix(['-', '+']).unwrap_or(text));
        let digits: String = rest.chars().filter(|letter| *letter != '_').map(digit).collect::<Option<_>>()?;
        if rest.split('_').any(str::is_empty) || digits.len() > MAX_DIGITS {
            return None;
        }
        let significant = digits.trim_start_matches('0');
        Some(match format!("{}0{significant}", if negative { '-' } else { '+' }).parse() {
            Ok(level) => Self::Within(level),
            Err(_) if negative => Self::Below(Reverse((significant.len(), significant.to_owned()))),
            Err(_) => Self::Above((significant.len(), significant.to_owned())),
        })
    }

    pub fn saturated(&self) -> i64 {
        match self {
            Self::Below(_) => i64::MIN,
            Self::Within(level) => *level,
            Self::Above(_) => i64::MAX,
        }
    }

    /// The nearest level that canonical JSON can hold.
    pub fn canonical(&self) -> Int {
        Int::new_saturating(self.saturated())
    }
}
