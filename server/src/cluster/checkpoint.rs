//! A whole store on its way from the leader to a node that is new or has been away for long.
//!
//! It is the rows of one snapshot in pages, each after its length. An empty page ends it.

use std::{io, sync::Arc};

use anyhow::{Context, ensure};
use bytes::{Buf, Bytes, BytesMut};
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use weft_runtime::{Batch, Direction, Op, Runtime, Snapshot, Store};
use weft_store::cluster::Membership;

use super::{
    link::{Link, Question},
    member::{Member, PATIENTLY},
    replica::END,
};
use crate::http::Body;

const PAGE_BYTES: usize = 1 << 20;

/// The page that begins at `start`, and where the next does.
fn page(snapshot: &dyn Snapshot, start: &[u8]) -> io::Result<(Frame<Bytes>, Option<Vec<u8>>)> {
    let (mut rows, mut bytes, mut next) = (Batch::new(), 0, None);
    let scan = snapshot.scan(start, END, Direction::Forward, &mut |key, value| {
        rows.push(Op::Put(Bytes::copy_from_slice(key), Bytes::copy_from_slice(value)));
        (bytes, next) = (bytes + key.len() + value.len(), Some([key, &[0]].concat()));
        bytes < PAGE_BYTES
    });
    scan.map_err(io::Error::other)?;
    let rows = postcard::to_stdvec(&rows).map_err(io::Error::other)?;
    Ok((Frame::data([&(rows.len() as u64).to_be_bytes(), &rows[..]].concat().into()), next))
}

/// It is read from the store only as fast as the other node takes it.
pub fn body(rt: &Runtime) -> Body {
    let (snapshot, tasks) = (rt.store.snapshot(), rt.tasks.clone());
    let pages = stream::try_unfold(Some(Vec::new()), move |start| {
        let (snapshot, tasks) = (Arc::clone(&snapshot), tasks.clone());
        async move {
            let Some(start) = start else { return Ok(None) };
            tasks.blocking(move || page(&*snapshot, &start)).await.ok_or(io::ErrorKind::Interrupted)?.map(Some)
        }
    });
    StreamBody::new(pages).boxed_unsync()
}

struct Pages {
    body: Incoming,
    buffer: BytesMut,
}

impl Pages {
    async fn take(&mut self, length: usize) -> anyhow::Result<BytesMut> {
        while self.buffer.len() < length {
            let frame = self.body.frame().await.context("the checkpoint was cut short")??;
            self.buffer.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
        Ok(self.buffer.split_to(length))
    }

    async fn next(&mut self) -> anyhow::Result<Batch> {
        let length = self.take(8).await?.get_u64().try_into()?;
        Ok(postcard::from_bytes(&self.take(length).await?)?)
    }
}

/// Replaces all that the store holds. Until the last page is in, the store is marked as not whole.
pub async fn fill(member: &Member, link: &Link, cluster: &str) -> anyhow::Result<()> {
    let (replica, clock) = (&member.replica, &member.rt.clock);
    let body = clock.timeout(PATIENTLY, link.ask(&Question::Checkpoint)).await??;
    tracing::info!("copying the store from {}", link.address);
    let (filling, end) = (Some(Membership { cluster: cluster.to_owned(), at: None }), Bytes::from_static(END));
    replica.change(replica.member(), vec![Op::DeleteRange(Bytes::new(), end.clone())], filling.clone()).await?;
    replica.reclaim(Bytes::new(), end).await?;
    let (mut pages, mut whole) = (Pages { body, buffer: BytesMut::new() }, None::<Membership>);
    loop {
        let rows = clock.timeout(PATIENTLY, pages.next()).await.context("the checkpoint has stalled")??;
        if rows.is_empty() {
            break;
        }
        for row in &rows {
            if let Op::Put(key, value) = row
                && key == Membership::KEY
            {
                whole = Some(postcard::from_bytes(value)?);
            }
        }
        replica.change(filling.clone(), rows, filling.clone()).await?;
    }
    ensure!(whole.as_ref().is_some_and(|whole| whole.cluster == cluster), "the checkpoint is of another cluster");
    replica.change(filling, Batch::new(), whole).await?;
    tracing::info!("copied the store, up to entry {}", replica.index());
    Ok(())
}
