//! Finding rooms: by alias, in the public list, and through spaces.

pub mod alias;
