//! A browser that keeps cookies, follows the server's own redirects, and sends a page's form.

use std::collections::BTreeMap;

use url::{Url, form_urlencoded::Serializer};

use crate::support::{Daemon, Reply, request};

pub fn form(pairs: &[(&str, &str)]) -> String {
    Serializer::new(String::new()).extend_pairs(pairs).finish()
}

pub struct Browser {
    pub root: String,
    pub cookies: BTreeMap<String, String>,
    /// Where it is, and what it shows. It stops at a redirect to another site.
    pub url: String,
    pub text: String,
    pub status: u16,
}

impl Browser {
    pub fn new(daemon: &Daemon) -> Self {
        let root = format!("{}/_matrix/client/weft/", daemon.url);
        Self { root, cookies: BTreeMap::new(), url: String::new(), text: String::new(), status: 0 }
    }

    /// One that is signed in with the password "secret".
    pub fn of(daemon: &Daemon, name: &str) -> Self {
        let mut browser = Self::new(daemon);
        browser.open("sign-in").submit(&[("name", name), ("password", "secret")]).shows(200, "Your account");
        browser
    }

    pub fn send(&mut self, method: &str, page: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        self.url = Url::parse(&self.root).unwrap().join(page).unwrap().into();
        let cookies = Vec::from_iter(self.cookies.iter().map(|(name, value)| format!("{name}={value}"))).join("; ");
        let reply = request(method, &self.url, &[headers, &[("cookie", &cookies)]].concat(), body.as_bytes()).unwrap();
        for line in reply.headers.get_all("set-cookie") {
            let (name, value) = line.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap();
            self.cookies.insert(name.to_owned(), value.to_owned());
        }
        (self.status, self.text) = (reply.status, String::from_utf8_lossy(&reply.bytes).into_owned());
        match reply.headers.get("location").map(|to| to.to_str().unwrap()) {
            Some(to) if to.starts_with(&self.root) => return self.send("GET", to, &[], ""),
            Some(to) => self.url = to.to_owned(),
            None => {}
        }
        reply
    }

    pub fn open(&mut self, page: &str) -> &mut Self {
        self.send("GET", page, &[], "");
        self
    }

    #[track_caller]
    pub fn between(&self, before: &str, after: char) -> String {
        let rest =
            self.text.split(before).nth(1).unwrap_or_else(|| panic!("no {before} at {}: {}", self.url, self.text));
        rest.split(after).next().unwrap().replace("&amp;", "&")
    }

    #[track_caller]
    pub fn submit(&mut self, fields: &[(&str, &str)]) -> &mut Self {
        let body = format!("csrf={}&{}", self.between(r#"name="csrf" value=""#, '"'), form(fields));
        self.send("POST", &self.url.clone(), &[], &body);
        self
    }

    #[track_caller]
    pub fn shows(&mut self, status: u16, words: &str) -> &mut Self {
        let main = self.text.split("</style>").last().unwrap();
        assert!(self.status == status && main.contains(words), "{} at {}: {main}", self.status, self.url);
        self
    }

    /// A value in the query or the fragment of where it is.
    #[track_caller]
    pub fn given(&self, name: &str) -> String {
        let pairs = url::form_urlencoded::parse(self.url.rsplit(['?', '#']).next().unwrap().as_bytes());
        pairs
            .into_owned()
            .find(|(key, _)| key == name)
            .unwrap_or_else(|| panic!("no {name} in {}: {}", self.url, self.text))
            .1
    }
}
