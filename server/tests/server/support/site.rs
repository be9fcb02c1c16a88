//! A web server on loopback that answers as a test says, and remembers what it was asked.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
};

use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Asked {
    pub path: String,
    pub json: Value,
    /// What the site answered.
    pub status: u16,
}

/// A status, one header line, and a body.
pub type Answer = (u16, String, Vec<u8>);

pub struct Site {
    pub url: String,
    asked: Arc<Mutex<Vec<Asked>>>,
}

fn read(stream: &TcpStream) -> Option<Asked> {
    let mut reader = BufReader::new(stream);
    let lines: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| lines.iter().find_map(|line| line.strip_prefix(name)).map(str::to_owned);
    let mut body = vec![0; header("content-length: ").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).ok()?;
    let path = lines.first()?.split(' ').nth(1)?.to_owned();
    Some(Asked { path, json: serde_json::from_slice(&body).unwrap_or_default(), status: 0 })
}

impl Site {
    pub fn start(answer: impl Fn(&Asked) -> Answer + Send + 'static) -> Self {
        Self::at("127.0.0.1", answer)
    }

    pub fn at(address: &str, answer: impl Fn(&Asked) -> Answer + Send + 'static) -> Self {
        let listener = TcpListener::bind((address, 0)).unwrap();
        let site = Self { url: format!("http://{}", listener.local_addr().unwrap()), asked: Arc::default() };
        let log = site.asked.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().map_while(Result::ok) {
                let Some(asked) = read(&stream) else { continue };
                let (status, header, body) = answer(&asked);
                log.lock().unwrap().push(Asked { status, ..asked });
                let head = format!(
                    "HTTP/1.1 {status} -\r\n{header}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
                    body.len()
                );
                // The daemon may have hung up, or been killed.
                let _ = stream.write_all(&[head.into_bytes(), body].concat());
            }
        });
        site
    }

    pub fn json(status: u16, body: Value) -> Answer {
        (status, "content-type: application/json".to_owned(), body.to_string().into())
    }

    pub fn asked(&self) -> Vec<Asked> {
        self.asked.lock().unwrap().clone()
    }
}
