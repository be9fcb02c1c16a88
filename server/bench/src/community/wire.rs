//! An HTTP/1.1 client that costs little beside its system calls, since it shares the cores with the server.

use std::{
    io::Write,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    ops::Range,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use httparse::Status;
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};

const PATIENCE: Duration = Duration::from_secs(300);
pub const JSON: &str = "application/json";

/// Where a server is, and who calls it from where.
#[derive(Clone)]
pub struct Caller {
    /// The first is the one that it calls.
    servers: Vec<SocketAddr>,
    source: Option<IpAddr>,
    /// The header lines that every request has.
    headers: String,
}

impl Caller {
    /// The addresses are those of one server's nodes.
    pub async fn new(addresses: &[String]) -> Result<Self> {
        let (first, mut servers) = (addresses.first().context("a server has no address")?, Vec::new());
        for address in addresses {
            servers
                .push(TcpStream::connect(address).await.with_context(|| format!("reaching {address}"))?.peer_addr()?);
        }
        Ok(Self { servers, source: None, headers: format!("Host: {first}\r\n") })
    }

    /// Numbers take the nodes in turn. On loopback, each calls from an address of its own, and so has its own rate limits.
    pub fn numbered(&self, number: usize) -> Self {
        let source = Ipv4Addr::from_bits(Ipv4Addr::new(127, 1, 0, 0).to_bits() + number as u32);
        let server = self.servers[number % self.servers.len()];
        let on_loopback = server.is_ipv4() && server.ip().is_loopback();
        Self { servers: vec![server], source: on_loopback.then_some(source.into()), ..self.clone() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { headers: format!("{}Authorization: Bearer {token}\r\n", self.headers), ..self.clone() }
    }

    /// A connection, which opens at its first request.
    pub fn wire(&self) -> Wire {
        Wire { caller: self.clone(), stream: None, request: Vec::new(), answer: Vec::new() }
    }

    pub async fn connect(&self) -> Result<TcpStream> {
        let socket = if self.servers[0].is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        if let Some(source) = self.source {
            socket.bind(SocketAddr::new(source, 0))?;
        }
        let stream = socket.connect(self.servers[0]).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}

pub struct Wire {
    caller: Caller,
    stream: Option<TcpStream>,
    request: Vec<u8>,
    answer: Vec<u8>,
}

#[derive(Default)]
struct Head {
    size: usize,
    status: u16,
    length: Option<usize>,
    chunked: bool,
    retry_after: Option<Duration>,
}

impl Wire {
    /// Goes on as another caller, on the same connection.
    pub fn act_as(&mut self, caller: &Caller) {
        self.caller.headers.clone_from(&caller.headers);
    }

    /// Gives the body of a 200, and tries again when the server says when. `path` follows `/_matrix/`.
    pub async fn exchange(&mut self, method: &str, path: &str, content_type: &str, body: &[u8]) -> Result<&[u8]> {
        self.request.clear();
        for part in [method, " /_matrix/", path, " HTTP/1.1\r\n", &self.caller.headers] {
            self.request.extend_from_slice(part.as_bytes());
        }
        if !body.is_empty() {
            write!(self.request, "Content-Type: {content_type}\r\nContent-Length: {}\r\n", body.len())?;
        }
        self.request.extend_from_slice(b"\r\n");
        self.request.extend_from_slice(body);
        loop {
            let (head, body) = self.round_trip().await.with_context(|| format!("{method} {path}"))?;
            match (head.status, head.retry_after) {
                (200, _) => return Ok(&self.answer[body]),
                (429 | 503, Some(wait)) => tokio::time::sleep(wait).await,
                (429, None) => tokio::time::sleep(Duration::from_secs(1)).await,
                (status, _) => bail!("{method} {path}: {status} {}", String::from_utf8_lossy(&self.answer[body])),
            }
        }
    }

    /// `path` follows `/_matrix/client/`. This gives up on a server that does not answer.
    pub async fn call(&mut self, method: &str, path: &str, body: &Value) -> Result<&[u8]> {
        let (path, body) = (format!("client/{path}"), if body.is_null() { String::new() } else { body.to_string() });
        let answer = tokio::time::timeout(PATIENCE, self.exchange(method, &path, JSON, body.as_bytes())).await;
        answer.map_err(|_| anyhow!("{method} {path} got no answer"))?
    }

    pub async fn json(&mut self, method: &str, path: &str, body: &Value) -> Result<Value> {
        Ok(serde_json::from_slice(self.call(method, path, body).await?)?)
    }

    async fn round_trip(&mut self) -> Result<(Head, Range<usize>)> {
        loop {
            let (mut stream, reused) = match self.stream.take() {
                Some(stream) => (stream, true),
                None => (self.caller.connect().await?, false),
            };
            self.answer.clear();
            let outcome = match stream.write_all(&self.request).await {
                Ok(()) => read_answer(&mut stream, &mut self.answer).await,
                Err(error) => Err(error.into()),
            };
            // A server may close a connection between two requests.
            if outcome.is_ok() || !reused || !self.answer.is_empty() {
                self.stream = outcome.is_ok().then_some(stream);
                return outcome;
            }
        }
    }
}

async fn read_more(stream: &mut TcpStream, buffer: &mut Vec<u8>) -> Result<()> {
    buffer.reserve(4096);
    ensure!(stream.read_buf(buffer).await? > 0, "the server closed the connection");
    Ok(())
}

fn parse_head(buffer: &[u8]) -> Result<Option<Head>> {
    let mut headers = [httparse::EMPTY_HEADER; 48];
    let mut response = httparse::Response::new(&mut headers);
    let Status::Complete(size) = response.parse(buffer)? else { return Ok(None) };
    let mut head = Head { size, status: response.code.unwrap_or_default(), ..Head::default() };
    for header in &*response.headers {
        let number = || str::from_utf8(header.value).ok()?.parse::<usize>().ok();
        if header.name.eq_ignore_ascii_case("content-length") {
            head.length = number();
        } else if header.name.eq_ignore_ascii_case("transfer-encoding") {
            head.chunked = header.value.eq_ignore_ascii_case(b"chunked");
        } else if header.name.eq_ignore_ascii_case("retry-after") {
            head.retry_after = number().map(|seconds| Duration::from_secs(seconds as u64));
        }
    }
    Ok(Some(head))
}

/// Gives where the body is in `buffer`. Chunks are moved together in place.
async fn read_answer(stream: &mut TcpStream, buffer: &mut Vec<u8>) -> Result<(Head, Range<usize>)> {
    let head = loop {
        read_more(stream, buffer).await?;
        if let Some(head) = parse_head(buffer)? {
            break head;
        }
    };
    let mut body = head.size..head.size;
    if !head.chunked {
        body.end += head.length.context("an answer has no length")?;
        while buffer.len() < body.end {
            read_more(stream, buffer).await?;
        }
        return Ok((head, body));
    }
    let mut next = head.size;
    loop {
        let parsed = httparse::parse_chunk_size(&buffer[next..]).map_err(|_| anyhow!("a chunk has no size"))?;
        let Status::Complete((line, size)) = parsed else {
            read_more(stream, buffer).await?;
            continue;
        };
        let chunk = next + line..next + line + usize::try_from(size)?;
        next = chunk.end + "\r\n".len();
        while buffer.len() < next {
            read_more(stream, buffer).await?;
        }
        if chunk.is_empty() {
            return Ok((head, body));
        }
        buffer.copy_within(chunk.clone(), body.end);
        body.end += chunk.len();
    }
}
