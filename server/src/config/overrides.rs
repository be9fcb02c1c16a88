//! Environment variables as config keys: `WEFT__REGISTRATION__OPEN=true` sets `registration.open`.

use toml::de::{DeTable, DeValue};

use super::Fault;

pub(super) struct Override {
    pub variable: String,
    /// The offset at which this override would start if it followed the file. Parse errors carry only an offset, from
    /// which this finds the variable at fault.
    pub start: usize,
    /// One line of TOML, after `start` spaces.
    document: String,
    /// The same line with the value in quotes, where it has none.
    as_text: Option<String>,
}

impl Override {
    pub fn all(environment: impl IntoIterator<Item = (String, String)>, mut start: usize) -> Vec<Self> {
        let mut overrides = Vec::new();
        for (variable, value) in environment {
            let Some(key) = variable.strip_prefix("WEFT__") else { continue };
            let key = key.to_ascii_lowercase().replace("__", ".");
            let line = |value: &str| format!("{}{key} = {value}", " ".repeat(start));
            let quoted = line(&toml::Value::from(value.as_str()).to_string());
            let end = quoted.len();
            let (document, as_text) = match DeValue::parse(&value).map(toml::Spanned::into_inner) {
                Ok(DeValue::String(_) | DeValue::Array(_) | DeValue::Table(_)) => (line(&value), None),
                Ok(_) => (line(&value), Some(quoted)),
                Err(_) => (quoted, None),
            };
            overrides.push(Self { variable, start, document, as_text });
            start = end + 1;
        }
        overrides
    }

    /// From now on a value such as `11` is a string. Says whether that is a change.
    pub fn read_as_text(&mut self) -> bool {
        self.as_text.take().map(|text| self.document = text).is_some()
    }

    pub fn apply<'a>(&'a self, table: &mut DeTable<'a>) -> Result<(), Fault> {
        lay_over(table, DeTable::parse(&self.document)?.into_inner());
        Ok(())
    }
}

fn lay_over<'a>(table: &mut DeTable<'a>, above: DeTable<'a>) {
    for (key, value) in above {
        // A variable that sets a secret replaces the file's `_file` key for it, and the other way round.
        let name: &str = key.get_ref();
        table.remove(name.strip_suffix("_file").map_or_else(|| format!("{name}_file"), str::to_owned).as_str());
        match (table.get_mut(&key).map(toml::Spanned::get_mut), value.get_ref()) {
            (Some(DeValue::Table(section)), DeValue::Table(more)) => lay_over(section, more.clone()),
            _ => drop(table.insert(key, value)),
        }
    }
}
