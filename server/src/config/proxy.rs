//! The usual proxy variables of the environment, for what the config leaves unsaid.

use weft_store::outbound::Proxy;

use super::ConfigError;

pub(super) fn complete(proxy: &mut Proxy, environment: &[(String, String)]) -> Result<(), ConfigError> {
    // A variable in lower case wins over the same in upper case. It sorts later, so the last match is taken.
    let find = |name: &str| environment.iter().filter(|(variable, _)| variable.eq_ignore_ascii_case(name)).max();
    for (name, choice) in [("https_proxy", &mut proxy.https), ("http_proxy", &mut proxy.http)] {
        if choice.is_none()
            && let Some((variable, value)) = find(name)
        {
            let fault = |message: &str| ConfigError { place: variable.clone(), message: message.to_owned() };
            *choice = Some(value.clone().try_into().map_err(fault)?);
        }
    }
    if proxy.no_proxy.is_none() {
        proxy.no_proxy = find("no_proxy").map(|(_, list)| list.split([',', ' ']).map(str::to_owned).collect());
    }
    Ok(())
}
