//! Environment variables as config keys: `WEFT__REGISTRATION__OPEN=true` sets `registration.open`.

use toml::de::{DeTable, DeValue};

use super::Fault;

pub(super) struct Override {
    pub variable: String,
    /// Where this would start if it followed the file. Errors carry only an offset, and this tells them apart.
    pub start: usize,
    /// One line of TOML, after `start` spaces.
    document: String,
}

impl Override {
    pub fn all(environment: impl IntoIterator<Item = (String, String)>, mut start: usize) -> Vec<Self> {
        let mut overrides = Vec::new();
        for (variable, value) in environment {
            let Some(key) = variable.strip_prefix("WEFT__") else { continue };
            let key = key.to_ascii_lowercase().replace("__", ".");
            let value = if DeValue::parse(&value).is_ok() { value } else { toml::Value::String(value).to_string() };
            let document = format!("{}{key} = {value}", " ".repeat(start));
            let end = document.len();
            overrides.push(Self { variable, start, document });
            start = end + 1;
        }
        overrides
    }

    pub fn apply<'a>(&'a self, table: &mut DeTable<'a>) -> Result<(), Fault> {
        lay_over(table, DeTable::parse(&self.document)?.into_inner());
        Ok(())
    }
}

fn lay_over<'a>(table: &mut DeTable<'a>, above: DeTable<'a>) {
    for (key, value) in above {
        match (table.get_mut(&key).map(toml::Spanned::get_mut), value.get_ref()) {
            (Some(DeValue::Table(section)), DeValue::Table(more)) => lay_over(section, more.clone()),
            _ => drop(table.insert(key, value)),
        }
    }
}
