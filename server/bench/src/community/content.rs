//! What people send. Keys and ciphertexts have the shape and size of real ones, and no meaning.

use anyhow::Result;
use image::{ExtendedColorType, codecs::jpeg::JpegEncoder};
use serde_json::{Map, Value, json};

use super::model::{Dice, Place};
use crate::client::{fresh, sentence};

const OLM: &str = "m.olm.v1.curve25519-aes-sha2";
pub const MEGOLM: &str = "m.megolm.v1.aes-sha2";
const ONE_TIME_KEYS: usize = 5;
const PHOTO: (u32, u32) = (1600, 1200);

/// Unpadded base64 that compresses no better than the real thing.
fn noise(length: usize) -> String {
    const DIGITS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let mut dice = Dice::new(fresh().bytes().fold(0, |sum: u64, byte| sum.wrapping_mul(131) ^ u64::from(byte)), 0);
    (1..length).map(|_| char::from(DIGITS[dice.below(DIGITS.len())])).chain(['A']).collect()
}

/// The body of a new device's `/keys/upload`.
pub fn keys(user: &str, device: &str) -> Value {
    let signatures = || json!({user: {format!("ed25519:{device}"): noise(86)}});
    let one_time =
        |number| (format!("signed_curve25519:K{number}"), json!({"key": noise(43), "signatures": signatures()}));
    json!({
        "device_keys": {
            "user_id": user,
            "device_id": device,
            "algorithms": [OLM, MEGOLM],
            "keys": {format!("curve25519:{device}"): noise(43), format!("ed25519:{device}"): noise(43)},
            "signatures": signatures(),
        },
        "one_time_keys": Map::from_iter((0..ONE_TIME_KEYS).map(one_time)),
        "fallback_keys": {"signed_curve25519:F": {"key": noise(43), "fallback": true, "signatures": signatures()}},
    })
}

/// A room key for one device.
pub fn room_key() -> Value {
    json!({"algorithm": OLM, "sender_key": noise(43), "ciphertext": {noise(43): {"type": 0, "body": noise(1000)}}})
}

/// The type and content of a message. `marker` can be read in it, encrypted or not.
pub fn message(place: Place, number: usize, marker: &str, photo: Option<&str>) -> (&'static str, Value) {
    if place.is_encrypted() {
        let ciphertext = marker.to_owned() + &noise(if photo.is_some() { 900 } else { 350 });
        let content = json!({
            "algorithm": MEGOLM,
            "ciphertext": ciphertext,
            "device_id": "DESKTOP",
            "sender_key": noise(43),
            "session_id": noise(43),
        });
        return ("m.room.encrypted", content);
    }
    let mut content = json!({"msgtype": "m.text", "body": sentence(number) + marker, "m.mentions": {}});
    if let Some(url) = photo {
        (content["msgtype"], content["url"]) = ("m.image".into(), url.into());
        content["info"] = json!({"mimetype": "image/jpeg", "w": PHOTO.0, "h": PHOTO.1});
    }
    ("m.room.message", content)
}

pub struct Photo(Vec<u8>);

impl Photo {
    /// Gradients with grain.
    pub fn new() -> Result<Self> {
        let (mut dice, mut pixels, mut jpeg) = (Dice::new(0, 0), Vec::new(), Vec::new());
        for (x, y) in (0..PHOTO.1).flat_map(|y| (0..PHOTO.0).map(move |x| (x, y))) {
            let grain = dice.below(24) as u32;
            pixels.extend([x / 8, y / 6, (x + y) / 14].map(|shade| (shade + grain) as u8));
        }
        JpegEncoder::new_with_quality(&mut jpeg, 80).encode(&pixels, PHOTO.0, PHOTO.1, ExtendedColorType::Rgb8)?;
        Ok(Self(jpeg))
    }

    /// A copy with a comment of its own, so that no server has seen it before.
    pub fn unseen(&self) -> Vec<u8> {
        let (comment, (start, rest)) = (fresh(), self.0.split_at(2));
        [start, &[0xff, 0xfe, 0, comment.len() as u8 + 2], comment.as_bytes(), rest].concat()
    }
}
