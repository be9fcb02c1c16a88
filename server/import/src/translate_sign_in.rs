//! Weft's sections for providers and mail, from Synapse's.

use serde_json::Value as Yaml;
use toml::{Table, Value};

use crate::settings::{as_flag, as_text};

fn table<const N: usize>(entries: [(&str, Option<Value>); N]) -> Table {
    entries.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
}

fn text(value: &Yaml) -> Option<Value> {
    as_text(value).map(Into::into)
}

/// The claim of a template that is nothing but `{{ user.CLAIM }}`.
fn claim(template: &Yaml) -> Option<&str> {
    let claim = template.as_str()?.trim().strip_prefix("{{")?.strip_suffix("}}")?.trim().strip_prefix("user.")?;
    claim.chars().all(|it| it.is_ascii_alphanumeric() || it == '_').then_some(claim)
}

/// A provider's ID and section. `None` unless Weft would let in the same people, as the same subjects.
pub(crate) fn provider(theirs: &Yaml, path: impl Fn(&Yaml) -> Option<String>) -> Option<(String, Table)> {
    let (mapping, id) =
        (&theirs["user_mapping_provider"], as_text(&theirs["idp_id"]).unwrap_or_else(|| "oidc".to_owned()));
    let (subject_claim, subject) = (&mapping["config"]["subject_claim"], &mapping["config"]["subject_template"]);
    let is_by_sub =
        (subject_claim.is_null() || subject_claim == "sub") && (subject.is_null() || claim(subject) == Some("sub"));
    if !is_by_sub
        || !mapping["module"].is_null()
        || as_flag(&theirs["discover"]) == Some(false)
        || !theirs["client_secret_jwt_key"].is_null()
    {
        return None;
    }
    let mut require = Table::new();
    for rule in theirs["attribute_requirements"].as_array().into_iter().flatten() {
        if require.insert(as_text(&rule["attribute"])?, Value::try_from(&rule["value"]).ok()?).is_some() {
            return None;
        }
    }
    let section = table([
        ("name", text(&theirs["idp_name"]).or(Some("OIDC".into()))),
        ("issuer", Some(as_text(&theirs["issuer"]).filter(|issuer| issuer.starts_with("https://"))?.into())),
        ("client_id", Some(text(&theirs["client_id"])?)),
        ("client_secret", text(&theirs["client_secret"])),
        ("client_secret_file", path(&theirs["client_secret_path"]).map(Into::into)),
        (
            "scopes",
            Some(
                theirs["scopes"]
                    .as_array()
                    .map_or(vec!["openid".into()], |all| all.iter().filter_map(text).collect())
                    .into(),
            ),
        ),
        ("user_name_claim", claim(&mapping["config"]["localpart_template"]).map(Into::into)),
        ("create_accounts", as_flag(&theirs["enable_registration"]).map(Into::into)),
        ("require", Some(require).filter(|rules| !rules.is_empty()).map(Into::into)),
    ]);
    Some((id, section))
}

/// Synapse uses TLS if it is offered. Weft insists on it, except with a mail server on the same machine.
pub(crate) fn email(theirs: &Yaml) -> Option<Table> {
    let (flag, app) =
        (|key: &str| as_flag(&theirs[key]), as_text(&theirs["app_name"]).unwrap_or_else(|| "Matrix".to_owned()));
    let host = as_text(&theirs["smtp_host"]).unwrap_or_else(|| "localhost".to_owned());
    let is_near =
        ["localhost", "127.0.0.1", "::1"].contains(&&*host) && flag("require_transport_security") != Some(true);
    let (tls, port) = match flag("force_tls") {
        Some(true) => ("implicit", 465),
        _ if is_near || flag("enable_tls") == Some(false) => ("none", 25),
        _ => ("starttls", 25),
    };
    Some(table([
        ("from", Some(as_text(&theirs["notif_from"])?.replace("%(app)s", &app).into())),
        ("host", Some(host.into())),
        ("port", Some(as_text(&theirs["smtp_port"]).and_then(|port| port.parse().ok()).unwrap_or(port).into())),
        ("tls", Some(tls.into())),
        ("user", text(&theirs["smtp_user"])),
        ("password", text(&theirs["smtp_pass"])),
    ]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_provider_is_translated_only_with_its_subjects_and_all_of_its_requirements() {
        let translated = |more: Yaml| {
            let mut theirs = json!({"idp_id": "corp", "issuer": "https://id.test", "client_id": "weft"});
            theirs.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            provider(&theirs, |_| None).map(|(_, section)| section)
        };
        let rule = |value: &str| json!({"attribute": "groups", "value": value});
        let mapping = json!({"config": {"localpart_template": "{{ user.nickname }}"}});
        let section =
            translated(json!({"attribute_requirements": [rule("chat")], "user_mapping_provider": mapping})).unwrap();
        assert_eq!(
            [&section["require"]["groups"], &section["user_name_claim"]].map(Value::as_str),
            [Some("chat"), Some("nickname")]
        );
        assert_eq!(translated(json!({"attribute_requirements": [rule("chat"), rule("staff")]})), None);
        assert_eq!(translated(json!({"attribute_requirements": [{"attribute": "groups", "one_of": ["a"]}]})), None);
        assert_eq!(translated(json!({"user_mapping_provider": {"config": {"subject_claim": "id"}}})), None);
    }

    #[test]
    fn mail_is_in_the_clear_only_where_synapse_had_it_so_or_it_stays_on_the_machine() {
        let tls = |theirs: Yaml| email(&theirs).map(|section| section["tls"].to_string());
        assert_eq!(tls(json!({"notif_from": "a@b.test"})).unwrap(), r#""none""#);
        assert_eq!(tls(json!({"notif_from": "a@b.test", "smtp_host": "mail.test"})).unwrap(), r#""starttls""#);
        assert_eq!(tls(json!({"smtp_host": "mail.test"})), None);
    }
}
