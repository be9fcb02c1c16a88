//! Bad input, and limits.

mod bad_input;
mod bad_requests;
mod exposure;
mod limits;
mod odd_content;
mod pass_through;
mod rates;
mod shares;
mod unset;
