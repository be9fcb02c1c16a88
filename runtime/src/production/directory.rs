//! Checking a password at an LDAP directory: a search for the person, and then a bind as them.

use std::{io, sync::Arc};

use ldap3::{LdapConnAsync, LdapConnSettings, Scope, SearchEntry, ldap_escape};
use rustls::ClientConfig;

use crate::{DirectorySettings, Person, Sought};

const BUSY_OR_UNAVAILABLE: [u32; 2] = [51, 52];

fn values<'a>(entry: &'a SearchEntry, attribute: &'a str) -> impl Iterator<Item = &'a String> {
    entry.attrs.iter().filter(|(name, _)| name.eq_ignore_ascii_case(attribute)).flat_map(|(_, values)| values)
}

fn id_of(entry: &SearchEntry, attribute: &str) -> Option<String> {
    let binary = entry.bin_attrs.iter().filter(|(name, _)| name.eq_ignore_ascii_case(attribute));
    let binary = binary.flat_map(|(_, values)| values).map(Vec::as_slice);
    let bytes = values(entry, attribute).map(String::as_bytes).chain(binary).next()?;
    let written = |byte: &u8| match byte.is_ascii_alphanumeric() || *byte == b'-' {
        true => char::from(*byte).to_string(),
        false => format!("\\{byte:02x}"),
    };
    Some(bytes.iter().map(written).collect())
}

pub(super) async fn check_password(
    tls: Arc<ClientConfig>,
    settings: &DirectorySettings,
    sought: &Sought,
    password: &str,
) -> io::Result<Option<Person>> {
    // A bind with no password is an anonymous one, and succeeds.
    if password.is_empty() {
        return Ok(None);
    }
    let options = LdapConnSettings::new().set_config(tls).set_starttls(settings.starttls);
    let (connection, mut ldap) = LdapConnAsync::from_url_with_settings(options, &settings.url).await?;
    tokio::spawn(connection.drive());
    if let Some(dn) = &settings.bind_dn {
        let bound = ldap.simple_bind(dn, &settings.bind_password).await?.success();
        bound.map_err(|error| io::Error::other(format!("it refused bind_dn: {error}")))?;
    }
    let names = &settings.attributes;
    let filter = match sought {
        Sought::Name(name) => format!("(|({}={2})({}={2}))", names.user_name, names.email, ldap_escape(name)),
        Sought::Id(id) => format!("({}={id})", names.id),
    };
    let wanted = [&names.id, &names.user_name, &names.display_name, &names.email];
    let filter = format!("(&{filter}{})", settings.filter);
    let (found, _) = ldap.search(&settings.base_dn, Scope::Subtree, &filter, wanted).await?.success()?;
    let mut found = Vec::from_iter(found.into_iter().map(SearchEntry::construct));
    // A directory also matches other spellings of a name, each of which would give a guesser more tries.
    if let Sought::Name(name) = sought {
        found.retain(|entry| {
            let mut own = values(entry, &names.user_name).chain(values(entry, &names.email));
            own.any(|own| own.to_lowercase() == name.to_lowercase())
        });
    }
    let entry = found.pop().filter(|_| found.is_empty());
    // With no entry there is a bind too, so that the time taken says little.
    let dn = entry.as_ref().map_or_else(|| format!("cn=no such person,{}", settings.base_dn), |entry| entry.dn.clone());
    let bound = ldap.simple_bind(&dn, password).await?;
    if BUSY_OR_UNAVAILABLE.contains(&bound.rc) {
        return Err(io::Error::other(bound));
    }
    let is_right = bound.rc == 0;
    let Some(entry) = entry.filter(|_| is_right) else { return Ok(None) };
    let first = |attribute: &str| values(&entry, attribute).next().cloned();
    let lacks = |attribute: &str| io::Error::other(format!("{dn} has no {attribute}; set ldap.attributes"));
    Ok(Some(Person {
        id: id_of(&entry, &names.id).ok_or_else(|| lacks(&names.id))?,
        user_name: first(&names.user_name).ok_or_else(|| lacks(&names.user_name))?,
        display_name: first(&names.display_name),
        email: first(&names.email),
    }))
}
