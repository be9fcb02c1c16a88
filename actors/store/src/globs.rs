//! Sets of names, some of which may have the wildcards `*` and `?`. Case is ignored.

use std::collections::BTreeMap;

use ruma::ServerName;
use wildmatch::WildMatch;

/// No user ID, room ID or server name is longer.
const MAX_BYTES: usize = 255;

/// A name that was added twice must be removed twice. Only those with wildcards cost time in a look-up.
#[derive(Clone, Default)]
pub struct Globs {
    plain: BTreeMap<String, usize>,
    wild: BTreeMap<String, (WildMatch, usize)>,
}

impl Globs {
    pub fn add(&mut self, glob: &str) {
        let glob = glob.to_ascii_lowercase();
        if glob.len() > MAX_BYTES {
            return;
        }
        match glob.contains(['*', '?']) {
            true => self.wild.entry(glob).or_insert_with_key(|glob| (WildMatch::new(glob), 0)).1 += 1,
            false => *self.plain.entry(glob).or_default() += 1,
        }
    }

    pub fn remove(&mut self, glob: &str) {
        let glob = glob.to_ascii_lowercase();
        let is_last = |count: &mut usize| {
            *count -= 1;
            *count == 0
        };
        if self.plain.get_mut(&glob).is_some_and(is_last) {
            self.plain.remove(&glob);
        }
        if self.wild.get_mut(&glob).is_some_and(|(_, count)| is_last(count)) {
            self.wild.remove(&glob);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.plain.is_empty() && self.wild.is_empty()
    }

    pub fn has(&self, name: &str) -> bool {
        !self.is_empty() && {
            let name = name.to_ascii_lowercase();
            self.plain.contains_key(&name) || self.wild.values().any(|(glob, _)| glob.matches(&name))
        }
    }

    /// With its port or without. A dot at the end of a host leads to the same machine, so it is passed over.
    pub fn has_server(&self, server: &ServerName) -> bool {
        self.has(server.host().trim_end_matches('.')) || server.port().is_some() && self.has(server.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_matches_however_it_is_spelt_until_the_last_rule_for_it_is_gone() {
        let mut globs = Globs::default();
        ["Spam.test", "spam.test", "*.wave.test", "one.test:8448"].iter().for_each(|glob| globs.add(glob));
        let has = |globs: &Globs, name: &str| globs.has_server(name.try_into().unwrap());
        for name in ["SPAM.test", "spam.test.", "spam.test:1", "a.b.wave.test:2", "one.test:8448"] {
            assert!(has(&globs, name), "{name}");
        }
        for name in ["nospam.test", "wave.test", "one.test", "one.test:1"] {
            assert!(!has(&globs, name), "{name}");
        }
        let remains = [(); 3].map(|()| {
            globs.remove("spam.test");
            has(&globs, "spam.test")
        });
        assert_eq!(remains, [true, false, false]);
    }
}
