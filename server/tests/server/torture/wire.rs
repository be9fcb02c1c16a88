//! A connection that costs so little that one thread can hold thousands.

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpSocket, TcpStream},
};

use crate::support::User;

pub struct Wire(BufReader<TcpStream>);

pub fn executor() -> tokio::runtime::Runtime {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

impl Wire {
    pub async fn open(user: &User) -> Self {
        Self(BufReader::with_capacity(1024, TcpStream::connect(user.url.trim_start_matches("http://")).await.unwrap()))
    }

    /// A connection from the loopback address that ends in `source`.
    pub async fn open_from(user: &User, source: u8) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, source], 0).into()).unwrap();
        let stream = socket.connect(user.url.trim_start_matches("http://").parse().unwrap()).await.unwrap();
        Self(BufReader::with_capacity(1024, stream))
    }

    /// Sends `text`, or as much of it as the daemon takes before it hangs up.
    pub async fn send(&mut self, text: &str) {
        let _ = self.0.write_all(text.as_bytes()).await;
    }

    pub async fn ask(&mut self, user: &User, method: &str, path: &str, body: &str) {
        let (token, length) = (&user.token, body.len());
        let request = format!(
            "{method} /_matrix/client/v3{path} HTTP/1.1\r\nhost: weft\r\nauthorization: Bearer {token}\r\n\
             content-length: {length}\r\n\r\n{body}"
        );
        self.0.write_all(request.as_bytes()).await.unwrap();
    }

    /// The next answer's status, its head and its body.
    pub async fn answer(&mut self) -> (u16, String, String) {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).await.unwrap(), 0, "the daemon hung up");
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let mut body = vec![0; length.parse().unwrap()];
        self.0.read_exact(&mut body).await.unwrap();
        (head[9..12].parse().unwrap(), head, String::from_utf8(body).unwrap())
    }
}
