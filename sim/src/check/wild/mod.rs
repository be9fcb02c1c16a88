//! A server never shows guessed state, and ends whole.

mod guess;
mod whole;

pub use self::{
    guess::never_guessed,
    whole::{ends_whole, find_departed, find_stranded},
};
