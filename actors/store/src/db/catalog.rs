//! Tables without their types, for the list of them all.
//!
//! Each module ends by naming its tables, and its children's lists, in `catalog!`. A test finds what is left out.

use serde::{Serialize, de::DeserializeOwned};

use super::{
    key::{Key, Owner},
    table::encode,
};

/// Makes a module's `TABLES` of its tables and of its children's `TABLES`.
#[macro_export]
macro_rules! catalog {
    ($($part:expr),+ $(,)?) => {
        pub const TABLES: $crate::db::catalog::Part = $crate::db::catalog::Part::Module(&[$($part.listed(file!())),+]);
    };
}

pub enum Part {
    Table(Listing),
    Module(&'static [Part]),
}

impl Part {
    pub const fn listed(self, _file: &str) -> Self {
        self
    }

    pub fn listings(&'static self) -> Vec<&'static Listing> {
        match self {
            Self::Table(listing) => vec![listing],
            Self::Module(parts) => parts.iter().flat_map(Self::listings).collect(),
        }
    }
}

/// A key and its value.
pub type Row = (Vec<u8>, Vec<u8>);

/// A table without its types.
pub struct Listing {
    pub space: u8,
    pub name: &'static str,
    /// The source file that lists it.
    pub file: &'static str,
    #[cfg(feature = "simulation")]
    draw: fn(u64) -> crate::Result<Row>,
    /// Reads a row, and writes it again.
    pub rewrite: fn(&[u8], &[u8]) -> Option<Row>,
}

fn write<K: Key, V: Serialize>(key: &K, value: &V) -> Row {
    let mut bytes = super::key::KeyBytes::new();
    key.write(&mut bytes);
    (bytes.into_vec(), encode(value))
}

impl Listing {
    pub(super) const fn of<O, K, V>(name: &'static str, file: &'static str) -> Self
    where
        O: Owner + ?Sized,
        K: Key + DeserializeOwned,
        V: Serialize + DeserializeOwned,
    {
        Self {
            space: O::SPACE,
            name,
            file,
            #[cfg(feature = "simulation")]
            draw: |seed| {
                let key: K = weft_sample::sample(seed, "key").map_err(crate::Error::invariant)?;
                Ok(write(&key, &weft_sample::sample::<V>(seed, "value").map_err(crate::Error::invariant)?))
            },
            rewrite: |mut key, value| Some(write(&K::read(&mut key)?, &postcard::from_bytes::<V>(value).ok()?)),
        }
    }

    /// Such as `room.head`.
    pub fn title(&self) -> String {
        match self.space {
            b'g' => format!("global.{}", self.name),
            b'r' => format!("room.{}", self.name),
            b's' => format!("server.{}", self.name),
            b'u' => format!("user.{}", self.name),
            space => format!("{}.{}", space.escape_ascii(), self.name),
        }
    }

    /// A row as the store would hold it, drawn from `seed`.
    #[cfg(feature = "simulation")]
    pub fn sample(&self, seed: u64) -> crate::Result<Row> {
        let (key, value) = (self.draw)(seed)?;
        Ok(([super::table::prefix(self.space, "owner", self.name).into_vec(), key].concat(), value))
    }
}
