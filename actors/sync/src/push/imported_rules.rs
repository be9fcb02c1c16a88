//! Synapse's push rules as a user's `m.push_rules`.

use ruma::{UserId, push::Ruleset};
use serde_json::{Value, json};
use weft_accounts::account_data::{
    self, PUSH_RULES,
    push_rules::{POSTCONTENT, content, defaults},
};
use weft_store::{Error, Result, db::Txn};

/// A user's rules, which start as the defaults.
pub struct Rules(Value);

fn require_readable(kind: &str, rule: &Value) -> Result<()> {
    // ruma would pass over the rules for threads, which have the form of overrides.
    let kind = if kind == POSTCONTENT { "override" } else { kind };
    serde_json::from_value::<Ruleset>(json!({kind: [rule]})).map(drop).map_err(Error::bad_json)
}

impl Rules {
    pub fn new(user: &UserId) -> Result<Self> {
        content(&defaults(user)).map(Self)
    }

    fn of_kind(&mut self, kind: &str) -> Result<&mut Vec<Value>> {
        let rules = self.0["global"].get_mut(kind).and_then(Value::as_array_mut);
        rules.ok_or_else(|| Error::invalid_param(format!("Weft has no rules of the kind {kind}")))
    }

    /// Adds a rule of the user's own, below those that were added before.
    pub fn add(&mut self, kind: &str, id: &str, conditions: Value, actions: Value) -> Result<()> {
        let mut rule = json!({"rule_id": id, "default": false, "enabled": true, "actions": actions});
        match kind {
            "content" => rule["pattern"] = conditions[0]["pattern"].clone(),
            "override" | "underride" => rule["conditions"] = conditions,
            _ => {}
        }
        let rules = self.of_kind(kind)?;
        require_readable(kind, &rule)?;
        let yields = |other: &Value| other["default"] == true && other["rule_id"] != ".m.rule.master";
        rules.insert(rules.iter().position(yields).unwrap_or(rules.len()), rule);
        Ok(())
    }

    /// Sets `enabled` or `actions` of a rule.
    pub fn set(&mut self, kind: &str, id: &str, field: &str, value: Value) -> Result<()> {
        let rule = self.of_kind(kind)?.iter_mut().find(|rule| rule["rule_id"] == id);
        let rule = rule.ok_or_else(|| Error::not_found("Weft has no such default rule"))?;
        let mut changed = rule.clone();
        changed[field] = value;
        require_readable(kind, &changed).map(|()| *rule = changed)
    }

    pub fn store(&self, txn: &mut Txn, user: &UserId) -> Result<()> {
        account_data::put(txn, user, None, PUSH_RULES, &self.0)
    }
}
