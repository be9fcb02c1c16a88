//! The users, and who may make a request at all.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    Model,
    backup::Backup,
    bridge::SERVICE_TOKEN,
    dehydrated::Dehydrated,
    keys::{DeviceKeys, Signing},
    presence::Presence,
    push::Pusher,
    rules::Rules,
    step::{Ask, FORBIDDEN, NO_GUESTS, SUSPENDED, Step, UNKNOWN_TOKEN},
    sync::Client,
    threads::Threads,
};

/// Carol and Derek are on the second server, and all others on the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Who {
    /// The first server's admin.
    Root,
    Alice,
    Brian,
    /// A user whom the bridge acts as.
    Ghost,
    Guest,
    Carol,
    Derek,
    /// The sender of server notices, who makes no requests.
    #[serde(skip)]
    Notices,
}

pub(super) fn server_name(server: usize) -> String {
    format!("hs{server}.test")
}

pub(super) fn device_id(device: u8) -> String {
    format!("D{device}")
}

impl Who {
    pub const ALL: &[Self] =
        &[Self::Root, Self::Alice, Self::Brian, Self::Ghost, Self::Guest, Self::Carol, Self::Derek];

    pub fn server(self) -> usize {
        matches!(self, Self::Carol | Self::Derek).into()
    }

    pub(super) fn name(self) -> &'static str {
        ["root", "alice", "brian", "_ghost_gil", "visitor", "carol", "derek", "_server"][self as usize]
    }

    pub(super) fn id(self) -> String {
        if self == Self::Guest { "<guest>".to_owned() } else { format!("@{}:hs{}.test", self.name(), self.server()) }
    }

    pub(super) fn has_password(self) -> bool {
        !matches!(self, Self::Ghost | Self::Guest | Self::Notices)
    }

    /// The user and one of each server, who between them see all that there is to see of the user.
    pub(super) fn onlookers(self) -> Vec<Self> {
        let others = [Self::Alice, Self::Carol].into_iter().filter(|other| *other != self);
        others.chain([self]).collect()
    }
}

#[derive(Default)]
pub(super) struct Device {
    pub name: Option<String>,
    pub token: String,
    pub refresh: Option<String>,
    pub expired: bool,
    pub keys: DeviceKeys,
}

#[derive(Default)]
pub struct Account {
    pub(super) password: String,
    /// The first makes most requests, and logs in again whenever it can.
    pub(super) devices: BTreeMap<u8, Device>,
    /// Tokens that have ended, and that nobody has tried since.
    pub(super) ended: Vec<String>,
    /// An OpenID token, and whether it still holds.
    pub(super) open_id: Option<(String, bool)>,
    pub(super) locked: bool,
    pub(super) suspended: bool,
    pub(super) shadowed: bool,
    pub(super) closed: bool,
    pub(super) erased: bool,
    pub(super) was_ever_erased: bool,
    pub(super) profile: Map<String, Value>,
    pub(super) data: BTreeMap<(Option<u8>, &'static str), Value>,
    pub(super) rules: Rules,
    pub(super) pushers: BTreeMap<u8, Pusher>,
    /// Every backup that was ever made.
    pub(super) backups: Vec<Backup>,
    pub(super) signing: Signing,
    pub(super) dehydrated: Option<Dehydrated>,
    pub(super) threads: Threads,
    pub(super) presence: Presence,
    pub(super) client: Client,
    pub(super) notices: Option<u8>,
}

/// Which restricted accounts a route is open to.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Open {
    Neither,
    Guests,
    Suspended,
    Both,
    /// Locked ones too.
    All,
}

impl Model {
    pub(super) fn register_everyone(&mut self) {
        self.steps.push(Step::RegisterAdmin { name: Who::Root.name(), token: "<founder>" });
        self.ask("logout", Ask::new(0, "POST /logout").token("<founder>"));
        for &user in Who::ALL {
            (self[user].password, self[user].profile) = ("secret".to_owned(), Map::new());
            self[user].profile.insert("displayname".to_owned(), user.name().into());
            let (token, ask) = (self.name("token"), Ask::new(user.server(), "POST /register"));
            let ask = match user {
                Who::Root => continue,
                Who::Guest => ask.query("kind", "guest"),
                Who::Ghost => ask
                    .token(SERVICE_TOKEN)
                    .with(json!({"type": "m.login.application_service", "username": user.name(), "device_id": "D0"})),
                _ => ask.with(json!({
                    "username": user.name(), "password": "secret", "device_id": "D0", "auth": {"type": "m.login.dummy"},
                })),
            };
            self.ask("registration", ask.gives(json!({"user_id": user.id(), "access_token": token})));
            self[user].devices.insert(0, Device { token, ..Device::default() });
        }
        let naming = self.by(Who::Guest, Open::Guests, "PUT /profile/<guest>/displayname");
        self.ask("profile", naming.with(json!({"displayname": Who::Guest.name()})));
        self[Who::Notices].profile.insert("displayname".to_owned(), Who::Notices.name().into());
    }

    /// A request from one of the user's devices, with the refusals that the account itself gives rise to.
    pub(super) fn on(&self, user: Who, device: u8, open: Open, line: impl Into<String>) -> Ask {
        let (account, ask) = (&self[user], Ask { user: Some(user), ..Ask::new(user.server(), line) });
        let ask = match account.devices.get(&device) {
            known if user == Who::Ghost => {
                let ask = ask.token(SERVICE_TOKEN).query("user_id", user.id()).query("device_id", device_id(device));
                ask.needs(!account.closed, FORBIDDEN).needs(known.is_some(), (400, "M_UNKNOWN_DEVICE"))
            }
            Some(Device { token, expired: true, .. }) => {
                ask.token(token).refused(401, json!({"errcode": UNKNOWN_TOKEN.1, "soft_logout": true}))
            }
            Some(Device { token, .. }) => ask.token(token),
            None => ask.token("unknown").needs(false, UNKNOWN_TOKEN),
        };
        ask.needs(!account.locked || open == Open::All, (401, "M_USER_LOCKED"))
            .needs(!account.suspended || open >= Open::Suspended, SUSPENDED)
            .needs(user != Who::Guest || open == Open::Guests || open >= Open::Both, NO_GUESTS)
    }

    pub(super) fn by(&self, user: Who, open: Open, line: impl Into<String>) -> Ask {
        self.on(user, 0, open, line)
    }

    /// A request to the admin API, whose `path` follows `/_synapse/admin/`.
    pub(super) fn as_admin(&self, user: Who, method: &str, path: impl std::fmt::Display) -> Ask {
        self.by(user, Open::Suspended, format!("{method} /_synapse/admin/{path}")).needs(user == Who::Root, FORBIDDEN)
    }
}
