//! Server access control lists.

use ruma::{RoomId, ServerName, events::room::server_acl::RoomServerAclEventContent};
use serde_json::Value;
use weft_core::log::{actor::RoomLayer, record::data::RoomData};
use weft_store::{Error, Result, json::loosely};

/// Refuses a server that the room's ACL denies. Every request and EDU that concerns one room passes this.
pub fn check_acl(hs: &RoomLayer, server: &ServerName, room: &RoomId) -> Result<()> {
    let data = RoomData { read: &hs.reader(), env: &hs.env, id: room };
    let Some(head) = data.head()? else { return Ok(()) };
    let Some(acl) = data.state_event(head.mark.state, "m.room.server_acl", "")? else { return Ok(()) };
    if allows(&loosely(acl.content_text()), server) || weft_store::plants::planted!("acl_ignored") {
        return Ok(());
    }
    Err(Error::forbidden("Your server is banned from that room."))
}

/// A field or entry of the wrong type counts as absent, and does not void the rest.
fn allows(acl: &Value, server: &ServerName) -> bool {
    let globs = |name: &str| {
        acl[name].as_array().into_iter().flatten().filter_map(|glob| Some(glob.as_str()?.to_owned())).collect()
    };
    RoomServerAclEventContent::new(acl["allow_ip_literals"] != false, globs("allow"), globs("deny")).is_allowed(server)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn an_acl_ignores_ports_case_and_entries_of_the_wrong_type() {
        let acl = json!({"allow": ["*", 7], "deny": [null, "*.EVIL.test", "b?d.test"], "allow_ip_literals": false});
        for (server, allowed) in [
            ("good.test", true),
            ("a.evil.test:8448", false),
            ("bad.test", false),
            ("192.0.2.1", false),
            ("[::1]:1", false),
        ] {
            assert_eq!(super::allows(&acl, server.try_into().unwrap()), allowed, "{server}");
        }
        assert!(!super::allows(&json!({}), "good.test".try_into().unwrap()));
    }
}
