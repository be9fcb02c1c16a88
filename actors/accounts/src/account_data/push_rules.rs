//! The push rules of a user who has never changed them.

use std::sync::LazyLock;

use ruma::{
    UserId,
    events::push_rules::PushRulesEventContent,
    push::{
        Action, ConditionalPushRuleInit, EventMatchConditionData, HighlightTweakValue, PatternedPushRuleInit,
        PredefinedOverrideRuleId, PushCondition, RuleKind, Ruleset, SenderNotificationPermissionConditionData,
        SoundTweakValue,
    },
};
use serde_json::Value;
use weft_store::{Error, Result};

/// The rules that find a mention in the body of an event that has no `m.mentions`.
pub const BODY_MENTIONS: [&str; 3] =
    [".m.rule.contains_display_name", ".m.rule.roomnotif", ".m.rule.contains_user_name"];

/// The spec's rules, and the [`BODY_MENTIONS`] that it has dropped but older clients and bridges rely on.
pub fn defaults(user: &UserId) -> Ruleset {
    let highlight = vec![Action::Notify, Action::SetTweak(HighlightTweakValue::Yes.into())];
    let mut loud = highlight.clone();
    loud.insert(1, Action::SetTweak(SoundTweakValue::Default.into()));
    let [name, room, localpart] = BODY_MENTIONS.map(str::to_owned);
    #[expect(deprecated, reason = "older clients rely on it")]
    let by_name = vec![PushCondition::ContainsDisplayName];
    let everyone = vec![
        PushCondition::EventMatch(EventMatchConditionData::new("content.body".to_owned(), "@room".to_owned())),
        PushCondition::SenderNotificationPermission(SenderNotificationPermissionConditionData::new("room".into())),
    ];
    let mut rules = Ruleset::server_default(user);
    for (after, rule_id, conditions, actions) in [
        (PredefinedOverrideRuleId::IsUserMention, name, by_name, loud.clone()),
        (PredefinedOverrideRuleId::IsRoomMention, room, everyone, highlight),
    ] {
        let index = rules.override_.get_index_of(after.as_str()).map_or(0, |index| index + 1);
        let rule = ConditionalPushRuleInit { actions, default: true, enabled: true, rule_id, conditions };
        rules.override_.shift_insert(index, rule.into());
    }
    let pattern = user.localpart().to_owned();
    let rule = PatternedPushRuleInit { actions: loud, default: true, enabled: true, rule_id: localpart, pattern };
    rules.content.insert(rule.into());
    rules
}

/// The content of `m.push_rules`. A kind that has no rules is an empty list, not a missing one.
pub fn content(rules: &Ruleset) -> Result<Value> {
    let mut content = serde_json::to_value(PushRulesEventContent::new(rules.clone())).map_err(Error::bad_json)?;
    for kind in [RuleKind::Override, RuleKind::Content, RuleKind::Room, RuleKind::Sender, RuleKind::Underride] {
        let rules = &mut content["global"][kind.as_str()];
        if rules.is_null() {
            *rules = Value::Array(Vec::new());
        }
    }
    Ok(content)
}

/// The JSON of [`content`] for the default rules. It is made once and filled in, since only the user's ID and local
/// part differ between users.
pub(crate) fn default_content(user: &UserId) -> Result<String> {
    static FORM: LazyLock<Result<String>> =
        LazyLock::new(|| Ok(content(&defaults(ruma::user_id!("@localpart:weft.invalid")))?.to_string()));
    let form = FORM.as_ref().map_err(Clone::clone)?;
    let form = form.replace(r#""localpart""#, &Value::from(user.localpart()).to_string());
    Ok(form.replace(r#""@localpart:weft.invalid""#, &Value::from(user.as_str()).to_string()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_default_content_is_that_of_the_default_rules() {
        for id in ["@alice:a.test", "@localpart:weft.invalid", r#"@"odd\:a.test"#] {
            let user = id.try_into().unwrap();
            let expected = super::content(&super::defaults(user)).unwrap();
            assert_eq!(super::default_content(user).unwrap(), expected.to_string());
        }
    }
}
