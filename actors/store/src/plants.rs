//! Bugs that the simulator can switch on, to show that it finds them. Each sits in the real code behind `planted!`.
//!
//! Only `weft-sim` asks for the `simulation` feature. Without it `planted!` is `false`, and the bugs are compiled out.

#[cfg(feature = "simulation")]
pub use self::switch::*;

#[cfg(feature = "simulation")]
#[macro_export]
macro_rules! planted {
    ($name:literal) => {
        $crate::plants::is_on($name)
    };
}

#[cfg(not(feature = "simulation"))]
#[macro_export]
macro_rules! planted {
    ($name:literal) => {
        false
    };
}

pub use planted;

#[cfg(feature = "simulation")]
mod switch {
    use std::cell::Cell;

    /// Each bug's name, and what it does.
    pub const PLANTS: &[(&str, &str)] = &[
        ("case2_unguarded", "Branches that wrote different slots are merged without the guard"),
        ("state_ids_one_branch", "/state_ids at a merge gives the state of its first parent"),
        ("newest_branch_wins", "The current state is that of the newest extremity"),
        ("ack_before_fsync", "A room answers before its write is on disk"),
        ("txn_id_in_memory", "A repeated request is known by the room's memory only, which a crash empties"),
        ("cursor_before_delivery", "A link deletes what it owes before the peer has acknowledged it"),
        ("cursor_passes_other_rooms", "A link moves its cursor by one room's feed, past what the others hold"),
        ("missed_wake_after_heal", "A link that has been failing for a while waits for a sign of life, with no timer"),
        ("outbox_not_resumed", "A restarted server starts no link until there is something new to send"),
        ("duties_not_resumed", "A restarted server does not finish the acts that a crash cut short"),
        ("erasure_not_federated", "Another server is given an erased user's events whole"),
        ("sync_after_leave", "A user who has left can still see the room's latest events"),
        ("visibility_as_of_now", "History is shown by the room's present visibility, not by that at each event"),
        ("content_hash_unchecked", "Content that was changed after signing is taken as it is"),
        ("sync_forgets_merge", "A sync with no gap leaves out the state that a merge changed"),
        ("limited_not_set", "A sync that leaves events out does not say so"),
        ("key_claimed_twice", "A one-time key is read from the disk, and only its deletion waits for the user's turn"),
        ("to_device_repeated", "A to-device message that a peer sends again is delivered again"),
        ("logout_not_announced", "Other servers are not told that a device is gone"),
        ("copy_keeps_deleted_device", "A device that another server says is gone stays in our copy of its user's keys"),
        ("panic_on_emptied_slot", "The room panics when a merge undoes someone's membership"),
        ("soft_failure_skipped", "An event that the current state forbids is shown"),
        ("state_before_unchecked", "An event is not held against the state before it"),
        ("peer_redacts_anyone", "Another server's redaction needs no power, whoever sent its target"),
        ("acl_ignored", "A server that a room's ACL denies is let in"),
        ("restricted_room_open", "A restricted room admits those who are in none of its rooms"),
        ("history_served_to_any_member", "A server is given history that is closed to its users"),
        ("joined_count_drifts", "A member whom a merge puts out is still counted"),
        ("remote_join_no_device_change", "Clients are not told to fetch the devices of a remote user who joins"),
        ("redacted_stays_unread", "A message that was counted as unread stays so when it is redacted"),
        ("wild_lacking_state_forgotten", "What a peer's state names and can't be verified yet is left out for good"),
        ("wild_late_state_not_reworked", "State whose key comes late is missing from the events that followed it"),
        ("wild_stray_merged", "An event that comes late from inside a gap is merged into the current state"),
        ("sign_up_made_twice", "A registration whose last stage is repeated tries to make its account again"),
        ("rename_resets_room_profile", "A new name or avatar also undoes the other, which was chosen for one room"),
        ("remote_upgrade_not_followed", "Aliases and the listing stay with a room that another server has upgraded"),
        ("read_marker_moves_back", "A device that is behind moves the fully-read marker back"),
        ("creation_does_not_bump", "A room's create event is missing from the index of bumps"),
        ("policy_list_read_once", "A policy list's later rules, and the withdrawal of one, are not noticed"),
        ("spammers_invites_stay", "The invites of an account that an admin closes stay open"),
        ("expired_stays_searchable", "A message that is purged stays in the indexes"),
        ("backup_keeps_worse_key", "A backed-up key is replaced by a worse one"),
        ("device_settings_outlive_device", "A device's notification settings stay in account data when it is removed"),
        ("invite_server_beats_user", "An invite filter's lists of servers come before its lists of users"),
        ("old_dehydrated_device_stays", "A dehydrated device that is replaced stays among the user's devices"),
        ("old_reply_resubscribes", "A reply from before an unsubscription subscribes the user again"),
        (
            "sticky_kept_from_joiner",
            "Someone who joins a room is not sent the sticky events from before their last sync",
        ),
        ("thumbnail_outlives_its_file", "Deleting media leaves the records of its thumbnails"),
        ("route_forgotten", "Where a server listens is looked up again for each request"),
        ("rush_takes_any_write", "A wide fork is merged by keeping every write, whatever the others are"),
        ("redacted_reply_counted", "A thread's count keeps a reply that was redacted"),
        ("crowd_lap_cut_short", "What is paced for a crowd is never announced to the last of its listeners"),
        ("v1_deepest_wins_unchecked", "In room version 1, the deepest event of a conflict wins with no auth check"),
        ("revocation_not_awaited", "A revocation is acknowledged before it is on disk"),
        ("reused_token_spares_session", "An old refresh token is refused, and its session goes on"),
        ("mail_dropped_when_down", "A letter is given up if the mail server can't be reached"),
        ("cluster_unfenced_append", "The log takes an append from a leader whose lease has passed to another"),
        ("cluster_stale_follower_read", "A follower answers a read without first catching up with the leader"),
        ("cluster_unknown_commit_failed", "An append that got no answer is taken as not written"),
        ("hub_takes_stale_events", "A hub accepts events that don't follow its head"),
        ("hub_reuses_epoch", "A restarted hub counts from 0 again in its old epoch"),
        ("hub_attestations_unshared", "Participants keep the hub's attestations to themselves"),
    ];

    thread_local! {
        static PLANTED: Cell<Option<&'static str>> = const { Cell::new(None) };
    }

    /// Runs `work` with a bug switched on for this thread, which is where a whole simulation runs.
    pub fn with<T>(plant: Option<&'static str>, work: impl FnOnce() -> T) -> T {
        let outer = PLANTED.replace(plant);
        let value = work();
        PLANTED.set(outer);
        value
    }

    pub fn is_on(name: &str) -> bool {
        PLANTED.get() == Some(name)
    }
}
