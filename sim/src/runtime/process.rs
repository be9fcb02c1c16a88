//! One of several processes on a host. It can be paused or killed alone, and it listens on a switch that they share.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, SocketAddr},
    pin::pin,
    sync::Arc,
};

use async_trait::async_trait;
use futures_util::future::{BoxFuture, Either, LocalBoxFuture, select};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use weft_runtime::{Incoming, Job, Listener, Network, Protocol, Runtime, Side, SrvRecord, Stream, Tasks, TlsFiles};

const PIPE_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Power {
    On,
    Paused,
    Off,
}

/// The listeners of a host's processes, by port.
#[derive(Clone, Default)]
pub struct Switch(Arc<Mutex<BTreeMap<u16, mpsc::UnboundedSender<Incoming>>>>);

impl Switch {
    pub fn is_open(&self, port: u16) -> bool {
        self.0.lock().get(&port).is_some_and(|listener| !listener.is_closed())
    }

    pub fn connect(&self, port: u16, incoming: Incoming) -> io::Result<()> {
        let sent = self.0.lock().get(&port).and_then(|listener| listener.send(incoming).ok());
        sent.ok_or(io::ErrorKind::ConnectionRefused.into())
    }
}

/// `rt` for a process that runs while `power` is on.
pub fn process(rt: Runtime, switch: &Switch, power: watch::Receiver<Power>) -> Runtime {
    let network = Arc::new(Local { switch: switch.clone(), outside: rt.network.clone() });
    Runtime { network, tasks: Arc::new(Powered { tasks: rt.tasks.clone(), power }), ..rt }
}

async fn powered(mut power: watch::Receiver<Power>, task: impl Future<Output = ()>) {
    let mut task = pin!(task);
    loop {
        let now = *power.borrow_and_update();
        let is_connected = match now {
            Power::Off => false,
            Power::Paused => power.changed().await.is_ok(),
            Power::On => matches!(select(pin!(power.changed()), task.as_mut()).await, Either::Left((Ok(()), _))),
        };
        if !is_connected {
            return;
        }
    }
}

struct Powered {
    tasks: Arc<dyn Tasks>,
    power: watch::Receiver<Power>,
}

impl Tasks for Powered {
    fn spawn_boxed(&self, task: BoxFuture<'static, ()>) {
        self.tasks.spawn(powered(self.power.clone(), task));
    }

    fn place(&self, start: Job) {
        self.spawn_boxed(Box::pin(async move { start() }));
    }

    fn govern(&self, life: LocalBoxFuture<'static, ()>) -> LocalBoxFuture<'static, ()> {
        Box::pin(powered(self.power.clone(), life))
    }

    fn offload(&self, job: Job) {
        self.place(job);
    }

    fn light_effort(&self) -> usize {
        self.tasks.light_effort()
    }
}

struct Local {
    switch: Switch,
    outside: Arc<dyn Network>,
}

#[async_trait]
impl Network for Local {
    async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        self.outside.resolve(host).await
    }

    async fn resolve_srv(&self, name: &str) -> io::Result<Vec<SrvRecord>> {
        self.outside.resolve_srv(name).await
    }

    async fn dial(&self, address: SocketAddr, tls_name: Option<&str>) -> io::Result<Stream> {
        if !address.ip().is_loopback() {
            return self.outside.dial(address, tls_name).await;
        }
        let (near, far) = tokio::io::duplex(PIPE_BYTES);
        let stream = Box::pin(async { Ok((Box::new(far) as Stream, Protocol::Http1)) });
        self.switch.connect(address.port(), Incoming { peer: address, stream })?;
        Ok(Box::new(near))
    }

    async fn seal(&self, stream: Stream, _: Side, _: &str) -> io::Result<Stream> {
        Ok(stream)
    }

    async fn secure(&self, stream: Stream, tls_name: &str) -> io::Result<Stream> {
        self.outside.secure(stream, tls_name).await
    }

    async fn listen(&self, address: SocketAddr, _: Option<&TlsFiles>) -> io::Result<Box<dyn Listener>> {
        let (sender, incoming) = mpsc::unbounded_channel();
        self.switch.0.lock().insert(address.port(), sender);
        Ok(Box::new(Port(address, incoming.into())))
    }
}

struct Port(SocketAddr, tokio::sync::Mutex<mpsc::UnboundedReceiver<Incoming>>);

#[async_trait]
impl Listener for Port {
    fn address(&self) -> io::Result<SocketAddr> {
        Ok(self.0)
    }

    async fn accept(&self) -> io::Result<Incoming> {
        self.1.lock().await.recv().await.ok_or(io::ErrorKind::NotConnected.into())
    }
}
