//! Marks count the rare situations that runs reach.

use std::{collections::BTreeMap, fmt};

use serde::Serialize;

const NAMES: &str = "\
    partition one_way_partition flap heal delay cut_request lost_reply \
    crash crash_in_join crash_lost_write crash_in_act whole_act erasure session_ended provider_sign_in mail_received slow_disk failed_write clock_jump key_rotation \
    fork_case_1 fork_case_2 fork_case_3 fork_overflow soft_failure state_reset \
    missing_events_fetched gap_state_fetched whole_state_fetched backfill rejoin knock restricted_join upgrade redaction \
    limited_sync sliding_sync to_device key_claim device_change remote_media remote_look_up delayed_event \
    hub_orderly hub_suspension hub_failover hub_stall hub_censor equivocation_proved \
    forged_stale_parents forged_bad_signature forged_altered_content forged_forbidden_event forged_false_state \
    forged_latecomer odd_event death silent_death hush notary_asked partial_sync failed_join unverifiable_event stranded
    failover fenced_append lost_commit_reply node_killed node_stopped leader_paused follower_paused disk_lost \
    node_unplugged unsynced_writes_lost lagging_node log_outage echo \
    left_unaware withdrawn_event rate_limited \
    probe_event request_granted request_refused push_accepted push_soft_failed push_rejected push_dropped push_denied pose \
    handshake_granted handshake_refused question_answered question_refused history_withheld edu_taken edu_dropped \
    look_allowed look_refused event_set_aside \
    account_probe account_refusal push push_key_rejected push_outage bridge_transaction bridge_retry restart_at_rest \
    days_away token_expired presence_lapsed deactivation server_notice shadowed_event guest_evicted room_purged \
    room_emptied delayed_event_dropped";

/// Holds every mark, those never reached too.
#[derive(Clone, Debug, Serialize)]
pub struct Marks(BTreeMap<&'static str, u64>);

impl Default for Marks {
    fn default() -> Self {
        Self(NAMES.split_whitespace().map(|name| (name, 0)).collect())
    }
}

impl Marks {
    pub fn add(&mut self, name: &'static str, count: u64) {
        *self.0.entry(name).or_default() += count;
    }

    pub fn add_all(&mut self, other: &Self) {
        other.0.iter().for_each(|(name, count)| self.add(name, *count));
    }

    pub fn count(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// In the order of their names, each with its count.
    pub fn reached(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.0.iter().map(|(name, count)| (*name, *count)).filter(|(_, count)| *count > 0)
    }

    pub fn unreached(&self) -> Vec<&'static str> {
        self.0.iter().filter(|(_, count)| **count == 0).map(|(name, _)| *name).collect()
    }
}

impl fmt::Display for Marks {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cells: Vec<_> = self.reached().map(|(name, count)| format!("{count:>9} {name:<24}")).collect();
        cells.chunks(3).try_for_each(|row| writeln!(out, "{}", row.concat().trim_end()))
    }
}
