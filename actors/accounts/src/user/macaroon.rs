//! The tokens of imported guests. Synapse stores none of them: each is a macaroon that its secret vouches for.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ring::hmac::{self, HMAC_SHA256, Key};
use ruma::{OwnedDeviceId, OwnedUserId};
use weft_store::{
    Result,
    db::{Global, Snapshot, Table, Txn},
};

use super::session::Access;
use crate::records::{account, device};

/// What macaroons derive from Synapse's secret. It is kept only if there were guests.
const ROOT_KEY: Table<Global, (), Vec<u8>> = Table::new("guest_macaroon_key");
/// All of Synapse's guests have this one device.
const DEVICE: &str = "guest_device";
const MAX_BYTES: usize = 2048;

pub fn keep_secret(txn: &mut Txn, secret: &[u8]) {
    let derived = hmac::sign(&Key::new(HMAC_SHA256, b"macaroons-key-generator"), secret);
    ROOT_KEY.of(&Global).put(txn, (), &derived.as_ref().to_vec());
}

/// The caveats of a macaroon that `key` has signed.
///
/// It is a row of packets: their whole length in four hex digits, a name, a space, a value and a newline. The signature is a
/// chain of HMACs over the identifier and each caveat.
fn caveats(token: &str, key: Vec<u8>) -> Option<Vec<String>> {
    let bytes = URL_SAFE_NO_PAD.decode(token.trim_end_matches('=')).ok()?;
    let (mut rest, mut key, mut signed) = (&bytes[..], key, Vec::<&[u8]>::new());
    loop {
        let length = usize::from_str_radix(str::from_utf8(rest.get(..4)?).ok()?, 16).ok()?;
        let packet = rest.split_off(..length)?.get(4..)?.strip_suffix(b"\n")?;
        match packet.split_at(packet.iter().position(|byte| *byte == b' ')? + 1) {
            (b"location ", _) => {}
            (b"identifier " | b"cid ", value) => signed.push(value),
            (b"signature ", signature) => {
                let (last, earlier) = signed.split_last()?;
                earlier.iter().for_each(|part| key = hmac::sign(&Key::new(HMAC_SHA256, &key), part).as_ref().to_vec());
                hmac::verify(&Key::new(HMAC_SHA256, &key), last, signature).ok()?;
                return signed[1..].iter().map(|caveat| String::from_utf8(caveat.to_vec()).ok()).collect();
            }
            _ => return None,
        }
    }
}

/// Anyone who has a macaroon can add caveats to it, so these must be just the ones that Synapse gives a guest.
fn guest_of(caveats: &[String]) -> Option<OwnedUserId> {
    let caveats = Vec::from_iter(caveats.iter().map(String::as_str).filter(|caveat| !caveat.starts_with("nonce = ")));
    let ["gen = 1", "type = access", user, "guest = true"] = caveats[..] else { return None };
    user.strip_prefix("user_id = ")?.try_into().ok()
}

/// What `token` grants. It ends when its guest logs out or gets a full account.
pub(super) fn guest(read: &dyn Snapshot, token: &str) -> Result<Option<Access>> {
    let Some(key) = ROOT_KEY.of(&Global).get(read, ())?.filter(|_| token.len() <= MAX_BYTES) else { return Ok(None) };
    let Some(user) = caveats(token, key).and_then(|caveats| guest_of(&caveats)) else { return Ok(None) };
    let id = OwnedDeviceId::from(DEVICE);
    let holds = account(read, &user)?.is_some_and(|account| account.guest) && device(read, &user, &id)?.is_some();
    Ok(holds.then_some(Access { user, device: id, expires_ms: None, unused: false }))
}

weft_store::catalog!(ROOT_KEY);

#[cfg(test)]
mod tests {
    use super::*;

    /// pymacaroons made these with the key `secret`. The second is the first with a caveat that names another user.
    const START: &str = "MDAxN2xvY2F0aW9uIHdlZnQudGVzdAowMDEzaWRlbnRpZmllciBrZXkKMDAxMGNpZCBnZW4gPSAxCjAwMTZjaWQgdHlwZSA9IGFjY2VzcwowMDFmY2lkIHVzZXJfaWQgPSBANzp3ZWZ0LnRlc3QKMDAxNGNpZCBub25jZSA9IGEgYgowMDE1Y2lkIGd1ZXN0ID0gdHJ1ZQowMD";
    const ENDS: [&str; 2] = [
        "Jmc2lnbmF0dXJlIPn6jiSjDtQ4AUiaUcUjfdQt2lDs7-cPDQcJ7v_rASpBCg",
        "FmY2lkIHVzZXJfaWQgPSBAODp3ZWZ0LnRlc3QKMDAyZnNpZ25hdHVyZSDrnDmICGCIF7Sb15ulDRqFXXNgvzp2o2ljquurUYKoPQo",
    ];

    fn named(token: &str, secret: &[u8]) -> Option<OwnedUserId> {
        let mut txn = Txn::in_memory();
        keep_secret(&mut txn, secret);
        guest_of(&caveats(token, ROOT_KEY.of(&Global).require(&txn, ()).unwrap())?)
    }

    #[test]
    fn only_a_whole_macaroon_of_the_secret_names_a_guest() {
        let [token, extended] = ENDS.map(|end| format!("{START}{end}"));
        assert_eq!(named(&token, b"secret").unwrap(), "@7:weft.test");
        assert_eq!(named(&token, b"another"), None);
        assert_eq!(named(&extended, b"secret"), None);
        let bytes = URL_SAFE_NO_PAD.decode(&token).unwrap();
        let other = String::from_utf8_lossy(&bytes).find("@7").unwrap() + 1;
        let altered = [&bytes[..other], b"8", &bytes[other + 1..]].concat();
        assert_eq!(named(&URL_SAFE_NO_PAD.encode(altered), b"secret"), None);
        assert!((0..token.len()).all(|length| named(&token[..length], b"secret").is_none()));
    }
}
