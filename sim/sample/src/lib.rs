//! Sample values of any stored type, drawn from a seed through the type's own `Deserialize`.
//!
//! The conformance commitments are made from these. `weft-store` uses this crate only with its `simulation` feature.
//!
//! Each part of a value is drawn from the names that lead to it, not from its place. So a sample's bytes change when
//! two fields or variants trade places, even if they have the same type.

use std::{cell::RefCell, collections::BTreeMap};

use serde::de::{
    self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor,
    value::{Error, MapDeserializer, SeqDeserializer},
};
use sha2::{Digest, Sha256};

/// A type does not say what text it takes, so these are tried in turn, with a number for `N`.
const TEXTS: [&str; 9] =
    ["N é\u{1}", "aN.test", "@uN:a.test", "!rN:a.test", "$eN", "#aN:a.test", "{\"n\":N}", "https://a.test/N", "AAAA"];
/// Past this depth, options and lists are empty, so that a recursive type ends.
const DEEPEST: u8 = 16;

type Path = [u8; 32];

/// Which of [`TEXTS`] each path takes, and the path that took one last.
#[derive(Default)]
struct Guesses {
    texts: BTreeMap<Path, usize>,
    last: Option<Path>,
}

/// Values for different purposes differ, even from the same seed.
pub fn sample<T: DeserializeOwned>(seed: u64, purpose: &str) -> Result<T, Error> {
    let guesses = RefCell::default();
    loop {
        let error = match T::deserialize(Draw { path: [0; 32], depth: 0, guesses: &guesses }.at(seed).at(purpose)) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let Guesses { texts, last } = &mut *guesses.borrow_mut();
        match last.take().map(|path| texts.entry(path).or_default()) {
            Some(text) if *text + 1 < TEXTS.len() => *text += 1,
            _ => return Err(error),
        }
    }
}

#[derive(Clone, Copy)]
struct Draw<'a> {
    path: Path,
    depth: u8,
    guesses: &'a RefCell<Guesses>,
}

impl Draw<'_> {
    fn at(self, step: impl ToString) -> Self {
        let path = Sha256::new().chain_update(self.path).chain_update(step.to_string()).finalize().into();
        Self { path, depth: self.depth + 1, ..self }
    }

    /// A number of up to `bits` bits, as often short as long. JSON's integers have 53.
    fn number(self, bits: u32) -> u64 {
        let number = u64::from_be_bytes(std::array::from_fn(|index| self.path[index]));
        number >> (63 - u32::from(self.path[8]) % bits.min(53))
    }

    fn signed(self, bits: u32) -> i64 {
        self.number(bits - 1).cast_signed() * if self.path[9].is_multiple_of(2) { 1 } else { -1 }
    }

    fn length(self) -> usize {
        if self.depth > DEEPEST { 0 } else { usize::from(self.path[0] % 3) }
    }

    fn parts<'de, V: Visitor<'de>>(self, steps: impl Iterator<Item: ToString>, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(SeqDeserializer::new(steps.map(|step| self.at(step))))
    }
}

impl IntoDeserializer<'_, Error> for Draw<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! draws {
    ($($method:ident($($argument:ident: $type:ty),*) |$draw:ident, $visitor:ident| $body:expr;)*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* $visitor: V) -> Result<V::Value, Error> {
            let $draw = self;
            $body
        }
    )*};
}

type Names = &'static [&'static str];

impl<'de> de::Deserializer<'de> for Draw<'_> {
    type Error = Error;

    draws! {
        deserialize_any() |_draw, _visitor| Err(de::Error::custom("it holds a type that records can't"));
        deserialize_bool() |draw, visitor| visitor.visit_bool(draw.number(1) == 1);
        deserialize_u8() |draw, visitor| visitor.visit_u64(draw.number(8));
        deserialize_u16() |draw, visitor| visitor.visit_u64(draw.number(16));
        deserialize_u32() |draw, visitor| visitor.visit_u64(draw.number(32));
        deserialize_u64() |draw, visitor| visitor.visit_u64(draw.number(64));
        deserialize_i8() |draw, visitor| visitor.visit_i64(draw.signed(8));
        deserialize_i16() |draw, visitor| visitor.visit_i64(draw.signed(16));
        deserialize_i32() |draw, visitor| visitor.visit_i64(draw.signed(32));
        deserialize_i64() |draw, visitor| visitor.visit_i64(draw.signed(64));
        deserialize_f32() |draw, visitor| visitor.visit_i64(draw.signed(16));
        deserialize_f64() |draw, visitor| visitor.visit_i64(draw.signed(32));
        deserialize_str() |draw, visitor| draw.deserialize_string(visitor);
        deserialize_string() |draw, visitor| {
            let guesses = &mut *draw.guesses.borrow_mut();
            guesses.last = Some(draw.path);
            let text = TEXTS[guesses.texts.get(&draw.path).copied().unwrap_or(0)];
            visitor.visit_string(text.replace('N', &draw.number(32).to_string()))
        };
        deserialize_bytes() |draw, visitor| visitor.visit_bytes(&draw.path[..draw.length() * 8]);
        deserialize_byte_buf() |draw, visitor| draw.deserialize_bytes(visitor);
        deserialize_option() |draw, visitor| match draw.length() {
            0 => visitor.visit_none(),
            _ => visitor.visit_some(draw.at("some")),
        };
        deserialize_unit() |_draw, visitor| visitor.visit_unit();
        deserialize_unit_struct(_name: &'static str) |_draw, visitor| visitor.visit_unit();
        deserialize_newtype_struct(_name: &'static str) |draw, visitor| visitor.visit_newtype_struct(draw);
        deserialize_seq() |draw, visitor| draw.parts(0..draw.length(), visitor);
        deserialize_tuple(length: usize) |draw, visitor| draw.parts(0..length, visitor);
        deserialize_tuple_struct(_name: &'static str, length: usize) |draw, visitor| draw.parts(0..length, visitor);
        deserialize_struct(_name: &'static str, fields: Names) |draw, visitor| draw.parts(fields.iter(), visitor);
        deserialize_map() |draw, visitor| {
            let entries = (0..draw.length()).map(|entry| (draw.at(entry).at("key"), draw.at(entry).at("value")));
            visitor.visit_map(MapDeserializer::new(entries))
        };
        deserialize_enum(_name: &'static str, variants: Names) |draw, visitor| {
            let chosen = variants.iter().min_by_key(|variant| draw.at(variant).path);
            let name = chosen.ok_or_else(|| <Error as de::Error>::custom("an enum has no variant"))?;
            visitor.visit_enum(Variant(name, draw.at(name).at("content")))
        };
    }

    serde::forward_to_deserialize_any!(char identifier ignored_any);

    fn is_human_readable(&self) -> bool {
        false
    }
}

struct Variant<'a>(&'static str, Draw<'a>);

impl<'de, 'a> de::EnumAccess<'de> for Variant<'a> {
    type Error = Error;
    type Variant = Draw<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Draw<'a>), Error> {
        Ok((seed.deserialize(IntoDeserializer::<Error>::into_deserializer(self.0))?, self.1))
    }
}

impl<'de> de::VariantAccess<'de> for Draw<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self)
    }

    draws! {
        tuple_variant(length: usize) |draw, visitor| draw.parts(0..length, visitor);
        struct_variant(fields: Names) |draw, visitor| draw.parts(fields.iter(), visitor);
    }
}

#[cfg(test)]
mod tests {
    use ruma::{OwnedRoomId, OwnedUserId};
    use serde::{Deserialize, Serialize};

    use super::*;

    /// The samples of a record with these fields and of an enum with these variants.
    macro_rules! bytes {
        ($($field:ident: $type:ty),*; $($variant:ident),*) => {{
            #[derive(Serialize, Deserialize)]
            struct Record { $($field: $type),* }
            #[derive(Serialize, Deserialize)]
            enum Choice { $($variant),* }
            let draw = |seed| sample::<(Record, Choice)>(seed, "value").unwrap();
            Vec::from_iter((0..32).map(|seed| postcard::to_stdvec(&draw(seed)).unwrap()))
        }};
    }

    #[test]
    fn samples_change_with_every_change_of_layout_and_with_nothing_else() {
        let original = bytes!(a: u32, b: u32, c: Option<OwnedUserId>; X, Y);
        assert_eq!(original, bytes!(a: u32, b: u32, c: Option<OwnedUserId>; X, Y));
        for changed in [
            bytes!(b: u32, a: u32, c: Option<OwnedUserId>; X, Y),
            bytes!(a: u64, b: u32, c: Option<OwnedUserId>; X, Y),
            bytes!(a: u32, b: u32, c: Option<OwnedRoomId>; X, Y),
            bytes!(a: u32, b: u32, c: Vec<OwnedUserId>; X, Y),
            bytes!(a: u32, b: u32, c: Option<OwnedUserId>, d: bool; X, Y),
            bytes!(a: u32, b: u32, c: Option<OwnedUserId>; Y, X),
        ] {
            assert_ne!(original, changed);
        }
    }
}
