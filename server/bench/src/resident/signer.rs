//! A server that exists only as a name and a key.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use ruma::{
    CanonicalJsonObject, MilliSecondsSinceUnixEpoch,
    room_version_rules::RoomVersionRules,
    serde::{Base64, base64::Standard},
    signatures::{Ed25519KeyPair, hash_and_sign_event, sign_json},
};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket};

pub const VERSION: &str = "11";
pub const RULES: RoomVersionRules = RoomVersionRules::V11;
const DAY_MS: u64 = 24 * 3600 * 1000;

pub fn now_ms() -> u64 {
    MilliSecondsSinceUnixEpoch::now().get().into()
}

pub struct Signer {
    pub name: String,
    pair: Ed25519KeyPair,
}

impl Signer {
    pub fn new(address: SocketAddr) -> Result<Self> {
        Ok(Self { name: address.to_string(), pair: Ed25519KeyPair::from_der(&Ed25519KeyPair::generate(), "1".into())? })
    }

    /// One whose key is also given, in the form of Synapse's key file.
    pub fn with_key_file(name: &str) -> Result<(Self, String)> {
        const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
        let seed: [u8; 32] = rand::random();
        let pair = Ed25519KeyPair::from_der(&[PKCS8_PREFIX, &seed].concat(), "1".into())?;
        Ok((Self { name: name.to_owned(), pair }, format!("ed25519 1 {}\n", Base64::<Standard, _>::new(seed))))
    }

    pub fn public_key(&self) -> [u8; 32] {
        self.pair.public_key()
    }

    pub fn sign(&self, mut object: CanonicalJsonObject) -> Result<CanonicalJsonObject> {
        sign_json(&self.name, &self.pair, &mut object)?;
        Ok(object)
    }

    pub fn seal(&self, event: Value) -> Result<CanonicalJsonObject> {
        let mut event = serde_json::from_value(event)?;
        hash_and_sign_event(&self.name, &self.pair, &mut event, &RULES.redaction)?;
        Ok(event)
    }

    pub fn published_keys(&self) -> Result<CanonicalJsonObject> {
        self.sign(serde_json::from_value(json!({
            "server_name": self.name,
            "valid_until_ts": now_ms() + DAY_MS,
            "verify_keys": {"ed25519:1": {"key": Base64::<Standard, _>::new(self.pair.public_key()).encode()}},
            "old_verify_keys": {},
        }))?)
    }
}

/// The port of a server that is gone, held so that nothing else takes it.
#[expect(dead_code, reason = "the sockets only have to stay open")]
pub enum DeadPort {
    Refusing(TcpSocket),
    /// The kernel completes connections, and nobody reads them.
    Silent(TcpListener),
}

/// A dead server on a loopback address of its own. Those with an even number are silent.
pub fn dead_server(number: u32) -> Result<(Signer, DeadPort)> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::from_bits(Ipv4Addr::new(127, 77, 0, 1).to_bits() + number), 0).into())?;
    let signer = Signer::new(socket.local_addr()?)?;
    let port = if number.is_multiple_of(2) { DeadPort::Silent(socket.listen(64)?) } else { DeadPort::Refusing(socket) };
    Ok((signer, port))
}
