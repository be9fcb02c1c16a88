//! What TLS accepts. Synapse's OpenSSL takes more than rustls with ring does, and the federation is full of it.

mod chain;
mod key_exchange;
mod shared_key;
mod signatures;

use std::sync::Arc;

use rustls::{ClientConfig, RootCertStore, crypto::CryptoProvider};

pub(super) use self::shared_key::seal;

pub(super) const VERSIONS: &str = "ring supports the default versions of TLS";

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with no further tools")]
pub(super) fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub(super) fn client(roots: RootCertStore) -> ClientConfig {
    let mut provider = provider();
    provider.kx_groups.push(&key_exchange::P521);
    let verifier = Arc::new(chain::Verifier { roots, algorithms: *signatures::ALGORITHMS });
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    builder.expect(VERSIONS).dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth()
}
