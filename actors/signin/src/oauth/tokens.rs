//! The token endpoint.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ruma::{OwnedUserId, UserId, signatures::KeyPair};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weft_accounts::{
    AccountLayer,
    user::{Login, delegation},
};
use weft_store::{Result, StoreLayer};

use super::{
    Scope,
    client::{CODE_GRANT, DEVICE_GRANT, REFRESH_GRANT},
    code, device,
    metadata::issuer,
    refusal,
};

const ID_TOKEN_SECONDS: u64 = 3600;

#[derive(Deserialize)]
pub struct Request {
    grant_type: String,
    client_id: String,
    code: Option<String>,
    redirect_uri: Option<String>,
    code_verifier: Option<String>,
    refresh_token: Option<String>,
    device_code: Option<String>,
}

#[derive(Serialize)]
pub struct Tokens {
    access_token: String,
    token_type: &'static str,
    expires_in: Option<u64>,
    refresh_token: Option<String>,
    scope: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    id_token: Option<String>,
}

/// The key of ID tokens. It is the server's own: all else that it signs is JSON, which a token's text never is.
pub fn keys(hs: &AccountLayer) -> Value {
    let x = URL_SAFE_NO_PAD.encode(hs.signer.public_key().as_bytes());
    json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "use": "sig", "alg": "EdDSA", "kid": hs.signer.key_id(), "x": x}]})
}

impl Tokens {
    fn new(login: Login, scope: String) -> Self {
        let Login { access_token, refresh_token, expires_in, .. } = login;
        Self {
            access_token,
            token_type: "Bearer",
            expires_in: expires_in.map(|it| it.as_secs()),
            refresh_token,
            scope,
            id_token: None,
        }
    }

    /// The spec has no ID token. But apps from before it ask for `openid`, turn to this API unasked, and fail without one.
    pub(super) fn first(
        hs: &AccountLayer,
        login: Login,
        (user, client): (&UserId, &str),
        scope: Scope,
        nonce: Option<String>,
    ) -> Self {
        let id_token = scope.has("openid").then(|| {
            let now = hs.now_ms() / 1000;
            let mut claims =
                json!({"iss": issuer(hs).ok(), "sub": user, "aud": client, "iat": now, "exp": now + ID_TOKEN_SECONDS});
            nonce.into_iter().for_each(|nonce| claims["nonce"] = nonce.into());
            let head = json!({"alg": "EdDSA", "typ": "JWT", "kid": hs.signer.key_id()});
            let signed = [head, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
            format!("{signed}.{}", URL_SAFE_NO_PAD.encode(hs.signer.pair().sign(signed.as_bytes()).as_bytes()))
        });
        Self { id_token, ..Self::new(login, scope.text) }
    }
}

impl Request {
    /// The user whose session it refreshes, if it does.
    pub fn refresher(&self, hs: &StoreLayer) -> Result<Option<OwnedUserId>> {
        let token = self.refresh_token.as_ref().filter(|_| self.grant_type == REFRESH_GRANT);
        Ok(token.map(|token| delegation::holder(hs, token)).transpose()?.flatten().map(|(user, _)| user))
    }

    /// Whether it asks after a device code that there is. A device does that every few seconds.
    pub fn is_poll(&self, hs: &StoreLayer) -> Result<bool> {
        self.device_code
            .as_ref()
            .filter(|_| self.grant_type == DEVICE_GRANT)
            .map_or(Ok(false), |code| device::is_known(hs, code))
    }

    pub async fn answer(self, hs: &AccountLayer) -> Result<Tokens> {
        let given = |value: Option<String>, name: &str| {
            value.ok_or_else(|| refusal("invalid_request", format!("{name} is missing.")))
        };
        match &*self.grant_type {
            CODE_GRANT => {
                let (code, uri) = (given(self.code, "code")?, given(self.redirect_uri, "redirect_uri")?);
                code::redeem(hs, self.client_id, &code, &uri, &given(self.code_verifier, "code_verifier")?).await
            }
            DEVICE_GRANT => device::redeem(hs, self.client_id, &given(self.device_code, "device_code")?).await,
            REFRESH_GRANT => {
                let refreshed =
                    delegation::refresh(hs, &given(self.refresh_token, "refresh_token")?, self.client_id).await?;
                let (login, scope) = refreshed
                    .ok_or_else(|| refusal("invalid_grant", "The refresh token is not valid. Sign in again."))?;
                Ok(Tokens::new(login, scope))
            }
            _ => Err(refusal("unsupported_grant_type", "That grant type is not supported.")),
        }
    }
}
