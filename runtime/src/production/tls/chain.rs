//! rustls's checks on a certificate, but for one: a server's own may be marked as an authority's.
//!
//! `openssl req -x509` marks every certificate so, and OpenSSL does not mind. rustls has no switch for it. So it is
//! shown a copy with the mark cleared, while the issuer's signature is checked over the real bytes.

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{
        AlgorithmIdentifier, CertificateDer, InvalidSignature, ServerName, SignatureVerificationAlgorithm, UnixTime,
    },
    server::ParsedCertificate,
};

#[derive(Debug)]
pub(super) struct Verifier {
    pub roots: RootCertStore,
    pub algorithms: WebPkiSupportedAlgorithms,
}

/// Where `basicConstraints` says `cA: TRUE`. At any other match the mark would stay, and the certificate be refused.
fn authority_mark(der: &[u8]) -> Option<usize> {
    (0..der.len()).find_map(|at| match der[at..].strip_prefix(b"\x06\x03\x55\x1d\x13")? {
        [1, 1, 0xff, 4, _, 0x30, _, 1, 1, 0xff, ..] => Some(at + 14),
        [4, _, 0x30, _, 1, 1, 0xff, ..] => Some(at + 11),
        _ => None,
    })
}

/// Checks a signature on a part of `shown` over the same part of `real`.
#[derive(Debug)]
struct OverReal<'a> {
    algorithm: &'a dyn SignatureVerificationAlgorithm,
    shown: &'a [u8],
    real: &'a [u8],
}

impl SignatureVerificationAlgorithm for OverReal<'_> {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        // What is signed follows the certificate's own tag and length.
        let at = (2..=5).find(|at| self.shown.get(*at..).is_some_and(|rest| rest.starts_with(message)));
        self.algorithm.verify_signature(key, at.map_or(message, |at| &self.real[at..][..message.len()]), signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}

impl Verifier {
    fn verify_chain(&self, real: &CertificateDer<'_>, rest: &[CertificateDer<'_>], now: UnixTime) -> Result<(), Error> {
        let verify = |shown: &CertificateDer<'_>, algorithms: &[&dyn SignatureVerificationAlgorithm]| {
            let shown = ParsedCertificate::try_from(shown)?;
            verify_server_cert_signed_by_trust_anchor(&shown, &self.roots, rest, now, algorithms)
        };
        let Err(refusal) = verify(real, self.algorithms.all) else { return Ok(()) };
        // rustls has no variant for this.
        let is_marked = matches!(&refusal, Error::InvalidCertificate(CertificateError::Other(cause))
            if cause.to_string().contains("CaUsedAsEndEntity"));
        let Some(mark) = authority_mark(real).filter(|_| is_marked) else { return Err(refusal) };
        let mut shown = real.to_vec();
        shown[mark] = 0;
        let over: Vec<_> = self
            .algorithms
            .all
            .iter()
            .map(|algorithm| OverReal { algorithm: *algorithm, shown: &shown, real })
            .collect();
        let over: Vec<&dyn SignatureVerificationAlgorithm> = over.iter().map(|algorithm| algorithm as _).collect();
        verify(&CertificateDer::from(&shown[..]), &over)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify_chain(own, intermediates, now)?;
        verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, own, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, own, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
