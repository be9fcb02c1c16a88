//! Signing in with the SDK's own OAuth 2.0 code. The test plays the browser, over standard input and output.

use anyhow::{Context, Result, ensure};
use matrix_sdk::{
    Client,
    authentication::oauth::{ClientRegistrationData, qrcode::QrCodeData},
    reqwest::Url,
    ruma::serde::Raw,
};
use serde_json::json;

fn heard() -> Result<String> {
    Ok(std::io::stdin().lines().next().context("the test has ended")??)
}

/// `way` is `code` or `scan`.
pub async fn sign_in(way: &str, url: &str, store: &str) -> Result<()> {
    let client =
        Client::builder().homeserver_url(url).sqlite_store(store, None).handle_refresh_tokens().build().await?;
    let metadata = json!({
        "client_name": "Phone", "client_uri": "https://app.test/", "application_type": "native", "token_endpoint_auth_method": "none",
        "redirect_uris": ["http://127.0.0.1/back"], "response_types": ["code"],
        "grant_types": ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:device_code"],
    });
    let (oauth, registration) =
        (client.oauth(), ClientRegistrationData::new(Raw::from_json_string(metadata.to_string())?));
    if way == "scan" {
        oauth.login_with_qr_code(Some(&registration)).scan(&QrCodeData::from_base64(&heard()?)?).await?;
        let own = client.encryption().get_own_device().await?.context("there is no device")?;
        println!("{}", json!({"device": own.device_id(), "verified": own.is_cross_signed_by_owner()}));
        return Ok(());
    }
    println!(
        "{}",
        json!(oauth.login(Url::parse(&heard()?)?, None, Some(registration), None).build().await?.url.as_str())
    );
    oauth.finish_login(Url::parse(&heard()?)?.into()).await?;
    let first = client.access_token();
    oauth.refresh_access_token().await?;
    ensure!(client.access_token() != first, "the token is the same after a refresh");
    let user = client.whoami().await?.user_id;
    oauth.logout().await?;
    println!("{}", json!(user));
    Ok(())
}
