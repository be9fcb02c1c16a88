//! A mail server that takes everything, but for addresses that start with `refused`.

use std::{
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
};

use crate::support::{eventually, free_port};

#[derive(Clone)]
pub struct Mailbox {
    port: u16,
    /// Each with its recipient.
    pub mails: Arc<Mutex<Vec<(String, String)>>>,
}

impl Mailbox {
    /// It is down until it is opened.
    pub fn closed() -> Self {
        Self { port: free_port(), mails: Arc::default() }
    }

    pub fn open(self) -> Self {
        let (listener, this) = (TcpListener::bind(("127.0.0.1", self.port)).unwrap(), self.clone());
        std::thread::spawn(move || listener.incoming().for_each(|stream| drop(this.serve(stream.unwrap()))));
        self
    }

    pub fn settings(&self) -> String {
        format!(
            "email = {{ from = 'Weft <weft@mail.test>', host = '127.0.0.1', port = {}, tls = 'none', digest_seconds = 1 }}",
            self.port
        )
    }

    fn serve(&self, mut stream: TcpStream) -> std::io::Result<()> {
        let (mut lines, mut to) = (BufReader::new(stream.try_clone()?).lines().map_while(Result::ok), String::new());
        stream.write_all(b"220 hello\r\n")?;
        while let Some(line) = lines.next() {
            if let Some(address) = line.strip_prefix("RCPT TO:<") {
                to = address.replace('>', "");
            } else if line == "DATA" {
                stream.write_all(b"354 go on\r\n")?;
                let text = Vec::from_iter(lines.by_ref().take_while(|line| line != ".")).join("\n");
                self.mails.lock().unwrap().push((to.clone(), text.replace("=\n", "").replace("=3D", "=")));
            }
            stream.write_all(if to.starts_with("refused") { b"550 no\r\n" } else { b"250 ok\r\n" })?;
        }
        Ok(())
    }

    /// Takes the oldest mail to `address`.
    #[track_caller]
    pub fn read(&self, address: &str) -> String {
        let take = || self.mails.lock().unwrap().extract_if(.., |(to, _)| to == address).next();
        eventually(&format!("{address} has mail"), take, Option::is_some).unwrap().1
    }

    #[track_caller]
    pub fn link(&self, address: &str) -> String {
        let mail = self.read(address);
        mail.lines().find(|line| line.starts_with("http")).unwrap_or_else(|| panic!("no link in {mail}")).to_owned()
    }
}
