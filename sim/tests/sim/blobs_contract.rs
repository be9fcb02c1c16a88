//! One contract, which every kind of blobs must keep.

use std::{io, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use weft_runtime::{
    BlobName, Blobs, BucketSettings, Chunks,
    production::{Bucket, FileBlobs, Tiers},
};
use weft_sim::runtime::SimBlobs;

fn chunks(bytes: &[u8]) -> Chunks<'_> {
    stream::iter(bytes.chunks(70_000)).map(|chunk| Ok(Bytes::copy_from_slice(chunk))).boxed()
}

async fn whole(content: Chunks<'_>) -> Vec<u8> {
    content.try_collect::<Vec<_>>().await.unwrap().concat()
}

#[expect(clippy::disallowed_methods, reason = "a test gives up on a write")]
async fn keeps_the_contract<B: Blobs>(open: impl Fn() -> B) {
    let [large, empty, broken, dropped] = [1, 2, 3, 4].map(|byte| BlobName([byte; 16]));
    let content: Vec<u8> = (0..400_000_u32).map(|index| (index % 251) as u8).collect();
    let blobs = open();
    assert_eq!(blobs.write(large, chunks(&content)).await.unwrap(), 400_000);
    assert_eq!(blobs.write(empty, chunks(b"")).await.unwrap(), 0);

    let failing = chunks(&content).chain(stream::iter([Err(io::Error::other("torn"))])).boxed();
    assert_eq!(blobs.write(broken, failing).await.unwrap_err().to_string(), "torn");
    let endless = blobs.write(dropped, chunks(&content).chain(stream::pending()).boxed());
    assert!(tokio::time::timeout(Duration::from_millis(50), endless).await.is_err());

    drop(blobs);
    let blobs = open();
    for name in [broken, dropped] {
        assert!(blobs.read(name, 0).await.unwrap().is_none(), "an unfinished write leaves nothing");
    }
    assert_eq!(whole(blobs.read(empty, 0).await.unwrap().unwrap()).await, b"", "an empty blob is a blob");
    for skipped in [1, 70_000, 399_999, 400_000] {
        assert!(whole(blobs.read(large, skipped as u64).await.unwrap().unwrap()).await == content[skipped..]);
    }
    let begun = blobs.read(large, 0).await.unwrap().unwrap();
    blobs.delete(large).await.unwrap();
    blobs.delete(large).await.unwrap();
    assert!(blobs.read(large, 0).await.unwrap().is_none());
    assert!(whole(begun).await == content, "a read that has begun outlasts a deletion");
}

#[tokio::test]
async fn files_keep_the_blob_contract() {
    let folder = tempfile::tempdir().unwrap();
    keeps_the_contract(|| FileBlobs::open(&folder.path().join("media")).unwrap()).await;
}

fn bucket(prefix: &str) -> BucketSettings {
    let settings = serde_json::json!({
        "endpoint": std::env::var("WEFT_S3").unwrap(),
        "bucket": "weft",
        "prefix": prefix,
        "access_key_id": "weft",
        "secret_access_key": "secret",
    });
    serde_json::from_value(settings).unwrap()
}

#[tokio::test]
#[ignore = "./x s3-test starts an S3 server for it"]
async fn a_bucket_keeps_the_blob_contract() {
    keeps_the_contract(|| Bucket::new(&bucket("alone")).unwrap()).await;
}

#[tokio::test]
#[ignore = "./x s3-test starts an S3 server for it"]
async fn a_bucket_beside_files_keeps_the_blob_contract() {
    let folder = tempfile::tempdir().unwrap();
    keeps_the_contract(|| Tiers::open(folder.path(), &bucket("beside")).unwrap()).await;
}

#[tokio::test(start_paused = true)]
async fn simulated_blobs_keep_the_blob_contract() {
    let blobs = SimBlobs::default();
    keeps_the_contract(|| blobs.clone()).await;
}
