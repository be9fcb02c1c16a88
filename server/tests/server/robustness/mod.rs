//! Bad input, and limits.

mod bad_input;
mod bad_requests;
mod limits;
mod odd_content;
mod pass_through;
