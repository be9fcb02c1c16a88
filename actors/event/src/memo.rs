//! Signatures that need not be checked again.
//!
//! The servers of a simulation share a thread, and would spend much of it checking what another of them has just made
//! or checked. A claim covers the key, the signature and all that was signed, so remembering one changes no outcome.
//! Without the `simulation` feature nothing is remembered.

use std::hash::Hash;

use http::{Request, header::AUTHORIZATION};

/// The claim that `request` was signed with `key`.
pub fn of_request<'a>(key: &'a [u8], request: &'a Request<impl AsRef<[u8]>>) -> impl Hash + 'a {
    let headers = Vec::from_iter(request.headers().get_all(AUTHORIZATION));
    (key, headers, request.method(), request.uri().path(), request.uri().query(), request.body().as_ref())
}

/// What `check` says of `claim`, unless the claim has held before.
#[cfg(feature = "simulation")]
pub fn holds(claim: impl Hash, check: impl FnOnce() -> bool) -> bool {
    use std::{
        cell::RefCell,
        collections::BTreeSet,
        hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    };
    const KEPT: usize = 20_000;
    thread_local! {
        static HELD: RefCell<BTreeSet<u64>> = const { RefCell::new(BTreeSet::new()) };
    }
    let print = BuildHasherDefault::<DefaultHasher>::new().hash_one(claim);
    HELD.with_borrow_mut(|held| {
        if held.len() >= KEPT {
            held.clear();
        }
        held.contains(&print) || check() && held.insert(print)
    })
}

#[cfg(not(feature = "simulation"))]
pub fn holds(_: impl Hash, check: impl FnOnce() -> bool) -> bool {
    check()
}
