//! Which part of the model plays each probe.

use super::{Model, Probe, probe::Test, rules};

/// The room that must exist for `probe` to do anything.
fn room_of(probe: &Probe) -> Option<u8> {
    match *probe {
        Probe::Block { room, .. }
        | Probe::DeleteRoom { room, .. }
        | Probe::ForceJoin { room, .. }
        | Probe::Promote { room, .. }
        | Probe::RedactUser { room, .. }
        | Probe::Report { room, .. }
        | Probe::Dress { room, .. }
        | Probe::Tag { room, .. }
        | Probe::MarkDirect { room, .. }
        | Probe::Glance { room, .. }
        | Probe::Join { room, .. }
        | Probe::Invite { room, .. }
        | Probe::Leave { room, .. }
        | Probe::Say { room, .. }
        | Probe::Reply { room, .. }
        | Probe::Subscribe { room, .. }
        | Probe::Stick { room, .. }
        | Probe::Redact { room, .. }
        | Probe::Read { room, .. }
        | Probe::Type { room, .. }
        | Probe::Set { room, .. }
        | Probe::Upgrade { room, .. }
        | Probe::Schedule { room, .. }
        | Probe::AddAlias { room, .. }
        | Probe::Advertise { room, .. }
        | Probe::Publish { room, .. }
        | Probe::Link { room, .. }
        | Probe::Hierarchy { room, .. }
        | Probe::Summary { room, .. }
        | Probe::Outage { room, .. }
        | Probe::Bridge { room, .. }
        | Probe::SetRule { test: Test::Room, room, .. } => Some(room),
        Probe::SetData { room, .. } | Probe::DeleteData { room, .. } => room,
        _ => None,
    }
}

impl Model {
    pub(super) fn act(&mut self, probe: &Probe) {
        match *probe {
            _ if room_of(probe).is_some_and(|room| !self.rooms.contains_key(&room)) => {}
            Probe::Wait { seconds } => self.idle(seconds),
            Probe::Restart { server, away, closed } => self.restart(usize::from(server % 2), away, closed),
            Probe::LogIn { user, device, how } => self.log_in(user, device, how),
            Probe::LogOut { user, device, all } => self.log_out(user, device, all),
            Probe::Refresh { user, device, twice } => self.refresh(user, device, twice),
            Probe::ChangePassword { user, device, proof, log_out } => self.set_password(user, device, proof, log_out),
            Probe::RenameDevice { user, device } => self.rename_device(user, device),
            Probe::DeleteDevice { user, device, proof } => self.delete_device(user, device, proof),
            Probe::Deactivate { user, proof, erase } => self.deactivate(user, proof, erase),
            Probe::OpenId { user, owner } => self.open_id(user, owner),
            Probe::Register { name, token } => self.register(name, token),
            Probe::SetToken { user, token, uses } => self.set_token(user, token, uses),
            Probe::Restrict { user, target, what, on, by_spec } => self.restrict(user, target, what, on, by_spec),
            Probe::EditAccount { user, target, what } => self.edit_account(user, target, what),
            Probe::Notice { user, target, room } => self.notice(user, target, room),
            Probe::Block { user, room, on } => self.block(user, room, on),
            Probe::DeleteRoom { user, room, block, purge, to } => self.delete_room(user, room, block, purge, to),
            Probe::ForceJoin { user, target, room } => self.force_join(user, target, room),
            Probe::Promote { user, target, room } => self.promote(user, target, room),
            Probe::RedactUser { user, target, room } => self.redact_user(user, target, room),
            Probe::Report { user, what, room, target } => self.report(user, what, room, target),
            Probe::Dismiss { user } => self.dismiss(user),
            Probe::SetProfile { user, owner, field, value } => self.set_profile(user, owner, field, value),
            Probe::Dress { user, room, avatar } => self.dress(user, room, avatar),
            Probe::FindPeople { user, term } => self.find_people(user, term),
            Probe::SetPresence { user, device, status, by_sync } => self.set_presence(user, device, status, by_sync),
            Probe::SetData { user, owner, room, what } => self.set_data(user, owner, room, what),
            Probe::DeleteData { user, room, what, by_put } => self.delete_data(user, room, what, by_put),
            Probe::FilterInvites { user, list, target } => self.filter_invites(user, list, target),
            Probe::Tag { user, room, favourite, on } => self.tag(user, room, favourite, on),
            Probe::Ignore { user, target, on } => self.ignore(user, target, on),
            Probe::MarkDirect { user, room } => self.mark_direct(user, room),
            Probe::BlockInvites { user, on } => self.block_invites(user, on),
            Probe::Glance { user, room, how } => self.glance(user, room, how),
            Probe::EditBackup { user, back, what } => self.edit_backup(user, back, what),
            Probe::BackUp { user, back, scope, session, rank, more } => {
                self.back_up(user, back, (scope, session), rank, more)
            }
            Probe::DropKeys { user, back, scope, session } => self.drop_keys(user, back, scope, session),
            Probe::PublishKeys { user, device, one_time, fallback } => self.publish(user, device, one_time, fallback),
            Probe::Claim { user, target, device } => self.claim(user, target, device),
            Probe::CrossSign { user, keys, proof } => self.cross_sign(user, keys, proof),
            Probe::Sign { user, target, device, forged } => self.sign(user, target, device, forged),
            Probe::ToDevice { user, target } => self.send_to_device(user, target),
            Probe::Dehydrate { user, keep } => self.dehydrate(user, keep),
            Probe::Create { user, room, version, public, space, alias } => {
                self.create(user, room, version, (public, space), alias)
            }
            Probe::Join { user, room } => self.join(user, room),
            Probe::Invite { user, room, target } => self.invite(user, room, target),
            Probe::Leave { user, room } => self.leave(user, room),
            Probe::Say { user, room, text, about } => self.say(user, room, text, about),
            Probe::Reply { user, room, text, about, fresh } => self.reply(user, room, (text, about), fresh),
            Probe::Subscribe { user, room, how } => self.subscribe(user, room, how),
            Probe::Stick { user, room, seconds } => self.stick(user, room, seconds),
            Probe::Redact { user, room } => self.redact(user, room),
            Probe::Read { user, room, private } => self.read(user, room, private),
            Probe::Type { user, room } => self.type_briefly(user, room),
            Probe::Set { user, room, what } => self.set(user, room, what),
            Probe::Upgrade { user, room, to, version } => self.upgrade(user, room, to, version),
            Probe::Schedule { user, room, delayed, seconds, topic } => {
                self.schedule(user, room, delayed, seconds, topic)
            }
            Probe::ActOnDelayed { delayed, what } => self.act_on_delayed(delayed, what),
            Probe::AddAlias { user, room, alias } => self.add_alias(user, room, alias),
            Probe::DeleteAlias { user, alias } => self.delete_alias(user, alias),
            Probe::Advertise { user, room, alias } => self.advertise(user, room, alias),
            Probe::Publish { user, room, on } => self.list_room(user, room, on),
            Probe::ListRooms { user, server, named, spaces } => {
                self.list_rooms(user, (server % 2).into(), named, spaces)
            }
            Probe::Link { user, room, child, order, suggested } => self.link(user, room, child, order, suggested),
            Probe::Hierarchy { user, room, depth, suggested } => self.hierarchy(user, room, depth, suggested),
            Probe::Summary { user, room } => self.summary(user, room),
            Probe::SetRule { user, test, room, sender, actions, place } => {
                self.set_rule(user, rules::Own::new(test, room, sender), actions, place)
            }
            Probe::EditRule { user, rule, actions } => self.edit_rule(user, rule, actions),
            Probe::SetPusher { user, device, key, gateway, append } => {
                self.set_pusher(user, device, key, gateway, append)
            }
            Probe::Notifications { user, highlights } => self.notifications(user, highlights),
            Probe::Outage { user, room, reader, how } => self.outage(user, room, reader, how),
            Probe::Bridge { what, room } => self.act_as_bridge(what, room),
            Probe::Upload { user, file, content } => self.upload(user, file, content),
            Probe::Fill { user, file } => self.fill(user, file),
            Probe::Download { user, file, thumbnail } => self.download(user, file, thumbnail),
            Probe::EditMedia { user, file, what } => self.edit_media(user, file, what),
            Probe::Preview { user, page } => self.preview(user, page),
        }
    }
}
