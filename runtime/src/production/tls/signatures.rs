//! ring's signature algorithms, and those that it lacks: P-521, ECDSA with SHA-512, Ed448, and RSA keys for PSS alone.

use std::sync::LazyLock;

use p521::ecdsa::signature::hazmat::PrehashVerifier;
use rustls::{
    SignatureScheme,
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{AlgorithmIdentifier, InvalidSignature, SignatureVerificationAlgorithm, alg_id},
};
use sha2::{Digest, Sha256, Sha384, Sha512};

type Algorithm = &'static dyn SignatureVerificationAlgorithm;
/// Checks a signature, given a key, a message and the signature.
type Verify = fn(&[u8], &[u8], &[u8]) -> Option<()>;

/// `id-RSASSA-PSS`, with no parameters.
const PSS_KEY: AlgorithmIdentifier = AlgorithmIdentifier::from_slice(b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0a");

/// The kind of key, the kind of signature, and the check.
#[derive(Debug)]
struct Added(AlgorithmIdentifier, AlgorithmIdentifier, Verify);

impl SignatureVerificationAlgorithm for Added {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        (self.2)(key, message, signature).ok_or(InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.0
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.1
    }
}

macro_rules! ecdsa {
    ($curve:ident, $key:ident, $hash:ident, $signature:ident) => {
        Added(alg_id::$key, alg_id::$signature, |key, message, signature| {
            let signature = $curve::ecdsa::Signature::from_der(signature).ok()?;
            let key = $curve::ecdsa::VerifyingKey::from_sec1_bytes(key).ok()?;
            key.verify_prehash(&$hash::digest(message), &signature).ok()
        })
    };
}

/// A key for PSS alone is an RSA key under another identifier, so ring can check its signatures.
macro_rules! pss {
    ($signature:ident) => {
        Added(PSS_KEY, alg_id::$signature, |key, message, signature| {
            let mut usual = super::provider().signature_verification_algorithms.all.iter();
            let usual = usual.find(|usual| usual.signature_alg_id() == alg_id::$signature)?;
            usual.verify_signature(key, message, signature).ok()
        })
    };
}

fn ed448(key: &[u8], message: &[u8], signature: &[u8]) -> Option<()> {
    let key = ed448_goldilocks::VerifyingKey::from_bytes(key.try_into().ok()?).ok()?;
    key.verify_raw(&signature.try_into().ok()?, message).ok()
}

/// TLS 1.3 takes a scheme's first algorithm. Under TLS 1.2, an ECDSA scheme names the hash alone.
static ADDED: [(SignatureScheme, Added); 9] = [
    (SignatureScheme::ECDSA_NISTP521_SHA512, ecdsa!(p521, ECDSA_P521, Sha512, ECDSA_SHA512)),
    (SignatureScheme::ECDSA_NISTP521_SHA512, ecdsa!(p384, ECDSA_P384, Sha512, ECDSA_SHA512)),
    (SignatureScheme::ECDSA_NISTP521_SHA512, ecdsa!(p256, ECDSA_P256, Sha512, ECDSA_SHA512)),
    (SignatureScheme::ECDSA_NISTP384_SHA384, ecdsa!(p521, ECDSA_P521, Sha384, ECDSA_SHA384)),
    (SignatureScheme::ECDSA_NISTP256_SHA256, ecdsa!(p521, ECDSA_P521, Sha256, ECDSA_SHA256)),
    (SignatureScheme::ED448, Added(alg_id::ED448, alg_id::ED448, ed448)),
    (SignatureScheme::Unknown(0x0809), pss!(RSA_PSS_SHA256)),
    (SignatureScheme::Unknown(0x080a), pss!(RSA_PSS_SHA384)),
    (SignatureScheme::Unknown(0x080b), pss!(RSA_PSS_SHA512)),
];

pub(super) static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> = LazyLock::new(|| {
    let ring = super::provider().signature_verification_algorithms;
    let mut all = ring.all.to_vec();
    let mut schemes: Vec<(SignatureScheme, Vec<Algorithm>)> =
        ring.mapping.iter().map(|(scheme, algorithms)| (*scheme, algorithms.to_vec())).collect();
    for (scheme, added) in &ADDED {
        all.push(added);
        match schemes.iter_mut().find(|(known, _)| known == scheme) {
            Some((_, algorithms)) => algorithms.push(added),
            None => schemes.push((*scheme, vec![added])),
        }
    }
    let mapping: Vec<_> = schemes.into_iter().map(|(scheme, algorithms)| (scheme, &*algorithms.leak())).collect();
    WebPkiSupportedAlgorithms { all: all.leak(), mapping: mapping.leak() }
});
