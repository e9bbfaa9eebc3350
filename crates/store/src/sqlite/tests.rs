use super::*;
use crate::conformance::{self, Writer, texts};

#[tokio::test]
async fn it_conforms() {
    let folder = tempfile::tempdir().unwrap();
    conformance::check(&SqliteStore::open(&folder.path().join("db")).unwrap()).await;
}

#[tokio::test]
async fn tampering_is_named_after_a_reopen() {
    let cases = [
        (
            "UPDATE events SET bytes = CAST(replace(bytes, 'two', 'too') AS BLOB)",
            "event 2 does not match its digest",
        ),
        ("DELETE FROM events WHERE place & 7 = 2", "event 2 is missing"),
        ("DELETE FROM events WHERE place & 7 = 3", "does not end as recorded, after event 2"),
        ("UPDATE blobs SET zstd = x'00'", "is missing or altered"),
    ];
    for (tamper, expected) in cases {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("db");
        let store = SqliteStore::open(&path).unwrap();
        let id =
            Writer::new(&store, "s", None).await.write(&["one", "two", &"three".repeat(999)]).await.session;
        drop(store);
        let store = SqliteStore::open(&path).unwrap();
        assert_eq!(texts(&store, &id).await.unwrap().len(), 3);

        Connection::open(&path).unwrap().execute_batch(tamper).unwrap();
        let error = texts(&store, &id).await.unwrap_err();
        assert!(matches!(&error, StoreError::Damaged(what) if what.contains(expected)), "{error}");
    }
}

#[tokio::test]
async fn a_full_database_refuses_a_write_and_takes_it_later() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("db");
    let store = SqliteStore::open(&path).unwrap();
    let noise: Vec<u8> = (0..9000u32).flat_map(|n| Digest::of(&n.to_le_bytes()).0).collect();
    store.0.writer.lock().pragma_update(None, "max_page_count", 20).unwrap();
    assert_eq!(store.put(noise.clone()).await, Err(StoreError::Full(path)));
    store.0.writer.lock().pragma_update(None, "max_page_count", 2000).unwrap();
    assert_eq!(store.get(store.put(noise.clone()).await.unwrap()).await, Ok(noise));
}

#[tokio::test]
async fn storing_a_blob_again_mends_it() {
    let folder = tempfile::tempdir().unwrap();
    let store = SqliteStore::open(&folder.path().join("db")).unwrap();
    store.put(b"shared".to_vec()).await.unwrap();
    store.0.writer.lock().execute_batch("UPDATE blobs SET zstd = x'00'").unwrap();
    assert_eq!(store.get(store.put(b"shared".to_vec()).await.unwrap()).await.unwrap(), b"shared");
}
