//! What the tests of this crate's cores share.

use ruma::UserId;
use weft_store::{Error, Result};

pub fn alice() -> &'static UserId {
    ruma::user_id!("@alice:a.test")
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, status: u16, errcode: &str) {
    match outcome {
        Err(Error::Refused(refusal)) => assert_eq!((refusal.status.as_u16(), refusal.code.as_str()), (status, errcode)),
        other => panic!("expected {errcode}, but got {:?}", other.map(drop)),
    }
}
