//! Objects that are in the bucket, but that the database does not know yet.

use std::time::SystemTime;

use rutter_core::Digest;
use rutter_store::StoreError;
use serde::Serialize;
use tokio_postgres::types::Json;

use super::FleetStore;
use super::segment::Span;

/// As the SQL function `register` takes it.
#[derive(Debug, Default, Serialize)]
pub(super) struct Upload {
    pub(super) objects: Vec<Object>,
    pub(super) blobs: Vec<Place>,
    pub(super) segments: Vec<Span>,
}

#[derive(Debug, Serialize)]
pub(super) struct Object {
    pub(super) name: String,
    pub(super) bytes: u64,
}

/// Where a blob lies.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Place {
    pub(super) digest: Digest,
    pub(super) pack: String,
    pub(super) start: u64,
    pub(super) length: u64,
}

impl Upload {
    pub(super) fn and(mut self, more: Self) -> Self {
        self.objects.extend(more.objects);
        self.blobs.extend(more.blobs);
        self.segments.extend(more.segments);
        self
    }
}

impl FleetStore {
    /// The name is new, so no writer can replace another's object. Names sort by age.
    pub(super) async fn upload(&self, folder: &str, bytes: Vec<u8>) -> Result<Object, StoreError> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let name = format!("{folder}/{now:012x}-{}", uuid::Uuid::new_v4().simple());
        let object = Object { name, bytes: bytes.len() as u64 };
        self.backend.bucket.put(&self.path(&object.name), bytes.into()).await?;
        Ok(object)
    }

    pub(super) async fn register(&self, upload: Upload) -> Result<(), StoreError> {
        if !upload.objects.is_empty() {
            self.query("SELECT register($1, $2)", &[&Json(upload)]).await?;
        }
        Ok(())
    }
}

/// Splits `items`, in order, into runs that weigh at most `limit`, or hold one item.
pub(super) fn runs<T>(
    items: impl IntoIterator<Item = T>,
    limit: usize,
    weight: impl Fn(&T) -> usize,
) -> Vec<Vec<T>> {
    let (mut runs, mut total) = (Vec::<Vec<T>>::new(), 0);
    for item in items {
        total += weight(&item);
        match runs.last_mut() {
            Some(run) if total <= limit => run.push(item),
            _ => {
                total = weight(&item);
                runs.push(vec![item]);
            }
        }
    }
    runs
}
