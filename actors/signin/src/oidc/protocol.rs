//! The two legs of OpenID Connect's code flow, through the `openidconnect` crate, on the runtime's network, clock and entropy.

use std::{error::Error, io, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures_util::{FutureExt, future::BoxFuture};
use openidconnect::{
    AdditionalClaims, AsyncHttpClient, AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken,
    EndpointMaybeSet, EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope, TokenResponse,
    core::{
        CoreAuthPrompt, CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreGenderClaim,
        CoreJwsSigningAlgorithm, CoreProviderMetadata,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use weft_store::{
    config::Provider,
    flow::hashed,
    outbound::{Limits, Outbound},
};

use crate::SignInLayer;

const LIMITS: Limits = Limits { time: Duration::from_secs(15), bytes: 1 << 20 };

pub(super) type Claims = Map<String, Value>;
type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;

#[derive(Debug, Serialize, Deserialize)]
struct Others(Claims);

impl AdditionalClaims for Others {}

struct Http<'a>(&'a Outbound);

impl<'c> AsyncHttpClient<'c> for Http<'_> {
    type Error = io::Error;
    type Future = BoxFuture<'c, io::Result<HttpResponse>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        let answer = self.0.fetch(request.map(Into::into), LIMITS);
        answer.map(|answer| answer.map(|answer| answer.map(Into::into)).map_err(io::Error::other)).boxed()
    }
}

/// The crate's errors say little without their sources.
fn cause(error: impl Error) -> String {
    let sources = std::iter::successors(error.source(), |error| (*error).source());
    sources.fold(error.to_string(), |text, source| format!("{text}: {source}"))
}

/// One attempt at one provider. Its state, nonce and PKCE verifier all follow from a secret that only the browser keeps.
pub struct Attempt<'a> {
    pub id: &'a str,
    pub provider: &'a Provider,
    pub secret: &'a str,
}

impl Attempt<'_> {
    fn derived(&self, what: &str) -> String {
        URL_SAFE_NO_PAD.encode(hashed(&format!("{what} {} {}", self.id, self.secret)))
    }

    pub fn state(&self) -> String {
        self.derived("state")
    }

    /// The provider is asked each time. So a new key is seen at once, and one that is down is noticed before a browser goes there.
    async fn discover(&self, hs: &SignInLayer) -> Result<(Client, Vec<CoreJwsSigningAlgorithm>), String> {
        let Provider { issuer, client_id, client_secret, .. } = self.provider;
        let (issuer, http) = (IssuerUrl::new(issuer.clone()).map_err(cause)?, Http(&hs.providers));
        let metadata = CoreProviderMetadata::discover_async(issuer, &http).await.map_err(cause)?;
        let mut algorithms = metadata.id_token_signing_alg_values_supported().clone();
        algorithms.retain(|algorithm| *algorithm != CoreJwsSigningAlgorithm::None);
        let methods = metadata.token_endpoint_auth_methods_supported();
        let takes_basic = methods.is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let back = RedirectUrl::new(hs.config.page(&format!("sso/{}", self.id)).unwrap_or_default()).map_err(cause)?;
        let (id, secret) = (ClientId::new(client_id.clone()), client_secret.clone().map(ClientSecret::new));
        let client = CoreClient::from_provider_metadata(metadata, id, secret).set_redirect_uri(back);
        Ok((client.set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody }), algorithms))
    }

    pub(super) async fn first_leg(&self, hs: &SignInLayer, afresh: bool) -> Result<String, String> {
        let (client, _) = self.discover(hs).await?;
        let (state, nonce) = (CsrfToken::new(self.state()), Nonce::new(self.derived("nonce")));
        let challenge = PkceCodeChallenge::from_code_verifier_sha256(&PkceCodeVerifier::new(self.derived("verifier")));
        let scopes = self.provider.scopes.iter().filter(|scope| *scope != "openid").cloned().map(Scope::new);
        let request = client.authorize_url(CoreAuthenticationFlow::AuthorizationCode, || state, || nonce);
        let request = request.set_pkce_challenge(challenge).add_scopes(scopes);
        Ok(if afresh { request.add_prompt(CoreAuthPrompt::Login).set_max_age(Duration::ZERO) } else { request }
            .url()
            .0
            .into())
    }

    /// The claims of the ID token, and the others that the provider gives for the same subject.
    pub(super) async fn second_leg(&self, hs: &SignInLayer, code: String) -> Result<Claims, String> {
        let ((client, algorithms), http) = (self.discover(hs).await?, Http(&hs.providers));
        let exchange = client.exchange_code(AuthorizationCode::new(code)).map_err(cause)?;
        let exchange = exchange.set_pkce_verifier(PkceCodeVerifier::new(self.derived("verifier")));
        let tokens = exchange.request_async(&http).await.map_err(cause)?;
        let now = chrono::DateTime::from_timestamp_millis(hs.now_ms().cast_signed()).unwrap_or_default();
        let token = tokens.id_token().ok_or("it gave no ID token")?;
        let verifier = client.id_token_verifier().set_allowed_algs(algorithms).set_time_fn(move || now);
        let subject = token.claims(&verifier, &Nonce::new(self.derived("nonce"))).map_err(cause)?.subject().clone();
        // The crate's type keeps only the standard claims.
        let payload = URL_SAFE_NO_PAD.decode(token.to_string().split('.').nth(1).unwrap_or_default()).map_err(cause)?;
        let mut claims: Claims = serde_json::from_slice(&payload).map_err(cause)?;
        if let Ok(request) = client.user_info(tokens.access_token().clone(), Some(subject)) {
            let more = request.request_async::<Others, _, CoreGenderClaim>(&http).await.map_err(cause)?;
            let mut more: Claims = serde_json::to_value(more).and_then(serde_json::from_value).map_err(cause)?;
            // An address is verified only by the answer that names it.
            if more.contains_key("email") && more.get("email") != claims.get("email") {
                claims.remove("email_verified");
            }
            claims.append(&mut more);
        }
        Ok(claims)
    }
}
