//! The attestations that a room has made or heard, the proofs that come of them, and who is told of either.

use std::sync::atomic::Ordering;

use ruma::{EventId, OwnedEventId, OwnedRoomId, OwnedServerName, RoomId, ServerName};
use serde::{Deserialize, Serialize};
use weft_event::Pdu;
use weft_room::{Room, RoomLayer, Roster};
use weft_store::{
    Error, Result,
    db::{Direction, Global, Job, Notice, Snapshot, Table},
    plants::planted,
};

use super::{
    HUB, HubRoom,
    attestation::{Attestation, Epoch, Proof},
    lead::{Lead, lead, saw_work},
    wire::{MAX_NEWS, News},
};

/// An epoch, and a position in it.
type Place = ([u8; 32], u64);

/// The rooms that have had a charter. Each room's actor writes its own row.
const ROOMS: Table<Global, OwnedRoomId, ()> = Table::new("hub_rooms");
/// The attestations that this server holds, of which no two contradict each other.
const HELD: Table<RoomId, Place, Attestation> = Table::new("hub_held");
/// The last attestation of each run that the other participants have not been sent.
const UNSHARED: Table<RoomId, Place, ()> = Table::new("hub_unshared");
/// The newest attestation of each hub's highest epoch, by charter.
pub(super) const LATEST: Table<RoomId, (OwnedEventId, OwnedServerName), Attestation> = Table::new("hub_latest");
pub(super) const PROOFS: Table<RoomId, OwnedServerName, Proof> = Table::new("hub_proofs");
const PEERS: Table<RoomId, OwnedServerName, Peer> = Table::new("hub_peers");
const TERM: Table<RoomId, (), Term> = Table::new("hub_term");

#[derive(PartialEq, Serialize, Deserialize)]
enum Peer {
    Greeted,
    Participant,
}

/// This server's own latest epoch.
#[derive(Serialize, Deserialize)]
pub(super) struct Term {
    run: String,
    pub last: Attestation,
    /// The position of the last event that did not come by ordinary federation.
    ordered: u64,
}

impl Term {
    /// Names the room's head for submissions. It changes with each ordered event, and no value is ever used again.
    pub fn token(&self) -> String {
        format!("{}/{}", self.last.epoch.nonce, self.ordered)
    }

    pub fn note_ordered(mut self, room: &mut Room<'_>) {
        self.ordered = self.last.position;
        TERM.of(room.id).put(room.txn, (), &self);
    }
}

/// Names the current run of writes. A failed write starts a new run, because it may have reached the disk after all,
/// and the next turn must not sign its position again.
fn run(room: &Room<'_>) -> String {
    format!("{}.{}", room.hub_memory().run, room.txn.failures_before())
}

fn place(attestation: &Attestation) -> Place {
    (attestation.epoch.key(), attestation.position)
}

pub(super) fn rooms(read: &dyn Snapshot) -> Result<Vec<OwnedRoomId>> {
    Ok(ROOMS.of(&Global).all(read)?.into_iter().map(|(room, ())| room).collect())
}

pub(super) fn proofs(room: &Room<'_>) -> Result<Vec<Proof>> {
    Ok(PROOFS.of(room.id).all(room.txn)?.into_iter().map(|(_, proof)| proof).collect())
}

pub(super) fn has_had_charter(read: &dyn Snapshot, room: &RoomId) -> Result<bool> {
    Ok(ROOMS.of(&Global).get(read, room)?.is_some())
}

pub(super) fn holds(read: &dyn Snapshot, attestation: &Attestation) -> Result<bool> {
    Ok(HELD.of(&attestation.room_id).get(read, place(attestation))?.as_ref() == Some(attestation))
}

pub fn charter_changed(room: &mut Room<'_>) {
    ROOMS.of(&Global).put(room.txn, room.id, &());
    room.txn.notify(Notice::Hub(room.id.to_owned(), Job::Share));
}

/// Whether `server` is known to follow the same hub as we do, and so takes an invite as it takes any event.
pub(super) async fn takes_part(hs: &RoomLayer, room: &RoomId, server: &ServerName) -> Result<bool> {
    if PEERS.of(room).get(&hs.reader(), server)? != Some(Peer::Participant) {
        return Ok(false);
    }
    let server = server.to_owned();
    hs.room(room, move |room| Ok(lead(room)?.is_some() && room.has_server(&server)?)).await
}

fn others(room: &Room<'_>) -> Result<Vec<OwnedServerName>> {
    let mut servers = Roster(room.txn).servers(room.id)?;
    servers.retain(|server| server != room.signer().name());
    Ok(servers)
}

/// The leading epoch, if this very process opened it.
fn live_term(room: &Room<'_>, lead: &Lead) -> Result<Option<Term>> {
    let term = TERM.of(room.id).get(room.txn, ())?;
    Ok(term.filter(|term| term.run == run(room) && lead.epoch() == Some(&term.last.epoch)))
}

/// Our epoch, which is opened if the room is ours to lead and we have none.
pub(super) fn term(room: &mut Room<'_>) -> Result<Option<Term>> {
    let Some(lead) = lead(room)?.filter(|lead| lead.is_ours(room)) else { return Ok(None) };
    live_term(room, &lead)?.map_or_else(|| take_over(room, &lead), Ok).map(Some)
}

pub(super) fn take_over(room: &mut Room<'_>, lead: &Lead) -> Result<Term> {
    let newest = room.tips().pop().ok_or_else(|| Error::invariant("a room with a charter has no event"))?;
    open(room, lead, &newest)
}

fn open(room: &mut Room<'_>, lead: &Lead, event: &EventId) -> Result<Term> {
    let (hub, run) = (room.signer().name().to_owned(), run(room));
    let number = lead.highest + 1;
    if lead.epoch().map_or(number > 1 || !lead.is_ours(room), |old| old.hub != hub) {
        tracing::warn!(room = %room.id, epoch = number, "taking over as the room's hub");
        room.metrics().hub_failovers.inc();
    }
    // The serial keeps the nonce unique, since an epoch's number can come again when the room is deleted here and
    // joined anew.
    let serial = room.hub_memory().opened.fetch_add(1, Ordering::Relaxed);
    let epoch = Epoch { charter: lead.charter.clone(), hub, number, nonce: format!("{run}.{serial:010}") };
    let reused = lead.epoch().filter(|old| planted!("hub_reuses_epoch") && old.hub == epoch.hub);
    let epoch = reused.cloned().unwrap_or(epoch);
    let first = Attestation::first(room.id.to_owned(), epoch, event.to_owned());
    attest(room, Term { run, last: first, ordered: 0 })
}

/// Signs the last attestation of `term`. It leaves through the outboxes, so only once it is durable.
fn attest(room: &mut Room<'_>, mut term: Term) -> Result<Term> {
    term.last = term.last.signed(room.signer())?;
    TERM.of(room.id).put(room.txn, (), &term);
    keep(room, &term.last)?;
    tell_participants(room, &News::of(room.id, [term.last.clone()]))?;
    Ok(term)
}

fn tell_participants(room: &mut Room<'_>, news: &News) -> Result<()> {
    for (server, peer) in PEERS.of(room.id).all(room.txn)? {
        if peer == Peer::Participant && room.has_server(&server)? {
            news.owe(room.txn, &server);
        }
    }
    Ok(())
}

/// Follows each append in a room that has had a charter.
pub fn appended(room: &mut Room<'_>, pdu: &Pdu) -> Result<()> {
    // A proof that arrived before this charter was dropped, so the participants are greeted again, which makes them
    // send it again.
    if pdu.kind == HUB && room.has_hub_mode() {
        tell_participants(room, &News::of(room.id, None))?;
    }
    let Some(lead) = lead(room)?.filter(|lead| lead.is_ours(room)) else { return Ok(()) };
    let Some(mut term) = live_term(room, &lead)? else { return open(room, &lead, &pdu.id).map(drop) };
    term.last = term.last.next(pdu.id.clone())?;
    if pdu.sender.server_name() == lead.hub {
        term.ordered = term.last.position;
    }
    attest(room, term).map(drop)
}

/// Stores an attestation that is known to be its hub's, or convicts the hub. Says whether it was stored.
fn keep(room: &mut Room<'_>, new: &Attestation) -> Result<bool> {
    let (held, (epoch, position)) = (HELD.of(room.id), place(new));
    let near = (epoch, position.saturating_sub(1))..=(epoch, position + 1);
    let near = held.range(room.txn, near, Direction::Forward, 3)?;
    for (_, old) in &near {
        if old.contradicts(new)? {
            return convict(room, Proof { attestations: [old.clone(), new.clone()] }).map(|()| false);
        }
    }
    if near.iter().any(|(_, old)| old.position == position) {
        return Ok(false);
    }
    held.put(room.txn, (epoch, position), new);
    if near.iter().all(|(_, old)| old.position < position) {
        near.iter().for_each(|(place, _)| UNSHARED.of(room.id).delete(room.txn, place));
        UNSHARED.of(room.id).put(room.txn, (epoch, position), &());
        room.txn.notify(Notice::Hub(room.id.to_owned(), Job::Share));
    }
    let (latest, key) = (LATEST.of(room.id), (&new.epoch.charter, &new.epoch.hub));
    let rank = |one: &Attestation| (one.epoch.number, one.epoch.nonce.clone(), one.position);
    if latest.get(room.txn, key)?.is_none_or(|old| rank(&old) < rank(new)) {
        latest.put(room.txn, key, new);
    }
    Ok(true)
}

fn convict(room: &mut Room<'_>, proof: Proof) -> Result<()> {
    let hub = proof.attestations[0].epoch.hub.clone();
    if PROOFS.of(room.id).get(room.txn, &hub)?.is_some() {
        return Ok(());
    }
    PROOFS.of(room.id).put(room.txn, &hub, &proof);
    room.metrics().hub_equivocations.inc();
    tracing::error!(
        room = %room.id,
        %hub,
        proof = %serde_json::json!(proof),
        "the hub signed two orders, and is followed no more; `weft verify-proof` checks the proof"
    );
    let news = News { proofs: vec![proof], ..News::of(room.id, None) };
    others(room)?.iter().for_each(|server| news.owe(room.txn, server));
    Ok(())
}

/// Takes in what `origin` sent, whose signatures have been checked, and tells it what it turns out to lack.
pub(super) fn hear(room: &mut Room<'_>, origin: &ServerName, news: News, greeting: bool) -> Result<()> {
    news.proofs.into_iter().try_for_each(|proof| convict(room, proof))?;
    let (mut reply, mut gained) = (News::of(room.id, None), Vec::new());
    for attestation in news.attestations {
        match PROOFS.of(room.id).get(room.txn, &attestation.epoch.hub)? {
            Some(proof) if !reply.proofs.contains(&proof) => reply.proofs.push(proof),
            None if keep(room, &attestation)? => {
                saw_work(room, &attestation);
                gained.push(attestation.epoch);
            }
            _ => {}
        }
    }
    let latest = lead(room)?.and_then(|lead| lead.latest);
    let stranger = PEERS.of(room.id).get(room.txn, origin)? != Some(Peer::Participant);
    if stranger {
        PEERS.of(room.id).put(room.txn, origin, &Peer::Participant);
    }
    if stranger || greeting {
        reply.proofs = proofs(room)?;
    }
    reply.attestations.extend(latest.filter(|latest| stranger || gained.iter().any(|epoch| *epoch != latest.epoch)));
    if stranger || !reply.attestations.is_empty() || !reply.proofs.is_empty() {
        reply.owe(room.txn, origin);
    }
    if news.complaint {
        room.txn.notify(Notice::Hub(room.id.to_owned(), Job::Probe));
    }
    Ok(())
}

/// Sends the participants some of what they have not been sent, and greets new servers. Says whether there is more.
pub(super) fn share(room: &mut Room<'_>) -> Result<bool> {
    if !room.has_hub_mode() || !room.is_resident() {
        return Ok(false);
    }
    let mut news = News::of(room.id, None);
    for (place, ()) in UNSHARED.of(room.id).range(room.txn, .., Direction::Forward, MAX_NEWS)? {
        UNSHARED.of(room.id).delete(room.txn, place);
        news.attestations.push(HELD.of(room.id).require(room.txn, place)?);
    }
    for server in others(room)? {
        match PEERS.of(room.id).get(room.txn, &server)? {
            None => PEERS.of(room.id).put(room.txn, &server, &Peer::Greeted),
            Some(Peer::Participant) if !news.attestations.is_empty() && !planted!("hub_attestations_unshared") => {}
            Some(_) => continue,
        }
        news.owe(room.txn, &server);
    }
    Ok(news.attestations.len() == MAX_NEWS)
}

weft_store::catalog!(ROOMS, HELD, UNSHARED, LATEST, PROOFS, PEERS, TERM);
