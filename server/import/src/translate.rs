//! Weft's config from Synapse's.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
};

use anyhow::Result;
use serde_json::Value as Yaml;
use toml::{Table, Value};

use crate::{
    settings::{Settings, as_flag, as_text},
    translate_sign_in,
};

type Reading = fn(&Yaml) -> Option<Value>;

/// Settings that are one key in both: Synapse's, Weft's, and how the value is read.
const PLAIN: [(&str, &str, Reading); 28] = [
    ("server_name", "server_name", text),
    ("registration_shared_secret", "registration.shared_secret", text),
    ("allow_guest_access", "registration.guests", flag),
    ("refreshable_access_token_lifetime", "sessions.refresh_seconds", |value| duration(value, 1000)),
    ("public_baseurl", "discovery.base_url", text),
    ("admin_contact", "discovery.admin_email", |value| Some(value.as_str()?.strip_prefix("mailto:")?.into())),
    ("ip_range_whitelist", "federation.allow_networks", texts),
    ("federation_domain_whitelist", "federation.allow_servers", texts),
    ("auto_join_rooms", "registration.auto_join", texts),
    ("user_directory.search_all_users", "user_directory.all_local_users", flag),
    ("allow_device_name_lookup_over_federation", "federation.device_names", flag),
    ("http_proxy", "proxy.http", text),
    ("https_proxy", "proxy.https", text),
    ("no_proxy_hosts", "proxy.no_proxy", texts),
    ("default_room_version", "rooms.default_version", |value| {
        text(value)
            .filter(|version| weft_store::version::SUPPORTED.iter().any(|it| Some(it.as_str()) == version.as_str()))
    }),
    ("allow_public_rooms_over_federation", "rooms.directory_over_federation", flag),
    ("allow_public_rooms_without_auth", "rooms.directory_without_token", flag),
    ("use_presence", "presence.enabled", flag),
    ("presence.enabled", "presence.enabled", flag),
    ("max_upload_size", "media.max_file_mib", mebi),
    ("max_image_pixels", "media.max_megapixels", mebi),
    ("url_preview_enabled", "media.url_previews", flag),
    ("url_preview_ip_range_whitelist", "media.preview_networks", texts),
    ("enable_authenticated_media", "media.unauthenticated", |value| as_flag(value).map(|on| (!on).into())),
    ("media_retention.remote_media_lifetime", "media.remote_days", |value| duration(value, DAY_MS)),
    ("max_event_delay_duration", "calls.max_delay_seconds", |value| duration(value, 1000)),
    ("turn_user_lifetime", "turn.lifetime_seconds", |value| duration(value, 1000)),
    ("turn_shared_secret", "turn.shared_secret", text),
];

/// What the import itself reads.
const IMPORTED: [&str; 10] = [
    "database",
    "databases",
    "database_path",
    "media_store_path",
    "signing_key",
    "signing_key_path",
    "old_signing_keys",
    "macaroon_secret_key",
    "macaroon_secret_key_path",
    "password_config.pepper",
];

const DAY_MS: u64 = 24 * 3600 * 1000;
/// Synapse keeps other servers' media for good unless it is told otherwise, and some of those servers are gone.
const A_CENTURY_OF_DAYS: i64 = 36_500;

pub struct Translation {
    pub toml: String,
    /// Synapse's settings that have no counterpart.
    pub left_out: Vec<String>,
}

fn text(value: &Yaml) -> Option<Value> {
    as_text(value).map(Into::into)
}

fn flag(value: &Yaml) -> Option<Value> {
    as_flag(value).map(Into::into)
}

fn texts(value: &Yaml) -> Option<Value> {
    value.as_array()?.iter().map(text).collect::<Option<Vec<_>>>().map(Into::into)
}

/// A number, perhaps with one of `units` after it, as whole `per`s. It is rounded up.
fn quantity(value: &Yaml, units: &[(&str, u64)], per: u64) -> Option<Value> {
    let text = as_text(value)?;
    let suffixed = units.iter().find_map(|(unit, size)| Some((text.strip_suffix(unit)?, *size)));
    let (digits, size) = suffixed.unwrap_or((&text, 1));
    Some(u32::try_from(digits.trim().parse::<u64>().ok()?.checked_mul(size)?.div_ceil(per).max(1)).ok()?.into())
}

fn duration(value: &Yaml, per_ms: u64) -> Option<Value> {
    let units = [("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", DAY_MS), ("w", 7 * DAY_MS), ("y", 365 * DAY_MS)];
    quantity(value, &units, per_ms)
}

fn mebi(value: &Yaml) -> Option<Value> {
    quantity(value, &[("K", 1 << 10), ("M", 1 << 20), ("G", 1 << 30), ("T", 1 << 40)], 1 << 20)
}

struct Translator<'a> {
    settings: &'a Settings,
    config: Table,
    /// The settings that have been dealt with, with all that is under them.
    used: BTreeSet<String>,
    left_out: Vec<String>,
}

impl Translator<'_> {
    /// Sets Weft's `key` because of Synapse's `source`, if there is a value.
    fn set(&mut self, source: &str, key: &str, value: Option<impl Into<Value>>) {
        let Some(value) = value else { return };
        self.used.insert(source.to_owned());
        match key.split_once('.') {
            Some((section, key)) => {
                if let Value::Table(section) = self.config.entry(section).or_insert(Table::new().into()) {
                    section.insert(key.to_owned(), value.into());
                }
            }
            None => drop(self.config.insert(key.to_owned(), value.into())),
        }
    }

    fn path(&self, value: &Yaml) -> Option<String> {
        Some(self.settings.locate(&as_text(value)?).to_string_lossy().into_owned())
    }

    /// Synapse's wildcard for IPv6 leaves IPv4 to a second socket, and Weft's takes both. Either passes over a machine with no IPv6.
    fn addresses(listener: &Yaml) -> Option<Vec<String>> {
        let port = as_text(&listener["port"])?.parse().ok()?;
        let given = listener["bind_addresses"].as_array().into_iter().flatten().chain([&listener["bind_address"]]);
        let hosts = given.filter_map(Yaml::as_str).map(|host| host.replace("localhost", "127.0.0.1").parse().ok());
        let (mut hosts, any): (Vec<IpAddr>, [IpAddr; 2]) =
            (hosts.collect::<Option<_>>()?, [Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()]);
        if hosts.is_empty() {
            hosts.extend(any);
        }
        let has_v6 = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
        let takes_both = has_v6 && hosts.contains(&any[0]);
        hosts.retain(|host| if host.is_ipv6() { has_v6 } else { !takes_both });
        Some(hosts.into_iter().map(|host| SocketAddr::new(host, port).to_string()).collect())
    }

    fn listeners(&mut self) {
        let (settings, mut all) = (self.settings, Vec::<Value>::new());
        let files = ["tls_certificate_path", "tls_private_key_path"].map(|key| self.path(settings.get(key)));
        for (index, listener) in settings.list("listeners").iter().enumerate() {
            let resources = listener["resources"].as_array().into_iter().flatten();
            let names =
                Vec::from_iter(resources.flat_map(|it| it["names"].as_array()).flatten().filter_map(Yaml::as_str));
            let apis = Vec::from_iter(["client", "federation"].into_iter().filter(|api| names.contains(api)));
            let addresses = Self::addresses(listener).unwrap_or_default();
            if let Some(last) = addresses
                .last()
                .filter(|_| apis.is_empty() && (listener["type"] == "metrics" || names.contains(&"metrics")))
            {
                self.set(
                    "enable_metrics",
                    "metrics.address",
                    Some(last.as_str()).filter(|_| settings.flag("enable_metrics") == Some(true)),
                );
            } else if addresses.is_empty() || apis.is_empty() {
                self.left_out.push(format!("listeners[{index}]: it serves no client or server on a TCP port"));
            }
            for address in addresses.into_iter().filter(|_| !apis.is_empty()) {
                let mut table = Table::from_iter([("address".to_owned(), address.into())]);
                table.extend((apis.len() == 1).then(|| ("apis".to_owned(), apis.clone().into())));
                if let (Some(true), [Some(cert), Some(key)]) = (as_flag(&listener["tls"]), files.clone()) {
                    let tls = Table::from_iter([("cert".to_owned(), cert.into()), ("key".to_owned(), key.into())]);
                    table.insert("tls".to_owned(), tls.into());
                    self.used.extend(["tls_certificate_path".to_owned(), "tls_private_key_path".to_owned()]);
                }
                all.push(table.into());
            }
            if as_flag(&listener["x_forwarded"]) == Some(true) {
                self.set("listeners", "trusted_proxies", Some(vec!["127.0.0.1/32", "::1/128"]));
            }
        }
        self.used.insert("listeners".to_owned());
        self.set("listeners", "listeners", Some(all).filter(|all| !all.is_empty()));
    }

    /// Registration that needs a token needs no setting. Where it needs a captcha or an address, it stays closed.
    fn registration(&mut self) {
        let settings = self.settings;
        let by_token = settings.flag("registration_requires_token");
        let is_guarded = settings.flag("enable_registration_captcha") == Some(true)
            || !settings.list("registrations_require_3pid").is_empty();
        let open = settings.flag("enable_registration").filter(|enabled| !enabled || !is_guarded);
        self.set("enable_registration", "registration.open", open.map(|open| open && by_token != Some(true)));
        self.used
            .extend(["registration_requires_token".to_owned(), "enable_registration_without_verification".to_owned()]);
    }

    /// Providers and mail need an address for their links.
    fn sign_in(&mut self) {
        let settings = self.settings;
        if settings.text("public_baseurl").is_none() {
            return;
        }
        let older = Some(settings.get("oidc_config")).filter(|_| settings.flag("oidc_config.enabled") == Some(true));
        for theirs in settings.list("oidc_providers").iter().chain(older) {
            self.used.extend(["oidc_providers".to_owned(), "oidc_config".to_owned()]);
            match translate_sign_in::provider(theirs, |path| self.path(path)) {
                Some((id, section)) => self.set("oidc_providers", &format!("oidc.{id}"), Some(section)),
                None => self.left_out.push(format!(
                    "the provider {}: Weft can't find its subjects or check its rules",
                    theirs["idp_id"]
                )),
            }
        }
        let is_off = self.config.contains_key("oidc") && !settings.uses_passwords();
        self.set("password_config.enabled", "passwords.enabled", is_off.then_some(false));
        self.set("email", "email", translate_sign_in::email(settings.get("email")));
    }

    fn federation(&mut self) {
        let settings = self.settings;
        let notaries = settings.get("trusted_key_servers").as_array();
        let notaries =
            notaries.map(|all| Vec::from_iter(all.iter().filter_map(|notary| as_text(&notary["server_name"]))));
        self.set("trusted_key_servers", "federation.notaries", notaries);
        if let [only] = settings.list("federation_custom_ca_list") {
            self.set("federation_custom_ca_list", "federation.ca_file", self.path(only));
        }
        let base = settings.text("public_baseurl").filter(|_| settings.flag("serve_server_wellknown") == Some(true));
        let host = base.as_deref().and_then(|url| url.strip_prefix("https://")?.split('/').next());
        let server =
            host.map(
                |host| if host.ends_with(']') || !host.contains(':') { format!("{host}:443") } else { host.to_owned() },
            );
        self.set("serve_server_wellknown", "well_known.server", server);
    }

    /// Adds to `left_out` what is at `path` or under it, and has not been used.
    fn list_unused(&mut self, path: &str, value: &Yaml) {
        let within = format!("{path}.");
        match value.as_object() {
            _ if self.used.contains(path) || value.is_null() => {}
            Some(keys) if path.is_empty() => keys.iter().for_each(|(key, value)| self.list_unused(key, value)),
            Some(keys) if self.used.iter().any(|used| used.starts_with(&within)) => {
                keys.iter().for_each(|(key, value)| self.list_unused(&format!("{within}{key}"), value));
            }
            _ => self.left_out.push(path.to_owned()),
        }
    }
}

pub fn translate(settings: &Settings) -> Result<Translation> {
    settings.server_name()?;
    let mut it =
        Translator { settings, config: Table::new(), used: IMPORTED.map(str::to_owned).into(), left_out: Vec::new() };
    it.config.insert("data_dir".to_owned(), "weft-data".into());
    it.set("media_store_path", "media.remote_days", Some(A_CENTURY_OF_DAYS));
    let has_turn = !settings.list("turn_uris").is_empty() && settings.secret("turn_shared_secret")?.is_some();
    for (source, key, read) in PLAIN.into_iter().filter(|(_, key, _)| has_turn || !key.starts_with("turn.")) {
        it.set(source, key, read(settings.get(source)));
        if key.ends_with("shared_secret") {
            let file = format!("{source}_path");
            it.set(&file, &format!("{key}_file"), it.path(settings.get(&file)));
        }
    }
    it.set("turn_uris", "turn.uris", texts(settings.get("turn_uris")).filter(|_| has_turn));
    let bridges = settings.get("app_service_config_files").as_array();
    let bridges = bridges.map(|files| Vec::from_iter(files.iter().filter_map(|file| it.path(file))));
    it.set("app_service_config_files", "appservices", bridges);
    it.listeners();
    it.registration();
    it.sign_in();
    it.federation();
    it.list_unused("", &settings.root);
    let head = "# Translated from Synapse's config. docs/reference/configuration.md lists every key.\n\
        # The signing key is in the store, and so in each backup.\n\n";
    Ok(Translation { toml: format!("{head}{}", it.config), left_out: it.left_out })
}
