//! The `to_device` and `e2ee` extensions.

use ruma::api::client::sync::sync_events::v5::response::{E2EE, ToDevice};
use weft_accounts::e2ee;
use weft_room::Viewer;
use weft_store::{
    Result, StoreLayer,
    db::{Position, Snapshot},
    imported::{self, SynapseToken},
    token::SyncToken,
};

use super::{ResponseBuilder, wire::Stream};

const USUAL_MESSAGES: usize = 100;
const MAX_MESSAGES: usize = 1000;

impl Stream {
    /// How far the client has had its inbox, by the inbox's own token, which a client keeps longer than `pos`. A token
    /// that is not ours, such as one from an earlier server of this name, acknowledges nothing. Synapse's is a bare number,
    /// which counts in a store that was imported from it.
    fn delivered(&self, read: &dyn Snapshot) -> Result<Option<Position>> {
        let token = self.since.as_deref().unwrap_or_default();
        if let Ok(stream) = token.parse() {
            return Ok(imported::boundary(read)?.map(|boundary| boundary.min(Position(stream))));
        }
        Ok(token.parse::<SyncToken>().ok().filter(|_| SynapseToken::parse(token).is_none()).map(|token| token.0))
    }

    pub(super) async fn acknowledge(&self, hs: &StoreLayer, viewer: &Viewer) -> Result<()> {
        match self.delivered(&hs.reader())?.filter(|_| self.enabled == Some(true)) {
            Some(delivered) => e2ee::acknowledge(hs, viewer, delivered).await,
            None => Ok(()),
        }
    }
}

impl ResponseBuilder<'_> {
    pub(super) fn inbox(&self) -> Result<Option<ToDevice>> {
        let asked = &self.request.extensions.to_device;
        if asked.enabled != Some(true) {
            return Ok(None);
        }
        let limit = asked.limit.unwrap_or(USUAL_MESSAGES).clamp(1, MAX_MESSAGES);
        let inbox = e2ee::inbox(self.reader, self.viewer, asked.delivered(self.reader)?, limit)?;
        let mut answer = ToDevice::default();
        (answer.next_batch, answer.events) = (SyncToken(inbox.next).to_string(), inbox.events);
        Ok(Some(answer))
    }

    pub(super) fn keys(&self) -> Result<E2EE> {
        let (mut answer, user) = (E2EE::default(), &self.viewer.user);
        if !self.request.extensions.e2ee.is_on() {
            return Ok(answer);
        }
        if let Some(since) = self.known.at {
            // The tracker may be ahead of the snapshot. That is harmless, since it then only names more rooms than need
            // be.
            let rooms = self.hs.changes(user, Some(since))?.rooms;
            answer.device_lists =
                e2ee::device_list_changes(self.reader, user, rooms.as_deref(), since, self.reader.position)?;
        }
        let counts = e2ee::key_counts(self.reader, self.viewer)?;
        answer.device_one_time_keys_count = counts.one_time;
        answer.device_unused_fallback_key_types = Some(counts.unused_fallback);
        Ok(answer)
    }
}
