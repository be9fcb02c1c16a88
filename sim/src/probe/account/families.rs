//! The families of account probes, and how each probe is made up.

use weft_oracle::account::{
    Who,
    probe::{Probe as P, *},
};

use super::{AccountProbe, draw::Draw};

pub(super) type Maker = fn(&mut Draw) -> AccountProbe;

/// Probes that are switched on together.
pub(super) struct Family {
    /// What gives the others something to work on.
    pub first: &'static [Maker],
    /// With their weights.
    pub makers: &'static [(u32, Maker)],
}

const CREATE: Maker = |it| P::Create {
    user: it.user(),
    room: it.room(),
    version: it.pick(&[12, 12, 12, 11, 10, 6, 3, 2, 1, 13]),
    public: it.chance(0.7),
    space: it.chance(0.2),
    alias: it.maybe(0.2, Alias::ALL),
};
const SPACE: Maker =
    |it| P::Create { user: it.user(), room: it.room(), version: 12, public: it.chance(0.8), space: true, alias: None };
const JOIN: Maker = |it| P::Join { user: it.user(), room: it.room() };
const SAY: Maker = |it| P::Say { user: it.user(), room: it.room(), text: it.pick(Text::ALL), about: it.user() };
const PUSHER: Maker = |it| P::SetPusher {
    user: it.user(),
    device: it.device(),
    key: it.below(3),
    gateway: if it.chance(0.5) { Some(Gateway::Takes) } else { it.maybe(0.8, Gateway::ALL) },
    append: it.chance(0.6),
};
const LOG_IN: Maker = |it| P::LogIn { user: it.user(), device: it.below(3), how: it.pick(Login::ALL) };
const PUBLISH_KEYS: Maker =
    |it| P::PublishKeys { user: it.user(), device: it.device(), one_time: it.below(3), fallback: it.chance(0.5) };
const CROSS_SIGN: Maker =
    |it| P::CrossSign { user: it.user(), keys: it.pick(SigningKeys::ALL), proof: it.pick(Proof::ALL) };
const UPLOAD: Maker = |it| {
    let usual = [Content::Text, Content::Image, Content::Image, Content::Page, Content::Later];
    let content = if it.chance(0.15) { it.pick(Content::ALL) } else { it.pick(&usual) };
    P::Upload { user: it.user(), file: it.below(6), content }
};

/// Always on.
pub(super) const BASE: Family = Family {
    first: &[CREATE, JOIN, JOIN],
    makers: &[
        (2, CREATE),
        (5, JOIN),
        (3, |it| P::Invite { user: it.user(), room: it.room(), target: it.user() }),
        (2, |it| P::Leave { user: it.user(), room: it.room() }),
        (3, SAY),
        (1, |it| P::Set { user: it.user(), room: it.room(), what: it.pick(Setting::ALL) }),
        (1, |it| P::Upgrade {
            user: it.user(),
            room: it.room(),
            to: it.room(),
            version: it.pick(&[12, 12, 11, 9, 1, 13]),
        }),
        (1, |it| P::Restart { server: it.below(2), away: it.chance(0.4), closed: it.chance(0.5) }),
        (1, |it| P::Wait { seconds: it.pick(&[2, 2, 12, 12, 30]) }),
    ],
};

pub(super) const FAMILIES: &[Family] = &[
    // Sessions.
    Family {
        first: &[LOG_IN],
        makers: &[
            (8, LOG_IN),
            (3, |it| P::LogOut { user: it.user(), device: it.below(3), all: it.chance(0.3) }),
            (4, |it| P::Refresh { user: it.user(), device: it.below(3), twice: it.chance(0.5) }),
            (3, |it| P::ChangePassword {
                user: it.user(),
                device: it.device(),
                proof: it.pick(Proof::ALL),
                log_out: it.chance(0.5),
            }),
            (2, |it| P::RenameDevice { user: it.user(), device: it.below(3) }),
            (3, |it| P::DeleteDevice { user: it.user(), device: it.below(3), proof: it.pick(Proof::ALL) }),
            (1, |it| P::Deactivate { user: it.user(), proof: it.pick(Proof::ALL), erase: it.chance(0.5) }),
            (2, |it| P::OpenId { user: it.user(), owner: it.user() }),
        ],
    },
    // Registration.
    Family {
        first: &[|_| P::Restart { server: 0, away: false, closed: true }],
        makers: &[
            (6, |it| P::Register { name: it.maybe(0.4, Newcomer::ALL).unwrap_or(Newcomer::Fresh), token: it.below(2) }),
            (4, |it| P::SetToken { user: it.admin(), token: it.below(2), uses: it.maybe(0.8, &[1, 2]) }),
        ],
    },
    // Admins and accounts.
    Family {
        first: &[],
        makers: &[
            (10, |it| P::Restrict {
                user: it.admin(),
                target: it.user(),
                what: it.pick(Restriction::ALL),
                on: it.chance(0.6),
                by_spec: it.chance(0.5),
            }),
            (7, |it| P::EditAccount { user: it.admin(), target: it.user(), what: it.pick(AccountEdit::ALL) }),
            (3, |it| P::Notice { user: it.admin(), target: it.user(), room: it.room() }),
            (4, SAY),
        ],
    },
    // Admins and rooms.
    Family {
        first: &[CREATE, SAY],
        makers: &[
            (3, |it| P::Block { user: it.admin(), room: it.room(), on: it.chance(0.6) }),
            (3, |it| P::DeleteRoom {
                user: it.admin(),
                room: it.room(),
                block: it.chance(0.3),
                purge: it.chance(0.6),
                to: it.maybe(0.4, &[2, 3, 4]),
            }),
            (2, |it| P::ForceJoin { user: it.admin(), target: it.user(), room: it.room() }),
            (2, |it| P::Promote { user: it.admin(), target: it.user(), room: it.room() }),
            (2, |it| P::RedactUser { user: it.admin(), target: it.user(), room: it.room() }),
            (5, |it| P::Report { user: it.user(), what: it.pick(Reported::ALL), room: it.room(), target: it.user() }),
            (1, |it| P::Dismiss { user: it.admin() }),
            (3, SAY),
        ],
    },
    // Profiles and presence.
    Family {
        first: &[
            |it| P::Join { user: it.cast[0], room: it.room() },
            |it| P::Dress { user: it.cast[0], room: it.room(), avatar: it.chance(0.5) },
        ],
        makers: &[
            (7, |it| P::SetProfile {
                user: it.user(),
                owner: it.user(),
                field: it.pick(Field::ALL),
                value: it.below(3),
            }),
            (6, |it| P::SetProfile {
                user: it.cast[0],
                owner: it.cast[0],
                field: it.pick(&[Field::Name, Field::Avatar]),
                value: it.below(3),
            }),
            (2, |it| P::Dress { user: it.user(), room: it.room(), avatar: it.chance(0.5) }),
            (5, |it| P::FindPeople { user: it.user(), term: it.below(8) }),
            (8, |it| P::SetPresence {
                user: it.user(),
                device: it.device(),
                status: it.pick(Status::ALL),
                by_sync: it.chance(0.5),
            }),
        ],
    },
    // Account data.
    Family {
        first: &[],
        makers: &[
            (5, |it| P::SetData {
                user: it.user(),
                owner: it.user(),
                room: it.maybe(0.5, &[0, 1]),
                what: it.pick(Datum::ALL),
            }),
            (4, |it| P::DeleteData {
                user: it.user(),
                room: it.maybe(0.5, &[0, 1]),
                what: it.pick(Datum::ALL),
                by_put: it.chance(0.5),
            }),
            (5, |it| P::Tag { user: it.user(), room: it.room(), favourite: it.chance(0.5), on: it.chance(0.6) }),
            (4, |it| P::Ignore { user: it.user(), target: it.user(), on: it.chance(0.4) }),
            (2, |it| P::MarkDirect { user: it.user(), room: it.room() }),
            (2, |it| P::BlockInvites { user: it.user(), on: it.chance(0.4) }),
            (6, |it| P::Glance { user: it.user(), room: it.room(), how: it.pick(Glance::ALL) }),
            (2, |it| P::Upgrade { user: it.user(), room: it.room(), to: it.room(), version: 12 }),
        ],
    },
    // Devices' notification settings.
    Family {
        first: &[],
        makers: &[
            (4, |it| P::LogIn { user: it.cast[0], device: 1, how: Login::Password }),
            (4, |it| P::SetData { user: it.cast[0], owner: it.cast[0], room: None, what: Datum::DeviceSettings }),
            (4, |it| P::LogOut { user: it.cast[0], device: 1, all: it.chance(0.2) }),
        ],
    },
    // Invite filters.
    Family {
        first: &[CREATE],
        makers: &[
            (10, |it| P::FilterInvites { user: it.user(), list: it.maybe(0.9, InviteList::ALL), target: it.user() }),
            (8, |it| P::Invite { user: it.user(), room: it.room(), target: it.user() }),
            (1, |it| P::BlockInvites { user: it.user(), on: it.chance(0.4) }),
            (1, PUSHER),
        ],
    },
    // Dehydrated devices.
    Family {
        first: &[],
        makers: &[
            (7, |it| P::Dehydrate { user: it.user(), keep: it.chance(0.8) }),
            (8, |it| P::ToDevice { user: it.user(), target: it.user() }),
            (4, |it| P::Claim { user: it.user(), target: it.user(), device: 3 + it.below(2) }),
            (1, |it| P::DeleteDevice { user: it.user(), device: 3, proof: Proof::Password }),
            (1, |it| P::LogOut { user: it.user(), device: 0, all: it.chance(0.5) }),
        ],
    },
    // Threads.
    Family {
        first: &[PUSHER, SAY],
        makers: &[
            (12, |it| P::Reply {
                user: it.user(),
                room: it.room(),
                text: it.pick(Text::ALL),
                about: it.user(),
                fresh: it.chance(0.2),
            }),
            (12, |it| P::Subscribe { user: it.user(), room: it.room(), how: it.pick(Subscribing::ALL) }),
            (3, SAY),
            (2, READ),
        ],
    },
    // Sticky events.
    Family {
        first: &[],
        makers: &[
            (10, |it| P::Stick { user: it.user(), room: it.room(), seconds: it.pick(&[20, 3000, 3000, 3000]) }),
            (4, JOIN),
            (2, |it| P::Redact { user: it.user(), room: it.room() }),
            (1, |it| P::Ignore { user: it.user(), target: it.user(), on: it.chance(0.5) }),
        ],
    },
    // Key backup.
    Family {
        first: &[|it| P::EditBackup { user: it.user(), back: 0, what: BackupEdit::Create }],
        makers: &[
            (4, |it| P::EditBackup { user: it.cast[0], back: it.below(2), what: it.pick(BackupEdit::ALL) }),
            (12, |it| P::BackUp {
                user: it.user(),
                back: it.pick(&[0, 0, 1]),
                scope: it.pick(Scope::ALL),
                session: it.below(3),
                rank: it.below(8),
                more: if it.chance(0.05) { 70 } else { it.below(5) },
            }),
            (3, |it| P::DropKeys {
                user: it.user(),
                back: it.below(2),
                scope: it.pick(Scope::ALL),
                session: it.below(4),
            }),
        ],
    },
    // Keys.
    Family {
        first: &[PUBLISH_KEYS, CROSS_SIGN],
        makers: &[
            (6, PUBLISH_KEYS),
            (7, |it| P::Claim { user: it.user(), target: it.user(), device: it.device() }),
            (5, CROSS_SIGN),
            (6, |it| P::Sign { user: it.user(), target: it.user(), device: it.device(), forged: it.chance(0.2) }),
            (2, |it| P::ToDevice { user: it.user(), target: it.user() }),
            (2, LOG_IN),
            (1, |it| P::LogOut { user: it.user(), device: it.below(3), all: false }),
        ],
    },
    // Delayed events.
    Family {
        first: &[],
        makers: &[
            (8, |it| P::Schedule {
                user: it.user(),
                room: it.room(),
                delayed: it.below(3),
                seconds: it.pick(&[0, 3, 14, 14, 18, 18, 3600, 86_401]),
                topic: it.chance(0.4),
            }),
            (5, |it| P::ActOnDelayed { delayed: it.below(3), what: it.pick(DelayedAct::ALL) }),
            (2, |it| P::Set { user: it.user(), room: it.room(), what: Setting::Topic }),
        ],
    },
    // Aliases and the directory, also of a room that the other server upgrades.
    Family {
        first: &[
            |_| P::Create { user: Who::Brian, room: 3, version: 11, public: true, space: false, alias: None },
            |_| P::Join { user: Who::Derek, room: 3 },
            |it| P::AddAlias { user: Who::Derek, room: it.pick(&[0, 3, 3]), alias: Alias::Yard },
        ],
        makers: &[
            (6, |it| P::AddAlias { user: it.user(), room: it.room(), alias: it.pick(Alias::ALL) }),
            (5, |_| P::Upgrade { user: Who::Brian, room: 3, to: 4, version: 12 }),
            (7, |it| P::Join { user: Who::Derek, room: it.pick(&[3, 4]) }),
            (4, |it| P::DeleteAlias { user: it.user(), alias: it.pick(Alias::ALL) }),
            (3, |it| P::Advertise { user: it.user(), room: it.room(), alias: it.pick(Alias::ALL) }),
            (6, |it| P::Publish { user: it.user(), room: it.room(), on: it.chance(0.8) }),
            (4, |it| P::ListRooms {
                user: it.user(),
                server: it.below(2),
                named: it.maybe(0.4, &[0, 1]),
                spaces: it.chance(0.2),
            }),
            (2, CREATE),
        ],
    },
    // Spaces.
    Family {
        first: &[SPACE, CREATE, SPACE],
        makers: &[
            (10, |it| P::Link {
                user: it.user(),
                room: it.room(),
                child: it.room(),
                order: it.maybe(0.9, &[1, 2, 3]),
                suggested: it.chance(0.6),
            }),
            (7, |it| P::Hierarchy {
                user: it.user(),
                room: it.room(),
                depth: it.pick(&[0, 1, 5, 5]),
                suggested: it.chance(0.3),
            }),
            (3, |it| P::Summary { user: it.user(), room: it.room() }),
        ],
    },
    PUSH,
    PUSH,
    // The bridge.
    Family {
        first: &[|it| P::Join { user: Who::Ghost, room: it.room() }],
        makers: &[
            (10, |it| P::Bridge { what: it.pick(BridgeAct::ALL), room: it.room() }),
            (4, SAY),
            (2, READ),
            (2, |it| P::Type { user: it.user(), room: it.room() }),
            (1, OUTAGE),
            (1, |it| P::ToDevice { user: it.user(), target: Who::Ghost }),
        ],
    },
    // Media.
    Family {
        first: &[UPLOAD],
        makers: &[
            (7, UPLOAD),
            (2, |it| P::Fill { user: it.user(), file: it.below(6) }),
            (9, |it| P::Download { user: it.user(), file: it.below(6), thumbnail: it.maybe(0.5, Thumbnail::ALL) }),
            (7, |it| P::EditMedia { user: it.admin(), file: it.below(6), what: it.pick(MediaAct::ALL) }),
            (2, |it| P::Preview { user: it.user(), page: it.pick(Page::ALL) }),
        ],
    },
];

const READ: Maker = |it| P::Read { user: it.user(), room: it.room(), private: it.chance(0.3) };
const OUTAGE: Maker = |it| P::Outage { user: it.user(), room: it.room(), reader: it.user(), how: it.pick(Outage::ALL) };

/// It is listed twice, since it has the most to go wrong.
const PUSH: Family = Family {
    first: &[PUSHER, PUSHER],
    makers: &[
        (3, PUSHER),
        (14, SAY),
        (3, READ),
        (1, |it| P::Redact { user: it.user(), room: it.room() }),
        (7, |it| P::SetRule {
            user: it.user(),
            test: it.pick(Test::ALL),
            room: it.room(),
            sender: it.user(),
            actions: it.maybe(0.7, Actions::ALL),
            place: it.pick(Place::ALL),
        }),
        (3, |it| P::EditRule {
            user: it.user(),
            rule: it.pick(DefaultRule::ALL),
            actions: it.maybe(0.4, Actions::ALL),
        }),
        (3, |it| P::Notifications { user: it.user(), highlights: it.chance(0.3) }),
        (1, OUTAGE),
        (1, |it| P::Ignore { user: it.user(), target: it.user(), on: it.chance(0.3) }),
        (1, |it| P::SetProfile { user: it.cast[0], owner: it.cast[0], field: Field::Name, value: it.below(3) }),
    ],
};
