//! A row of either database, and its reading as typed values.

use anyhow::Result;
use ruma::{OwnedDeviceId, OwnedEventId, OwnedRoomAliasId, OwnedRoomId, OwnedServerName, OwnedUserId};
use serde::de::DeserializeOwned;

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Null,
    /// A boolean too.
    Int(i64),
    Text(String),
    Bytes(Vec<u8>),
}

pub struct Row(pub Vec<Cell>);

/// A cell that holds JSON.
pub struct Json<T>(pub T);

/// The fault of one row. It is listed as a loss, where any other error ends the import.
pub fn refusal(cause: impl std::fmt::Display) -> anyhow::Error {
    weft_store::Error::invalid_param(cause).into()
}

pub trait FromCell: Sized {
    fn from_cell(cell: Cell) -> Result<Self>;
}

pub trait FromRow: Sized {
    fn from_row(row: Row) -> Result<Self>;
}

impl Row {
    pub fn take<T: FromRow>(self) -> Result<T> {
        T::from_row(self)
    }

    /// Its first `count` cells, for a message.
    pub fn name(&self, count: usize) -> String {
        let texts = self.0.iter().take(count).filter_map(|cell| String::from_cell(cell.clone()).ok());
        Vec::from_iter(texts).join(" ")
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|cell| if let Cell::Text(text) = cell { text.len() } else { 8 }).sum()
    }
}

impl FromCell for String {
    fn from_cell(cell: Cell) -> Result<Self> {
        match cell {
            Cell::Null => Err(refusal("a value is missing")),
            Cell::Int(number) => Ok(number.to_string()),
            Cell::Text(text) => Ok(text),
            Cell::Bytes(bytes) => Self::from_utf8(bytes).map_err(refusal),
        }
    }
}

impl FromCell for Vec<u8> {
    fn from_cell(cell: Cell) -> Result<Self> {
        if let Cell::Bytes(bytes) = cell { Ok(bytes) } else { String::from_cell(cell).map(String::into_bytes) }
    }
}

impl FromCell for i64 {
    fn from_cell(cell: Cell) -> Result<Self> {
        if let Cell::Int(number) = cell { Ok(number) } else { String::from_cell(cell)?.parse().map_err(refusal) }
    }
}

impl FromCell for u64 {
    fn from_cell(cell: Cell) -> Result<Self> {
        i64::from_cell(cell).map(|number| number.max(0).cast_unsigned())
    }
}

/// A null is false.
impl FromCell for bool {
    fn from_cell(cell: Cell) -> Result<Self> {
        Ok(Option::<i64>::from_cell(cell)?.is_some_and(|number| number != 0))
    }
}

impl<T: FromCell> FromCell for Option<T> {
    fn from_cell(cell: Cell) -> Result<Self> {
        if cell == Cell::Null { Ok(None) } else { T::from_cell(cell).map(Some) }
    }
}

impl FromCell for Cell {
    fn from_cell(cell: Cell) -> Result<Self> {
        Ok(cell)
    }
}

impl<T: DeserializeOwned> FromCell for Json<T> {
    fn from_cell(cell: Cell) -> Result<Self> {
        let parsed = serde_json::from_str(&String::from_cell(cell)?);
        parsed.map(Self).map_err(|error| refusal(format!("its JSON can't be read: {error}")))
    }
}

impl FromCell for OwnedDeviceId {
    fn from_cell(cell: Cell) -> Result<Self> {
        String::from_cell(cell).map(Into::into)
    }
}

macro_rules! ids {
    ($($id:ty),*) => {$(
        impl FromCell for $id {
            fn from_cell(cell: Cell) -> Result<Self> {
                String::from_cell(cell)?.try_into().map_err(|error| refusal(format!("an ID is not valid: {error}")))
            }
        }
    )*};
}
ids!(OwnedEventId, OwnedRoomAliasId, OwnedRoomId, OwnedServerName, OwnedUserId);

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: FromCell, $($rest: FromCell),*> FromRow for ($first, $($rest),*) {
            fn from_row(row: Row) -> Result<Self> {
                let mut cells = row.0.into_iter();
                let mut next = || cells.next().ok_or_else(|| anyhow::anyhow!("a query has too few columns"));
                Ok(($first::from_cell(next()?)?, $($rest::from_cell(next()?)?),*))
            }
        }
        tuples!($($rest)*);
    };
}
tuples!(A B C D E F G H I J K L);
