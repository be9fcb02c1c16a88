//! Keys as bytes that sort as the keys do, and of which none is a prefix of another.

use ruma::{
    DeviceId, EventId, OwnedDeviceId, OwnedEventId, OwnedRoomAliasId, OwnedRoomId, OwnedServerName, OwnedUserId,
    RoomAliasId, RoomId, ServerName, UserId,
};
use serde::{Deserialize, Serialize};

/// A key as it is stored. Every read makes one, and most need no allocation.
pub type KeyBytes = smallvec::SmallVec<[u8; 128]>;

/// A value that can stand for a key of type `K`, such as a `&str` for a `String`.
pub trait AsKey<K> {
    fn write(&self, out: &mut KeyBytes);
}

pub trait Key: AsKey<Self> + Sized {
    /// Takes one key off the front of `input`.
    fn read(input: &mut &[u8]) -> Option<Self>;
}

impl<K, T: AsKey<K> + ?Sized> AsKey<K> for &T {
    fn write(&self, out: &mut KeyBytes) {
        (**self).write(out);
    }
}

/// Whose rows these are. Every key starts with its owner, so all that an owner has is one range.
pub trait Owner {
    const SPACE: u8;

    fn name(&self) -> &str;
}

/// The owner of server-wide tables.
pub struct Global;

impl Owner for Global {
    const SPACE: u8 = b'g';

    fn name(&self) -> &str {
        ""
    }
}

macro_rules! owners {
    ($($id:ty = $space:literal),*) => {$(
        impl Owner for $id {
            const SPACE: u8 = $space;

            fn name(&self) -> &str {
                self.as_str()
            }
        }
    )*};
}
owners!(RoomId = b'r', ServerName = b's', UserId = b'u');

/// The number of a batch. Everything durable has one, and a sync token is one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(#[serde(with = "postcard::fixint::be")] pub u64);

/// The key of an appended row: its batch, and its place in that batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Seq {
    pub position: Position,
    pub index: u32,
}

impl Seq {
    /// Sorts after every row up to `position`, and before every later one.
    pub fn after(position: Position) -> Self {
        Self { position, index: u32::MAX }
    }
}

/// Makes `$type` a key that is stored as `$stored` is.
#[macro_export]
macro_rules! key_as {
    ($type:ty, $stored:ty, $to:expr, $from:expr) => {
        impl $crate::db::AsKey<$type> for $type {
            fn write(&self, out: &mut $crate::db::KeyBytes) {
                let to: fn(&$type) -> $stored = $to;
                <$stored as $crate::db::AsKey<$stored>>::write(&to(self), out);
            }
        }

        impl $crate::db::Key for $type {
            fn read(input: &mut &[u8]) -> Option<Self> {
                <$stored as $crate::db::Key>::read(input).map($from)
            }
        }
    };
}
key_as!(u32, [u8; 4], |number| number.to_be_bytes(), u32::from_be_bytes);
key_as!(u64, [u8; 8], |number| number.to_be_bytes(), u64::from_be_bytes);
key_as!(i64, u64, |number| (number ^ i64::MIN).cast_unsigned(), |stored| stored.cast_signed() ^ i64::MIN);
key_as!((), [u8; 0], |()| [], |_| ());
key_as!(Position, u64, |position| position.0, Position);
key_as!(Seq, (Position, u32), |seq| (seq.position, seq.index), |(position, index)| Seq { position, index });

impl<const N: usize> AsKey<Self> for [u8; N] {
    fn write(&self, out: &mut KeyBytes) {
        out.extend_from_slice(self);
    }
}

impl<const N: usize> Key for [u8; N] {
    fn read(input: &mut &[u8]) -> Option<Self> {
        let (head, rest) = input.split_first_chunk()?;
        *input = rest;
        Some(*head)
    }
}

impl<A, B, X: AsKey<A>, Y: AsKey<B>> AsKey<(A, B)> for (X, Y) {
    fn write(&self, out: &mut KeyBytes) {
        self.0.write(out);
        self.1.write(out);
    }
}

impl<A: Key, B: Key> Key for (A, B) {
    fn read(input: &mut &[u8]) -> Option<Self> {
        Some((A::read(input)?, B::read(input)?))
    }
}

/// Text ends with a zero byte. Inside it, bytes 0 and 1 are written as `1 1` and `1 2`.
pub(super) fn write_text(text: &str, out: &mut KeyBytes) {
    if text.bytes().fold(u8::MAX, u8::min) > 1 {
        out.extend_from_slice(text.as_bytes());
    } else {
        for byte in text.bytes() {
            if byte > 1 { out.push(byte) } else { out.extend([1, byte + 1]) }
        }
    }
    out.push(0);
}

pub fn read_text(input: &mut &[u8]) -> Option<String> {
    let plain = input.iter().position(|byte| *byte <= 1)?;
    let mut text = input.split_off(..plain)?.to_vec();
    loop {
        match *input.split_off_first()? {
            0 => return String::from_utf8(text).ok(),
            1 => text.push(input.split_off_first()?.checked_sub(1)?),
            byte => text.push(byte),
        }
    }
}

macro_rules! text_keys {
    ($($owned:ty: $borrowed:ty),*) => {$(
        impl AsKey<$owned> for $borrowed {
            fn write(&self, out: &mut KeyBytes) {
                write_text(self.as_ref(), out);
            }
        }

        impl AsKey<$owned> for $owned {
            fn write(&self, out: &mut KeyBytes) {
                write_text(self.as_ref(), out);
            }
        }

        impl Key for $owned {
            fn read(input: &mut &[u8]) -> Option<Self> {
                read_text(input)?.try_into().ok()
            }
        }
    )*};
}
text_keys!(
    String: str,
    OwnedDeviceId: DeviceId,
    OwnedEventId: EventId,
    OwnedRoomAliasId: RoomAliasId,
    OwnedRoomId: RoomId,
    OwnedServerName: ServerName,
    OwnedUserId: UserId
);

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_sorted_and_reversible<K: Key + PartialEq + std::fmt::Debug>(keys: &[K]) {
        let mut previous = None;
        for key in keys {
            let mut bytes = KeyBytes::new();
            key.write(&mut bytes);
            assert_eq!(K::read(&mut bytes.as_slice()).as_ref(), Some(key));
            assert!(previous < Some(bytes.clone()), "{key:?} sorts too early");
            previous = Some(bytes);
        }
    }

    #[test]
    fn keys_keep_their_order_and_read_back() {
        assert_sorted_and_reversible(&[i64::MIN, -1, 0, 1, i64::MAX]);
        assert_sorted_and_reversible(&["", "\0", "\0a", "\u{1}", "a", "a\0", "é"].map(|text| (text.to_owned(), 7_u32)));
    }
}
