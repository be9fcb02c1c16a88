//! Config values that need more than their type's own parser.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, de::Error};
use url::Url;

use super::Live;
use crate::globs::Globs;

fn each<'de, D: Deserializer<'de>, T>(from: D, parse: fn(&str) -> Result<T, String>) -> Result<Vec<T>, D::Error> {
    Vec::<String>::deserialize(from)?.iter().map(|text| parse(text).map_err(Error::custom)).collect()
}

/// Reads a list of networks. A bare address counts as a network with only that address.
pub fn networks<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<IpNet>, D::Error> {
    each(from, |text| {
        let network = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map_err(|_| format!("`{text}` is neither an IP address nor a network such as 10.0.0.0/8"))
    })
}

fn web(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| format!("`{text}` must be a URL that starts with https:// or http://"))
}

/// Checks a URL, but keeps it as it is written, since clients add paths to it.
pub fn web_text<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let text = String::deserialize(from)?;
    web(&text).map(|_| text).map_err(Error::custom)
}

pub fn web_address<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    web_text(from).map(Some)
}

pub fn web_url<'de, D: Deserializer<'de>>(from: D) -> Result<Url, D::Error> {
    web(&String::deserialize(from)?).map_err(Error::custom)
}

fn server_globs<'de, D: Deserializer<'de>>(from: D) -> Result<Globs, D::Error> {
    let names = each(from, |text| match <&ruma::ServerName>::try_from(text.replace(['*', '?'], "1").as_str()) {
        Ok(_) => Ok(text.to_owned()),
        Err(_) => Err(format!("`{text}` must be a server's name, such as example.org or *.example.org")),
    });
    let mut globs = Globs::default();
    names?.iter().for_each(|name| globs.add(name));
    Ok(globs)
}

pub fn listed_servers<'de, D: Deserializer<'de>>(from: D) -> Result<Live<Globs>, D::Error> {
    server_globs(from).map(Live::from)
}

pub fn allowed_servers<'de, D: Deserializer<'de>>(from: D) -> Result<Live<Option<Globs>>, D::Error> {
    server_globs(from).map(|globs| Some(globs).into())
}

pub fn web_addresses<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Url>, D::Error> {
    each(from, web)
}

pub fn turn_uris<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    each(from, |text| match text.split_once(':') {
        Some(("turn" | "turns" | "stun" | "stuns", _)) => Ok(text.to_owned()),
        _ => Err(format!("`{text}` must start with turn:, turns:, stun: or stuns:")),
    })
}
