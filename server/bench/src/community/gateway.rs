//! The push gateway of every phone.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpSocket},
    task::JoinHandle,
};

/// About what a real one takes to hand a push on.
const DELAY: Duration = Duration::from_millis(50);

pub struct Gateway {
    pub url: String,
    pushes: Arc<AtomicUsize>,
    task: JoinHandle<()>,
}

impl Gateway {
    pub fn start(address: IpAddr) -> Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.bind((address, 0).into())?;
        let (listener, pushes) = (socket.listen(4096)?, Arc::new(AtomicUsize::new(0)));
        let url = format!("http://{}/_matrix/push/v1/notify", listener.local_addr()?);
        Ok(Self { url, task: tokio::spawn(serve(listener, pushes.clone())), pushes })
    }

    pub fn pushes(&self) -> usize {
        self.pushes.load(Ordering::Relaxed)
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn serve(listener: TcpListener, pushes: Arc<AtomicUsize>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, until some of the server's connections end.
            tokio::time::sleep(DELAY).await;
            continue;
        };
        let pushes = pushes.clone();
        let service = service_fn(move |request| take(request, pushes.clone()));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn take(request: Request<Incoming>, pushes: Arc<AtomicUsize>) -> Result<Response<Full<Bytes>>> {
    request.into_body().collect().await?;
    pushes.fetch_add(1, Ordering::Relaxed);
    tokio::time::sleep(DELAY).await;
    Ok(Response::builder().header(header::CONTENT_TYPE, "application/json").body(r#"{"rejected":[]}"#.into())?)
}
