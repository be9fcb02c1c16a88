//! The parts of a `/sync` response that are for encryption.

use weft_accounts::e2ee::{acknowledge, add_imported_changes, device_list_changes, inbox, key_counts};
use weft_room::Viewer;
use weft_store::{Result, StoreLayer, db::Position, imported::SynapseToken};

use super::wire::Response;
use crate::tracker::Changes;

const MESSAGES_PER_SYNC: usize = 100;

/// When a response can't hold the whole inbox, its token ends with `_d` and the position that the inbox has reached.
pub(crate) struct DeviceSync<'a> {
    viewer: &'a Viewer,
    since: Option<Position>,
    delivered: Option<Position>,
    /// The token, if it is from before an import.
    old: Option<SynapseToken>,
}

impl<'a> DeviceSync<'a> {
    /// Deletes the messages that `token`, which stands for `since`, shows the device to have.
    pub async fn resume(
        hs: &StoreLayer,
        viewer: &'a Viewer,
        token: Option<&str>,
        since: Option<Position>,
    ) -> Result<Self> {
        let behind = token.and_then(|token| token.rsplit_once("_d")).map(|(_, digits)| digits.parse().unwrap_or(0));
        let delivered = since.map(|since| behind.map_or(since, |behind| since.min(Position(behind))));
        let old = token.map(|token| SynapseToken::held(&hs.reader(), token)).transpose()?.flatten();
        let delivered = old.map(|old| old.to_device).or(delivered);
        if let Some(delivered) = delivered {
            acknowledge(hs, viewer, delivered).await?;
        }
        // A client whose token is from after the restored backup can't trust any device list that it has.
        let since = since.or(token.filter(|token| !token.is_empty()).map(|_| Position::default()));
        Ok(Self { viewer, since, delivered, old })
    }

    /// Whether the client has yet to get some of the messages from before its token.
    pub fn is_behind(&self) -> bool {
        self.delivered != self.since
    }

    /// Adds to a response whose `next_batch` is set.
    pub fn fill(&self, response: &mut Response, changes: &Changes) -> Result<()> {
        let Changes { reader, rooms, .. } = changes;
        if changes.own || self.is_behind() {
            let inbox = inbox(reader, self.viewer, self.delivered, MESSAGES_PER_SYNC)?;
            if inbox.next < reader.position {
                response.next_batch += &format!("_d{}", inbox.next.0);
            }
            response.to_device.events = inbox.events;
        }
        if let Some(since) = self.since {
            response.device_lists =
                device_list_changes(reader, &self.viewer.user, rooms.as_deref(), since, reader.position)?;
        }
        if let Some(old) = self.old {
            add_imported_changes(reader, &self.viewer.user, old.device_lists, &mut response.device_lists)?;
        }
        let counts = key_counts(reader, self.viewer)?;
        response.device_one_time_keys_count = counts.one_time;
        response.device_unused_fallback_key_types = Some(counts.unused_fallback);
        Ok(())
    }
}
