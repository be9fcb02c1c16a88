//! The server's name in its store, by which a store of another server is refused.

use ruma::{OwnedServerName, ServerName};

use crate::{
    db::{Db, Global, Snapshot, Table, Txn},
    error::{Error, Result},
};

const NAME: Table<Global, (), OwnedServerName> = Table::new("server_name");

/// Marks a new store with the server's name, and refuses one that bears another.
pub async fn claim_store(db: &Db, name: &OwnedServerName) -> Result<()> {
    if is_claimed(&db.reader(), name)? { Ok(()) } else { write_name(db, name).await }
}

pub fn owner(read: &dyn Snapshot) -> Result<Option<OwnedServerName>> {
    NAME.of(&Global).get(read, ())
}

pub fn is_claimed(read: &dyn Snapshot, name: &ServerName) -> Result<bool> {
    match owner(read)? {
        Some(stored) if stored != name => Err(Error::invalid_param(format!(
            "server_name is {name}, but this store belongs to {stored}. The name is part of every user ID and signed \
             event, so it can't change: set it back, or choose a new data_dir"
        ))),
        stored => Ok(stored.is_some()),
    }
}

pub fn put_name(txn: &mut Txn, name: &OwnedServerName) {
    NAME.of(&Global).put(txn, (), name);
}

pub async fn write_name(db: &Db, name: &OwnedServerName) -> Result<()> {
    db.write(|txn| {
        put_name(txn, name);
        Ok(())
    })
    .await
}

crate::catalog!(NAME);
