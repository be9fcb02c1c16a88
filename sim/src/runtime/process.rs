//! One of several processes on a host. It can be paused, killed or unplugged alone, and it listens on a switch that they share.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, SocketAddr},
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use async_trait::async_trait;
use futures_util::future::{BoxFuture, Either, LocalBoxFuture, select};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::{mpsc, watch},
};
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

/// What joins a process to the switch. While it is out, it holds the tasks that wait to read or write.
#[derive(Clone, Default)]
pub struct Cable(Arc<Mutex<Option<Vec<Waker>>>>);

impl Cable {
    pub fn unplug(&self) {
        self.0.lock().get_or_insert_default();
    }

    pub fn plug_in(&self) {
        self.0.lock().take().into_iter().flatten().for_each(Waker::wake);
    }

    fn poll_plugged(&self, context: &Context<'_>) -> Poll<()> {
        let Some(waiting) = &mut *self.0.lock() else { return Poll::Ready(()) };
        waiting.push(context.waker().clone());
        Poll::Pending
    }

    fn carry(&self, stream: Stream) -> Stream {
        Box::new(Carried(stream, self.clone()))
    }
}

struct Carried(Stream, Cable);

impl AsyncRead for Carried {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, to: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        ready!(self.1.poll_plugged(context));
        Pin::new(&mut self.0).poll_read(context, to)
    }
}

impl AsyncWrite for Carried {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.1.poll_plugged(context));
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

/// `rt` for a process that runs while `power` is on.
pub fn process(rt: Runtime, (switch, cable): (&Switch, &Cable), power: watch::Receiver<Power>) -> Runtime {
    let network = Arc::new(Local { switch: switch.clone(), cable: cable.clone(), outside: rt.network.clone() });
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
    cable: Cable,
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
        Ok(self.cable.carry(Box::new(near)))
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
        Ok(Box::new(Port(address, incoming.into(), self.cable.clone())))
    }
}

struct Port(SocketAddr, tokio::sync::Mutex<mpsc::UnboundedReceiver<Incoming>>, Cable);

#[async_trait]
impl Listener for Port {
    fn address(&self) -> io::Result<SocketAddr> {
        Ok(self.0)
    }

    async fn accept(&self) -> io::Result<Incoming> {
        let Incoming { peer, stream } = self.1.lock().await.recv().await.ok_or(io::ErrorKind::NotConnected)?;
        let cable = self.2.clone();
        let stream = async move { stream.await.map(|(stream, protocol)| (cable.carry(stream), protocol)) };
        Ok(Incoming { peer, stream: Box::pin(stream) })
    }
}
