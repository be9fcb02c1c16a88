//! Flows: what is under way between a few requests, such as a sign-in. A row is found by the hash of a secret, and expires.

use std::time::Duration;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

use crate::{
    Result, ServerWideWriter, StoreLayer,
    db::{Global, Snapshot, Table, Txn, catalog::Part},
};

const WRITER: ServerWideWriter = ServerWideWriter("flows");

/// All that is stored of a secret.
pub type Hashed = [u8; 32];

pub fn hashed(secret: &str) -> Hashed {
    Sha256::digest(secret).into()
}

#[derive(Serialize, Deserialize)]
pub struct Running<V> {
    pub since_ms: u64,
    pub value: V,
}

/// A row's key starts with the period in which it began. A period is as long as a lifetime, so a row that lives is in one of
/// the last two, and the earlier ones are deleted whole.
pub struct Flows<V> {
    table: Table<Global, (u64, Hashed), Running<V>>,
    pub lifetime: Duration,
}

impl<V: Serialize + DeserializeOwned> Flows<V> {
    pub const fn new(name: &'static str, lifetime: Duration) -> Self {
        Self { table: Table::new(name), lifetime }
    }

    pub const fn listed(self, file: &'static str) -> Part {
        self.table.listed(file)
    }

    fn lifetime_ms(&self) -> u64 {
        self.lifetime.as_secs() * 1000
    }

    fn period(&self, at_ms: u64) -> u64 {
        at_ms / self.lifetime_ms()
    }

    pub fn end_ms(&self, flow: &Running<V>) -> u64 {
        flow.since_ms + self.lifetime_ms()
    }

    /// Only one that has not expired.
    pub fn get(&self, read: &dyn Snapshot, now_ms: u64, key: Hashed) -> Result<Option<Running<V>>> {
        let row = |period: u64| self.table.of(&Global).get(read, (period, key));
        let found = match row(self.period(now_ms))? {
            None => row(self.period(now_ms).saturating_sub(1))?,
            found => found,
        };
        Ok(found.filter(|flow| now_ms < self.end_ms(flow)))
    }

    /// The durable value that `secret` stands for now.
    pub fn find(&self, hs: &StoreLayer, secret: &str) -> Result<Option<V>> {
        Ok(self.get(&hs.reader(), hs.now_ms(), hashed(secret))?.map(|flow| flow.value))
    }

    pub fn put(&self, txn: &mut Txn, key: Hashed, flow: &Running<V>) {
        self.table.of(&Global).put(txn, (self.period(flow.since_ms), key), flow);
    }

    pub fn delete(&self, txn: &mut Txn, key: Hashed, flow: &Running<V>) {
        for period in [self.period(flow.since_ms).saturating_sub(1), self.period(flow.since_ms)] {
            self.table.of(&Global).delete(txn, (period, key));
        }
    }

    /// Stores a new flow, and gives its secret.
    pub async fn begin(&self, hs: &StoreLayer, value: V) -> Result<String> {
        let secret = hs.rt.entropy.token(32);
        let written = hs.db.write(|txn| {
            self.put(txn, hashed(&secret), &Running { since_ms: hs.now_ms(), value });
            Ok(())
        });
        written.await.map(|()| secret)
    }

    /// Deletes the periods that are over.
    pub async fn sweep(&self, hs: &StoreLayer) -> Result<()> {
        let over = ..(self.period(hs.now_ms()).saturating_sub(1), Hashed::default());
        while let Some(((period, _), _)) = self.table.of(&Global).first(&hs.reader(), over)? {
            hs.db.write(|txn| self.table.of(&Global).within(period).erase(txn)).await?;
        }
        Ok(())
    }
}

/// A turn of the writer of the flows that belong to no user yet. It is given the time.
pub async fn turn<T: Send + 'static>(
    hs: &StoreLayer,
    decide: impl FnOnce(&mut Txn, u64) -> Result<T> + Send + 'static,
) -> Result<T> {
    let now_ms = hs.now_ms();
    hs.server_wide.turn(WRITER, move |txn, ()| decide(txn, now_ms)).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flow_is_found_for_exactly_its_lifetime_wherever_in_a_period_it_began() {
        const FLOWS: Flows<u8> = Flows::new("test", Duration::from_secs(10));
        for since_ms in [50_000, 50_001, 59_999] {
            let txn = &mut Txn::in_memory();
            FLOWS.put(txn, hashed("secret"), &Running { since_ms, value: 7 });
            let lives = |after_ms, secret| FLOWS.get(txn, since_ms + after_ms, hashed(secret)).unwrap().is_some();
            assert_eq!(
                [0, 9_999, 10_000, 30_000].map(|after_ms| lives(after_ms, "secret")),
                [true, true, false, false]
            );
            assert!(!lives(0, "other"));
        }
    }
}
