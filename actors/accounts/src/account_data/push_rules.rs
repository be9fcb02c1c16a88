//! The default push rules.

use std::sync::LazyLock;

use ruma::{
    UserId,
    events::push_rules::PushRulesEventContent,
    push::{
        Action, ConditionalPushRuleInit, EventMatchConditionData, HighlightTweakValue, PatternedPushRuleInit,
        PredefinedOverrideRuleId, PushCondition, RoomMemberCountConditionData, RuleKind, Ruleset,
        SenderNotificationPermissionConditionData, SoundTweakValue,
    },
};
use serde_json::{Value, json};
use weft_store::{Error, Result};

/// The rules that find a mention in the body of an event that has no `m.mentions`.
pub const BODY_MENTIONS: [&str; 3] =
    [".m.rule.contains_display_name", ".m.rule.roomnotif", ".m.rule.contains_user_name"];

/// The kind of the rules for threads (MSC4306). They come after the `content` rules, and ruma's set has no place for them.
pub const POSTCONTENT: &str = "postcontent";
/// The kind of their condition.
pub const THREAD_SUBSCRIPTION: &str = "io.element.msc4306.thread_subscription";
/// Stored rules that have this one lack no default.
const NEWEST: &str = ".io.element.msc4306.rule.subscribed_thread";

/// As for messages, but that a vote notifies nobody (MSC3930).
fn add_poll_rules(rules: &mut Ruleset) {
    let rule = |id: &str, event: &str, condition: Option<PushCondition>, actions| {
        let kind = EventMatchConditionData::new("type".to_owned(), format!("org.matrix.msc3381.poll.{event}"));
        let conditions = condition.into_iter().chain([PushCondition::EventMatch(kind)]).collect();
        let rule_id = format!(".org.matrix.msc3930.rule.poll_{event}{id}");
        ConditionalPushRuleInit { actions, default: true, enabled: true, rule_id, conditions }.into()
    };
    rules.override_.insert(rule("", "response", None, Vec::new()));
    for event in ["start", "end"] {
        let two = PushCondition::RoomMemberCount(RoomMemberCountConditionData::new(ruma::uint!(2).into()));
        let loud = vec![Action::Notify, Action::SetTweak(SoundTweakValue::Default.into())];
        rules.underride.insert(rule("_one_to_one", event, Some(two), loud));
        rules.underride.insert(rule("", event, None, vec![Action::Notify]));
    }
}

fn thread_rules() -> Value {
    let rule = |id: &str, subscribed: bool, actions: Value| {
        let conditions = json!([{"kind": THREAD_SUBSCRIPTION, "subscribed": subscribed}]);
        json!({"rule_id": id, "default": true, "enabled": true, "conditions": conditions, "actions": actions})
    };
    json!([
        rule(".io.element.msc4306.rule.unsubscribed_thread", false, json!([])),
        rule(NEWEST, true, json!(["notify", {"set_tweak": "sound", "value": "default"}])),
    ])
}

/// The spec's rules, those for polls, and the [`BODY_MENTIONS`] that it has dropped but older clients and bridges rely on.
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
    add_poll_rules(&mut rules);
    rules
}

/// The content of `m.push_rules`, with the default rules for threads. A kind that has no rules is an empty list, not a missing one.
pub fn content(rules: &Ruleset) -> Result<Value> {
    let mut content = serde_json::to_value(PushRulesEventContent::new(rules.clone())).map_err(Error::bad_json)?;
    for kind in [RuleKind::Override, RuleKind::Content, RuleKind::Room, RuleKind::Sender, RuleKind::Underride] {
        let rules = &mut content["global"][kind.as_str()];
        if rules.is_null() {
            *rules = Value::Array(Vec::new());
        }
    }
    content["global"][POSTCONTENT] = thread_rules();
    Ok(content)
}

/// `json`, which is stored content, with the defaults that an earlier Weft did not have. Those come last in their kinds.
pub(super) fn with_new_defaults(user: &UserId, json: String) -> Result<String> {
    if json.contains(NEWEST) {
        return Ok(json);
    }
    let (mut stored, mut fresh) =
        (serde_json::from_str::<Value>(&json).map_err(Error::invariant)?, content(&defaults(user))?);
    let Some(kinds) = stored.get_mut("global").and_then(Value::as_object_mut) else { return Ok(json) };
    for (kind, defaults) in fresh["global"].as_object_mut().into_iter().flatten() {
        let rules = kinds.entry(kind).or_insert_with(|| json!([]));
        let Some((rules, defaults)) = rules.as_array_mut().zip(defaults.as_array_mut()) else { continue };
        defaults.retain(|default| rules.iter().all(|rule| rule["rule_id"] != default["rule_id"]));
        rules.append(defaults);
    }
    Ok(stored.to_string())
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
    fn rules_that_were_stored_before_polls_and_threads_gain_those_and_keep_their_changes() {
        let user = crate::testing::alice();
        let mut expected = super::content(&super::defaults(user)).unwrap();
        expected["global"]["override"][0]["enabled"] = true.into();
        let mut old = expected.clone();
        let kinds = old["global"].as_object_mut().unwrap();
        kinds.remove(super::POSTCONTENT);
        for rules in kinds.values_mut() {
            rules.as_array_mut().unwrap().retain(|rule| rule["rule_id"].as_str().unwrap().starts_with(".m."));
        }
        assert_eq!(super::with_new_defaults(user, old.to_string()).unwrap(), expected.to_string());
    }

    #[test]
    fn the_default_content_is_that_of_the_default_rules() {
        for id in ["@alice:a.test", "@localpart:weft.invalid", r#"@"odd\:a.test"#] {
            let user = id.try_into().unwrap();
            let expected = super::content(&super::defaults(user)).unwrap();
            assert_eq!(super::default_content(user).unwrap(), expected.to_string());
        }
    }
}
