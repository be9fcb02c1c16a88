//! Apps, which register themselves. An app's ID is a hash of what it registered, so all of its copies share one row.

use std::{net::IpAddr, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;
use weft_store::{
    Result, StoreLayer,
    db::{Global, Table, Txn},
    flow::{self, Flows, Running, hashed},
    limits::{Bill, Limiter, address_block},
};

use super::refusal;
use crate::SignInLayer;

pub(super) const CODE_GRANT: &str = "authorization_code";
pub(super) const REFRESH_GRANT: &str = "refresh_token";
pub(super) const DEVICE_GRANT: &str = "urn:ietf:params:oauth:grant-type:device_code";
pub(super) const GRANT_TYPES: [&str; 3] = [CODE_GRANT, REFRESH_GRANT, DEVICE_GRANT];

/// The apps that a user has signed in to.
const CLIENTS: Table<Global, String, Client> = Table::new("oauth_clients");
pub(super) const UNUSED: Flows<Client> = Flows::new("unused_oauth_clients", Duration::from_secs(7 * 86_400));

const MAX_NAME_CHARS: usize = 60;
const MAX_BYTES: usize = 4096;
/// In one address's rate, how many new apps all may register together.
const OF_ALL: u32 = 100;
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];

#[derive(Clone, Serialize, Deserialize)]
pub struct Client {
    pub name: String,
    pub uri: String,
    pub terms: Option<String>,
    pub policy: Option<String>,
    is_native: bool,
    redirect_uris: Vec<String>,
    grant_types: Vec<String>,
}

/// The body of a registration. A logo is not kept, since to show it would tell its host who is signing in.
#[derive(Deserialize)]
pub struct Metadata {
    client_uri: String,
    client_name: Option<String>,
    tos_uri: Option<String>,
    policy_uri: Option<String>,
    redirect_uris: Option<Vec<String>>,
    grant_types: Option<Vec<String>>,
    response_types: Option<Vec<String>>,
    token_endpoint_auth_method: Option<String>,
    application_type: Option<String>,
}

pub(crate) struct Rates([Limiter; 2]);

impl Rates {
    pub fn new(hs: &StoreLayer) -> Self {
        Self([
            Limiter::new(hs, |rates| rates.new_clients, "Your address has registered too many apps."),
            Limiter::new(hs, |rates| rates.new_clients.times(OF_ALL), "Too many apps are being registered."),
        ])
    }
}

/// A URL that can stand in a header as it is written.
fn parsed(uri: &str) -> Option<Url> {
    let url = Url::parse(uri).ok().filter(|_| uri.bytes().all(|byte| byte.is_ascii_graphic()));
    url.filter(|url| url.username().is_empty() && url.password().is_none())
}

fn is_under(url: &Url, home: &str) -> bool {
    let rest = url.host_str().and_then(|host| host.strip_suffix(home));
    url.scheme() == "https" && rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// Splits an `http` URI on loopback into what comes before its port and what comes after.
fn around_port(uri: &str) -> Option<(&str, &str)> {
    let rest = uri.strip_prefix("http://")?;
    let (host, rest) = LOOPBACK.into_iter().find_map(|host| Some((host, rest.strip_prefix(host)?)))?;
    let rest = rest.strip_prefix(':').map_or(rest, |port| port.trim_start_matches(|it: char| it.is_ascii_digit()));
    (rest.is_empty() || rest.starts_with(['/', '?'])).then_some((host, rest))
}

fn may_redirect(uri: &str, home: &str, is_native: bool) -> bool {
    let Some(url) = parsed(uri).filter(|url| url.fragment().is_none()) else { return false };
    let reversed = Vec::from_iter(home.rsplit('.')).join(".");
    match url.scheme() {
        "https" => is_under(&url, home),
        "http" => is_native && around_port(uri).is_some_and(|(host, rest)| uri == format!("http://{host}{rest}")),
        // With no dot in it, the scheme could be one that means something to a browser.
        scheme => {
            let is_own = scheme.strip_prefix(&reversed).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
            is_native && is_own && home.contains('.') && !url.has_authority()
        }
    }
}

impl TryFrom<Metadata> for Client {
    type Error = weft_store::Error;

    fn try_from(given: Metadata) -> Result<Self> {
        let invalid = |why: &str| refusal("invalid_client_metadata", why);
        let home = parsed(&given.client_uri).filter(|url| url.scheme() == "https");
        let home = home.as_ref().and_then(Url::host_str).ok_or_else(|| invalid("client_uri must be an https URL."))?;
        if [&given.tos_uri, &given.policy_uri]
            .into_iter()
            .flatten()
            .any(|uri| parsed(uri).is_none_or(|url| !is_under(&url, home)))
        {
            return Err(invalid("tos_uri and policy_uri must be https URLs on the host of client_uri, or under it."));
        }
        if given.token_endpoint_auth_method.is_some_and(|method| method != "none") {
            return Err(invalid("token_endpoint_auth_method must be none."));
        }
        let is_native = match given.application_type.as_deref() {
            None | Some("web") => false,
            Some("native") => true,
            Some(_) => return Err(invalid("application_type must be web or native.")),
        };
        let asked = given.grant_types.unwrap_or_else(|| vec![CODE_GRANT.to_owned()]);
        let has_code = given.response_types.is_none_or(|types| types.iter().any(|it| it == "code"));
        // Every session has a refresh token.
        let is_granted = |kind: &&str| {
            *kind == REFRESH_GRANT || asked.iter().any(|it| it == kind) && (has_code || *kind != CODE_GRANT)
        };
        let grant_types = Vec::from_iter(GRANT_TYPES.into_iter().filter(is_granted).map(str::to_owned));
        let redirect_uris = given.redirect_uris.unwrap_or_default();
        if redirect_uris.iter().any(|uri| !may_redirect(uri, home, is_native)) {
            let rule = "A redirect URI has no fragment, and is https on the host of client_uri or under it. A native app's may also \
                have that host, reversed, for its scheme, or be http on loopback with no port.";
            return Err(refusal("invalid_redirect_uri", rule));
        }
        if redirect_uris.is_empty() && grant_types.iter().any(|kind| kind == CODE_GRANT) {
            return Err(refusal("invalid_redirect_uri", "The authorization code grant needs a redirect URI."));
        }
        let name = given.client_name.as_deref().map(str::trim).filter(|name| !name.is_empty()).unwrap_or(home);
        let name = name.chars().filter(|it| !it.is_control()).take(MAX_NAME_CHARS).collect();
        Ok(Self {
            name,
            uri: given.client_uri,
            terms: given.tos_uri,
            policy: given.policy_uri,
            is_native,
            redirect_uris,
            grant_types,
        })
    }
}

impl Client {
    pub fn find(hs: &StoreLayer, id: &str) -> Result<Option<Self>> {
        CLIENTS.of(&Global).get(&hs.reader(), id)?.map_or_else(|| UNUSED.find(hs, id), |client| Ok(Some(client)))
    }

    pub(super) fn require(hs: &StoreLayer, id: &str, grant: &str) -> Result<Self> {
        let client = Self::find(hs, id)?;
        let client = client
            .ok_or_else(|| refusal("invalid_client", "The app is not registered here. Start again from the app."))?;
        if !client.grant_types.iter().any(|own| own == grant) {
            return Err(refusal("unauthorized_client", format!("The app did not register for the grant {grant}.")));
        }
        Ok(client)
    }

    /// Keeps it for good. Any turn may do this, since all write the same bytes.
    pub(super) fn keep(&self, txn: &mut Txn, id: &str) {
        CLIENTS.of(&Global).put(txn, id, self);
    }

    pub fn host(&self) -> String {
        Url::parse(&self.uri).ok().and_then(|url| url.host_str().map(str::to_owned)).unwrap_or_default()
    }

    /// A URI must be one that was registered, to the letter, but for the port on loopback.
    pub(super) fn redirects_to(&self, uri: &str) -> bool {
        let loopback = around_port(uri).filter(|_| parsed(uri).is_some());
        self.redirect_uris.iter().any(|own| own == uri || loopback.is_some() && around_port(own) == loopback)
    }
}

/// Gives the ID, and all that was registered.
pub async fn register(hs: &SignInLayer, metadata: Metadata, from: IpAddr) -> Result<Value> {
    let client = Client::try_from(metadata)?;
    let responses = Vec::from_iter(client.grant_types.iter().any(|kind| kind == CODE_GRANT).then_some("code"));
    let mut answer = json!({
        "client_name": client.name, "client_uri": client.uri, "redirect_uris": client.redirect_uris,
        "grant_types": client.grant_types, "response_types": responses, "token_endpoint_auth_method": "none",
        "application_type": if client.is_native { "native" } else { "web" },
    });
    for (key, uri) in [("tos_uri", &client.terms), ("policy_uri", &client.policy)] {
        uri.iter().for_each(|uri| answer[key] = uri.as_str().into());
    }
    let text = answer.to_string();
    if text.len() > MAX_BYTES {
        return Err(refusal("invalid_client_metadata", format!("What is registered may have {MAX_BYTES} bytes.")));
    }
    let id = hex::encode(&hashed(&text)[..20]);
    if CLIENTS.of(&Global).get(&hs.reader(), &id)?.is_none() {
        if UNUSED.find(hs, &id)?.is_none() {
            Bill::default().and(&hs.client_rates.0[0], address_block(from))?.and(&hs.client_rates.0[1], "")?;
        }
        let key = hashed(&id);
        let turn = flow::turn(hs, move |txn, since_ms| {
            UNUSED.put(txn, key, &Running { since_ms, value: client });
            Ok(())
        });
        turn.await?;
    }
    answer["client_id"] = id.into();
    Ok(answer)
}

weft_store::catalog!(CLIENTS, UNUSED);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirect_uris_are_those_that_the_spec_allows() {
        let web = "https://example.com/callback https://app.example.com/callback https://example.com:5173/?query=value";
        let native = "com.example.app:/callback com.example:/ com.example:callback http://localhost/callback http://127.0.0.1/callback http://[::1]/callback";
        let neither = "https://example.com/callback#fragment http://example.com/callback https://notexample.com/ https://a@example.com/ \
            example:/callback com.example.app://callback com.examples:/ https://localhost/callback http://localhost:1234/callback \
            http://localhost.evil.test/ http://localhost@evil.test/ https://example.com/é javascript:alert(1)";
        for (uris, allowed) in [(web, [true, true]), (native, [false, true]), (neither, [false, false])] {
            for uri in uris.split(' ') {
                assert_eq!(
                    [false, true].map(|is_native| may_redirect(uri, "example.com", is_native)),
                    allowed,
                    "{uri}"
                );
            }
        }
        assert!(!may_redirect("javascript:alert(1)", "javascript", true));
    }

    #[test]
    fn only_the_port_on_loopback_may_differ_from_what_was_registered() {
        let uris = ["http://127.0.0.1/back", "https://example.com/back"];
        let metadata =
            json!({"client_uri": "https://example.com", "application_type": "native", "redirect_uris": uris});
        let client = Client::try_from(serde_json::from_value::<Metadata>(metadata).unwrap()).unwrap();
        assert!(uris.into_iter().chain(["http://127.0.0.1:4321/back"]).all(|uri| client.redirects_to(uri)));
        let others = "http://localhost:1/back http://127.0.0.1:1/back/ http://127.0.0.1:1@evil.test/back http://127.0.0.1:99999/back \
            https://example.com:444/back https://example.com/back?x https://example.com/x/../back https://EXAMPLE.com/back";
        assert_eq!(others.split(' ').find(|uri| client.redirects_to(uri)), None);
    }
}
