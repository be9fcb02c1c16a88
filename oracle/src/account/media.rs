//! Uploads, downloads on both servers, quotas, previews, and what the first server's admin does to files.

use serde_json::{Value, json};

use super::{
    Ask, Model, Step, Subject, Who,
    outside::url,
    pattern::{by, same},
    people::{Open, server_name},
    probe::{Content, MediaAct, Page, Thumbnail},
    step::{FORBIDDEN, INVALID, NOT_FOUND},
};

/// A grey PNG of 16 by 8.
pub(super) const IMAGE: &[u8] = b"\x89PNG\x0d\x0a\x1a\x0a\0\0\0\x0dIHDR\0\0\0\x10\0\0\0\x08\x08\0\0\0\0\xd5\x1d\x20K\
    \0\0\0\x0fIDATx\xdach\x40\x03\x0c\x03\x23\0\0\x01\x87\x40\x01l\x3a\x11\xe8\0\0\0\0IEND\xaeB\x60\x82";
/// The largest file, and also all that one user may upload.
const MIB: usize = 1 << 20;
const SMALLEST: usize = 16 << 10;
/// For this long, a server may still count a deleted file against its uploader.
const RECOUNT_MS: u64 = 12_000;
const FAR_FUTURE_MS: u64 = 9_000_000_000_000;

pub(super) struct File {
    owner: Who,
    content: Content,
    /// A reserved ID has no content until this is set.
    filled: bool,
    /// When its own server lost it.
    deleted_ms: Option<u64>,
    /// How often days have passed since the other server's copy was last used, if it has one.
    copy_age: Option<u8>,
    /// These two are the first server's.
    quarantined: bool,
    protected: bool,
}

/// What a download is judged by.
pub fn describe(bytes: &[u8]) -> Value {
    let sum = bytes.iter().fold(0u32, |sum, byte| sum.wrapping_mul(31).wrapping_add(u32::from(*byte)));
    let side = |at: usize| Some(u32::from_be_bytes(bytes.strip_prefix(b"\x89PNG")?.get(at..at + 4)?.try_into().ok()?));
    json!({"length": bytes.len(), "sum": sum, "width": side(12), "height": side(16)})
}

impl Content {
    fn kind(self) -> &'static str {
        match self {
            Self::Image => "image/png",
            Self::Page => "text/html",
            _ => "text/plain",
        }
    }

    fn length(self) -> usize {
        match self {
            Self::Image => IMAGE.len(),
            Self::Large => MIB - 2 * SMALLEST,
            Self::TooLarge => MIB + 1,
            _ => 20,
        }
    }

    fn bytes(self, slot: u8) -> Vec<u8> {
        if self == Self::Image { IMAGE.to_vec() } else { vec![slot; self.length()] }
    }
}

impl File {
    fn is_held_by(&self, server: usize) -> bool {
        if server == self.owner.server() { self.deleted_ms.is_none() } else { self.copy_age.is_some() }
    }

    /// Whether the admin sees it among its owner's uploads.
    fn is_listed(&self) -> bool {
        self.filled && self.is_held_by(0)
    }

    fn path(&self, slot: u8) -> String {
        format!("{}/<file{slot}>", server_name(self.owner.server()))
    }
}

impl Model {
    /// Adds the content to `ask`. `None` if it fits the quota only by a deletion that may not be counted yet.
    fn carrying(&self, ask: Ask, user: Who, slot: u8, content: Content) -> Option<Ask> {
        let fits = |since_ms: u64| {
            let own = self.files.values().filter(|file| file.owner == user && file.filled);
            let kept = own.filter(|file| file.deleted_ms.is_none_or(|at| at > since_ms)).map(|file| file.content);
            user == Who::Ghost || kept.chain([content]).map(|it| it.length().max(SMALLEST)).sum::<usize>() <= MIB
        };
        let ask = ask.query("filename", format!("f{slot}")).needs(content != Content::TooLarge, (413, "M_TOO_LARGE"));
        let ask = ask.needs(content == Content::TooLarge || fits(u64::MAX), FORBIDDEN);
        let is_plain = fits(u64::MAX) == fits(self.clock.now_ms.saturating_sub(RECOUNT_MS));
        is_plain.then(|| Ask { file: Some((content.kind(), content.bytes(slot))), ..ask })
    }

    pub(super) fn upload(&mut self, user: Who, slot: u8, content: Content) {
        let filled = content != Content::Later;
        let file = File {
            owner: user,
            content,
            filled,
            deleted_ms: None,
            copy_age: None,
            quarantined: false,
            protected: false,
        };
        let ask = match filled {
            _ if self.files.contains_key(&slot) => None,
            true => self.carrying(self.by(user, Open::Neither, "POST /_matrix/media/v3/upload"), user, slot, content),
            false => Some(self.by(user, Open::Neither, "POST /_matrix/media/v1/create")),
        };
        let Some(ask) = ask else { return };
        if self.ask("upload", ask.gives(json!({"content_uri": format!("mxc://{}", file.path(slot))}))) {
            self.files.insert(slot, file);
            self.touch(Subject::File(slot));
        }
    }

    pub(super) fn fill(&mut self, user: Who, slot: u8) {
        let Some(file) = self.files.get(&slot).filter(|file| file.owner.server() == user.server()) else { return };
        let ask = self
            .by(user, Open::Neither, format!("PUT /_matrix/media/v3/upload/{}", file.path(slot)))
            .needs(file.deleted_ms.is_none(), NOT_FOUND)
            .needs(file.owner == user, FORBIDDEN)
            .needs(!file.filled, (409, "M_CANNOT_OVERWRITE_MEDIA"));
        let Some(ask) = self.carrying(ask, user, slot, Content::Later) else { return };
        if self.ask("upload", ask) {
            self.files.entry(slot).and_modify(|file| file.filled = true);
        }
        self.touch(Subject::File(slot));
    }

    /// A server that has a copy of another's file serves it, whatever has become of the original.
    pub(super) fn download(&mut self, user: Who, slot: u8, thumbnail: Option<Thumbnail>) {
        let Some(file) = self.files.get(&slot) else { return };
        let (here, home) = (user.server(), file.owner.server());
        let holder = if file.is_held_by(here) { here } else { home };
        let is_there = file.is_held_by(holder) && !(file.quarantined && (here == 0 || holder == 0));
        let form = if thumbnail.is_some() { "thumbnail" } else { "download" };
        let ask = self
            .by(user, Open::Both, format!("GET /_matrix/client/v1/media/{form}/{}", file.path(slot)))
            .query("timeout_ms", 100)
            .needs(is_there, NOT_FOUND)
            .needs(!is_there || file.filled, (504, "M_NOT_YET_UPLOADED"));
        let is_copied = ask.is_allowed() && here != home;
        let ask = if let Some(thumbnail) = thumbnail {
            let sizes = [(8, 8, 8, 4), (4, 1, 2, 1), (32, 32, 16, 8), (4, 4, 4, 4), (32, 32, 8, 8), (0, 4, 0, 0)];
            let (width, height, across, down) = sizes[thumbnail as usize];
            let method =
                if matches!(thumbnail, Thumbnail::Cropped | Thumbnail::CroppedLarger) { "crop" } else { "scale" };
            ask.query("width", width)
                .query("height", height)
                .query("method", method)
                .needs(file.content == Content::Image && width > 0, (400, "M_UNKNOWN"))
                .gives(json!({"content-type": "image/png", "width": across, "height": down}))
        } else {
            let mut served = describe(&file.content.bytes(slot));
            let shown = if file.content == Content::Page { "attachment" } else { "inline" };
            served["content-disposition"] = format!("{shown}; filename=f{slot}").into();
            let charset = if file.content == Content::Image { "" } else { "; charset=UTF-8" };
            served["content-type"] = format!("{}{charset}", file.content.kind()).into();
            served["x-content-type-options"] = "nosniff".into();
            ask.gives(served)
        };
        self.ask("download", ask);
        if is_copied {
            self.files.entry(slot).and_modify(|file| file.copy_age = Some(0));
            self.steps.push(Step::Mark("remote_media"));
        }
    }

    /// Days pass. A reservation lasts for one, and a copy that is not used for three.
    pub(super) fn age_files(&mut self) {
        for file in self.files.values_mut() {
            file.copy_age = file.copy_age.filter(|age| *age == 0).map(|_| 1);
            file.deleted_ms = file.deleted_ms.or((!file.filled).then_some(0));
        }
    }

    pub(super) fn edit_media(&mut self, user: Who, slot: u8, what: MediaAct) {
        let Some(named) = self.files.get(&slot) else { return };
        let (path, owner, is_local) = (named.path(slot), named.owner, named.owner.server() == 0);
        let chosen = self.files.iter().filter(|(other, file)| match what {
            MediaAct::QuarantineUser => file.owner == owner && file.is_listed() && !file.protected && !file.quarantined,
            MediaAct::DeleteLarge | MediaAct::PurgeCache
                if file.protected || file.quarantined || !file.is_held_by(0) =>
            {
                false
            }
            MediaAct::DeleteLarge => file.owner.server() == 0 && file.content == Content::Large,
            MediaAct::PurgeCache => file.owner.server() == 1,
            _ => **other == slot,
        });
        let chosen = Vec::from_iter(chosen.map(|(slot, _)| *slot));
        let deleted = json!({"deleted_media": by("", chosen.iter().map(|slot| format!("<file{slot}>")))});
        let post = |path: String| self.as_admin(user, "POST", path);
        let ask = match what {
            MediaAct::Quarantine => post(format!("v1/media/quarantine/{path}")),
            MediaAct::Release => post(format!("v1/media/unquarantine/{path}")),
            MediaAct::Protect | MediaAct::Unprotect => {
                let verb = if what == MediaAct::Protect { "protect" } else { "unprotect" };
                post(format!("v1/media/{verb}/<file{slot}>")).needs(is_local && named.is_held_by(0), NOT_FOUND)
            }
            MediaAct::Delete => self
                .as_admin(user, "DELETE", format!("v1/media/{path}"))
                .needs(named.is_held_by(0), NOT_FOUND)
                .gives(deleted),
            MediaAct::QuarantineUser => post(format!("v1/user/{}/media/quarantine", owner.id()))
                .needs(is_local, INVALID)
                .gives(json!({"num_quarantined": chosen.len()})),
            MediaAct::DeleteLarge => {
                post(format!("v1/media/delete?before_ts={FAR_FUTURE_MS}&size_gt=1000")).gives(deleted)
            }
            MediaAct::PurgeCache => {
                post(format!("v1/purge_media_cache?before_ts={FAR_FUTURE_MS}")).gives(json!({"deleted": chosen.len()}))
            }
        };
        if !self.ask("admin_media", ask) {
            return self.touch(Subject::File(slot));
        }
        for slot in chosen {
            let now_ms = self.clock.now_ms;
            self.files.entry(slot).and_modify(|file| match what {
                MediaAct::Quarantine | MediaAct::QuarantineUser => file.quarantined |= !file.protected,
                MediaAct::Release => file.quarantined = false,
                MediaAct::Protect | MediaAct::Unprotect => file.protected = what == MediaAct::Protect,
                _ if file.owner.server() == 0 => (file.deleted_ms, file.protected) = (Some(now_ms), false),
                _ => file.copy_age = None,
            });
            self.touch(Subject::File(slot));
        }
    }

    pub(super) fn look_at_file(&mut self, slot: u8) {
        let Some(file) = self.files.get(&slot) else { return };
        let (owner, is_large) = (file.owner, file.content == Content::Large);
        if !is_large || file.deleted_ms.is_some() {
            self.download([Who::Root, Who::Carol][owner.server()], slot, None);
        }
        let uploads =
            self.files.iter().filter(|(_, file)| file.owner == owner && file.is_listed()).map(|(slot, file)| {
                json!({
                    "media_id": format!("<file{slot}>"), "media_length": file.content.length(),
                    "quarantined_by": file.quarantined.then(|| Who::Root.id()), "safe_from_quarantine": file.protected,
                })
            });
        let ask = self.as_admin(Who::Root, "GET", format!("v1/users/{}/media", owner.id()));
        if owner.server() == 0 {
            self.ask("admin_media", ask.gives(json!({"media": by("/media_id", uploads)})));
        }
    }

    pub(super) fn preview(&mut self, user: Who, page: Page) {
        let image = self.name("image");
        let mut pictured = json!({
            "og:image": format!("mxc://{}/{image}", server_name(user.server())), "og:image:type": "image/png",
            "og:image:width": 16, "og:image:height": 8, "matrix:image:size": IMAGE.len(),
        });
        let ask = self.by(user, Open::Suspended, "GET /_matrix/client/v1/media/preview_url");
        let ask = match page {
            Page::Graph => {
                (pictured["og:title"], pictured["og:description"]) = ("A & B".into(), "Two words".into());
                ask.query("url", url("/graph#top")).gives(same(&pictured))
            }
            Page::Titled => ask.query("url", url("/titled")).gives(same(&json!({"og:title": "Café"}))),
            Page::Image => ask.query("url", url("/image")).gives(same(&pictured)),
            Page::Missing => ask.query("url", url("/missing")).needs(false, (502, "M_UNKNOWN")),
            Page::NoWeb => ask.query("url", "ftp://rogue.test/").needs(false, INVALID),
        };
        if self.ask("preview", ask) && page != Page::Titled {
            let line = format!("GET /_matrix/client/v1/media/download/{}/{image}", server_name(user.server()));
            self.ask("preview", self.by(user, Open::Both, line).gives(describe(IMAGE)));
        }
    }
}
