//! The durable queues of mail. A letter holds no secret: its link is made as it is sent.

use ruma::OwnedUserId;
use serde::{Deserialize, Serialize};
use weft_store::{
    db::{Global, Notice, Seq, Table, Txn},
    flow::Hashed,
};

/// By lane, so that a link never waits behind the digests.
pub(crate) const QUEUE: Table<Global, (String, Seq), Letter> = Table::new("letters");
pub(crate) const LANES: [&str; 2] = ["mail with links", "digests"];

#[derive(Serialize, Deserialize)]
pub struct Letter {
    pub to: String,
    pub since_ms: u64,
    pub matter: Matter,
}

#[derive(Serialize, Deserialize)]
pub enum Matter {
    /// Asks the reader to prove that the address is theirs.
    Proof(Purpose, Asker),
    Digest(OwnedUserId, Vec<Unread>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    SignUp,
    Reset,
    Add,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Asker {
    /// An app: the validation session that it waits on, and the address that it asked from.
    App(Hashed, String),
    /// One of our pages: who was signed in to it, and the page to go on with.
    Page { user: Option<OwnedUserId>, next: String },
}

/// A room in a digest. What was said stays out, so that mail holds nothing that may later be redacted.
#[derive(Serialize, Deserialize)]
pub struct Unread {
    pub name: String,
    /// `None` for an invite.
    pub messages: Option<u32>,
}

pub fn post(txn: &mut Txn, letter: &Letter) {
    let lane = LANES[usize::from(matches!(letter.matter, Matter::Digest(..)))];
    QUEUE.of(&Global).within(lane).append(txn, letter);
    txn.notify(Notice::Mail);
}

weft_store::catalog!(QUEUE);
