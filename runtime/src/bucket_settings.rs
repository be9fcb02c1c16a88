//! Where an S3 bucket is, as a config spells it.

use serde::{Deserialize, Deserializer, de::Error};
use url::Url;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BucketSettings {
    #[serde(deserialize_with = "origin")]
    pub endpoint: String,
    #[serde(deserialize_with = "name")]
    pub bucket: String,
    #[serde(default = "usual_region", deserialize_with = "name")]
    pub region: String,
    #[serde(default)]
    pub prefix: String,
    #[serde(deserialize_with = "key_id")]
    pub access_key_id: String,
    pub secret_access_key: String,
    /// Whether blobs belong here. If not, the bucket is only read and emptied.
    #[serde(default = "yes")]
    pub takes_files: bool,
}

fn usual_region() -> String {
    "us-east-1".to_owned()
}

fn yes() -> bool {
    true
}

fn origin<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let url = Url::parse(&String::deserialize(from)?).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let bare = url.map(|url| (url.origin().ascii_serialization(), url));
    let bare = bare.filter(|(origin, url)| url.as_str().strip_suffix('/') == Some(origin));
    bare.map(|(origin, _)| origin)
        .ok_or_else(|| Error::custom("write only a scheme and a host, as in https://s3.example.org"))
}

fn made_of<'de, D: Deserializer<'de>>(from: D, fits: fn(char) -> bool, fault: &str) -> Result<String, D::Error> {
    let text = String::deserialize(from)?;
    if !text.is_empty() && text.chars().all(fits) { Ok(text) } else { Err(Error::custom(fault)) }
}

fn name<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let fits = |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter);
    made_of(from, fits, "this must be a name of letters, digits, dashes, dots and underscores")
}

fn key_id<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    made_of(from, |letter| letter.is_ascii_graphic(), "an access key's ID is ASCII, with no spaces")
}
