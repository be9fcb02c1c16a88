//! EDUs from other servers, each handed to the part that owns its kind.

use ruma::ServerName;
use serde::Deserialize;
use serde_json::value::RawValue;
use weft_store::Result;

use crate::Hs;

#[derive(Deserialize)]
struct Edu<'a> {
    edu_type: String,
    #[serde(borrow)]
    content: &'a RawValue,
}

/// Fails only if sending the transaction again could help. An EDU that is malformed or refused is dropped.
pub(crate) async fn receive(hs: &Hs, origin: &ServerName, json: &RawValue) -> Result<()> {
    let Ok(Edu { edu_type, content }) = serde_json::from_str(json.get()) else { return Ok(()) };
    match dispatch(hs, origin, &edu_type, content).await {
        Err(error) if error.is_transient() => return Err(error),
        Err(error) => {
            hs.metrics.note(&error);
            tracing::debug!(%origin, edu_type, %error, "dropped an EDU");
        }
        Ok(()) => {}
    }
    Ok(())
}

async fn dispatch(hs: &Hs, origin: &ServerName, kind: &str, content: &RawValue) -> Result<()> {
    match kind {
        "m.presence" => weft_services::ephemeral::presence::receive(hs, origin, content).await,
        "m.typing" => weft_services::ephemeral::typing::receive(hs, origin, content).await,
        "m.device_list_update" => weft_accounts::e2ee::receive_key_update(hs, origin, content, false).await,
        "m.signing_key_update" => weft_accounts::e2ee::receive_key_update(hs, origin, content, true).await,
        "m.direct_to_device" => weft_accounts::e2ee::receive_to_device(hs, origin, content).await,
        weft_services::hub::HUB => weft_services::hub::receive(hs, origin, content).await,
        "m.receipt" => weft_services::ephemeral::receipts::receive(hs, origin, content).await,
        _ => Err(weft_store::Error::bad_json(format!("{kind} is not a known kind of EDU"))),
    }
}
