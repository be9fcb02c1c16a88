//! Certificates that OpenSSL makes and serves are taken, and are really verified.

use std::{
    io,
    net::TcpStream,
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;
use weft_runtime::{Network, production::TcpNetwork};

use crate::support::{eventually, free_port};

const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
const P384: &str = "ec -pkeyopt ec_paramgen_curve:P-384";
const P521: &str = "ec -pkeyopt ec_paramgen_curve:P-521";
const LEAF: &str = "-addext basicConstraints=CA:FALSE";
const MARKED: &str = "-addext basicConstraints=critical,CA:TRUE";

struct Lab {
    folder: TempDir,
    server: Option<Child>,
    port: u16,
}

impl Lab {
    fn openssl(&self, words: &str) -> Command {
        let mut command = Command::new("openssl");
        command.args(words.split_whitespace()).current_dir(self.folder.path());
        command
    }

    fn issue(&self, name: &str, key: &str, more: &str) {
        let words = format!("req -x509 -days 2 -nodes -newkey {key} -keyout {name}.key -out {name}.pem {more}");
        let output = self.openssl(&words).output().expect("this test needs the openssl command");
        assert!(output.status.success(), "{output:?}");
    }

    /// Serves `own.pem`, which `ca.pem` has signed. `impostor.pem` has that authority's name, and another key.
    fn serve(authority: &str, key: &str, signing: &str, serving: &str) -> Self {
        let mut lab = Self { folder: TempDir::new().unwrap(), server: None, port: free_port() };
        for name in ["ca", "impostor"] {
            lab.issue(name, authority, "-subj /CN=authority");
        }
        let issuer = if signing.contains("-self") { "" } else { "-CA ca.pem -CAkey ca.key" };
        let signing = signing.replace("-self", "");
        lab.issue("own", key, &format!("-subj /CN=own -addext subjectAltName=IP:127.0.0.1 {issuer} {signing}"));
        let words = format!("s_server -www -quiet -accept 127.0.0.1:{} -cert own.pem -key own.key {serving}", lab.port);
        lab.server = Some(lab.openssl(&words).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        eventually("openssl listens", || TcpStream::connect(("127.0.0.1", lab.port)).is_ok(), |up| *up);
        lab
    }

    fn dial(&self, trusted: &str, name: &str) -> io::Result<()> {
        let network = TcpNetwork::new(Some(&self.folder.path().join(trusted))).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { network.dial(([127, 0, 0, 1], self.port).into(), Some(name)).await.map(drop) })
    }

    #[track_caller]
    fn refuses(&self, trusted: &str, name: &str, cause: &str) {
        let refusal = self.dial(trusted, name).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.server.iter_mut().for_each(|server| drop(server.kill().and_then(|()| server.wait())));
    }
}

#[test]
fn each_kind_of_key_and_signature_is_taken_from_its_authority_alone() {
    for (authority, key, signing, serving) in [
        (P256, P521, LEAF, "-tls1_3"),
        (P256, P521, LEAF, "-tls1_2"),
        (P256, P256, LEAF, "-tls1_3 -groups P-521"),
        (P256, P256, LEAF, "-tls1_2 -sigalgs ECDSA+SHA512"),
        (P521, P256, &format!("{LEAF} -sha256"), ""),
        (P521, P256, &format!("{LEAF} -sha384"), ""),
        (P521, P256, &format!("{LEAF} -sha512"), ""),
        (P384, P256, &format!("{LEAF} -sha512"), ""),
        (P256, P256, &format!("{LEAF} -sha512"), ""),
        ("ed448", "ed448", LEAF, "-tls1_3 -sigalgs ed448"),
        (P256, "rsa-pss", LEAF, "-tls1_3"),
        (P256, P256, MARKED, ""),
        (P256, P256, "-addext basicConstraints=CA:TRUE,pathlen:0", ""),
    ] {
        println!("{authority}; {key}; {signing}; {serving}");
        let lab = Lab::serve(authority, key, signing, serving);
        lab.dial("ca.pem", "127.0.0.1").unwrap();
        lab.refuses("impostor.pem", "127.0.0.1", "BadSignature");
        lab.refuses("ca.pem", "other.test", "not valid for name");
    }
}

#[test]
fn a_self_signed_certificate_is_taken_only_if_it_is_listed() {
    let lab = Lab::serve(P256, P256, &format!("{MARKED} -self"), "");
    lab.dial("own.pem", "127.0.0.1").unwrap();
    lab.refuses("ca.pem", "127.0.0.1", "UnknownIssuer");
    lab.refuses("own.pem", "other.test", "not valid for name");
}
