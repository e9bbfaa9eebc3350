//! `RUTTER_BUCKET`: the objects under one prefix.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use object_store::aws::AmazonS3Builder;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{
    BackoffConfig, ClientOptions, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig,
};
use rutter_core::Env;
use url::Url;

use super::{CONNECTING, Error, PATIENCE};
use crate::monitor::METRICS;

/// Holds the id of the database that knows what the other objects are.
const OWNER: &str = "fleet.id";

#[derive(Clone)]
pub(crate) struct Bucket {
    /// It tries again through a restart of the server.
    patient: Arc<dyn ObjectStore>,
    hasty: Arc<dyn ObjectStore>,
}

impl Bucket {
    pub(super) fn from_env(env: &Env) -> Result<Self, Error> {
        let unset = || Error::Setting("set RUTTER_BUCKET to s3://BUCKET or s3://BUCKET/PREFIX".to_owned());
        let place = env.get("RUTTER_BUCKET").and_then(|url| url.trim().strip_prefix("s3://"));
        let place = place.filter(|place| !place.is_empty()).ok_or_else(unset)?;
        let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
        let prefix = Path::parse(prefix).map_err(|_| unset())?;
        let in_clear_here = in_clear_on_this_machine(env)?;
        // This fails only if a provider is installed already.
        let _ = Arc::unwrap_or_clone(rutter_protocol::ciphers()).install_default();
        let client = |timeout, max_retries| {
            let options = ClientOptions::new().with_timeout(timeout).with_allow_http(in_clear_here);
            let mut builder = AmazonS3Builder::new().with_client_options(options);
            for (name, value) in
                env.0.iter().filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty())
            {
                if let Ok(key) = name.to_ascii_lowercase().parse() {
                    builder = builder.with_config(key, value);
                }
            }
            let backoff = BackoffConfig { max_backoff: Duration::from_secs(1), ..BackoffConfig::default() };
            let retry = RetryConfig { backoff, max_retries, retry_timeout: PATIENCE };
            let store = builder.with_bucket_name(name).with_retry(retry).build()?;
            Ok::<_, Error>(Arc::new(PrefixStore::new(store, prefix.clone())))
        };
        Ok(Self { patient: client(PATIENCE / 2, 10_000)?, hasty: client(CONNECTING, 2)? })
    }

    pub(crate) async fn put(&self, name: &str, bytes: Bytes) -> Result<(), Error> {
        METRICS.bucket_writes.inc();
        Ok(self.patient.put(&name.into(), bytes.into()).await.map(drop)?)
    }

    /// `None`: there is no such object.
    pub(crate) async fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, Error> {
        METRICS.bucket_reads.inc();
        read(&*self.patient, name, range).await
    }

    pub(crate) async fn delete(&self, names: &[String]) -> Result<(), Error> {
        let paths: Vec<_> = names.iter().map(|name| Ok(Path::from(name.as_str()))).collect();
        Ok(self.patient.delete_stream(stream::iter(paths).boxed()).try_collect::<Vec<_>>().await.map(drop)?)
    }

    pub(crate) fn list(&self, folder: &str) -> BoxStream<'static, Result<ObjectMeta, Error>> {
        self.patient.list(Some(&folder.into())).map_err(Error::from).boxed()
    }

    pub(crate) async fn folders(&self, folder: &str) -> Result<Vec<String>, Error> {
        let folders = self.patient.list_with_delimiter(Some(&folder.into())).await?.common_prefixes;
        Ok(folders.iter().filter_map(Path::filename).map(str::to_owned).collect())
    }

    pub(crate) async fn owner(&self) -> Result<Option<String>, Error> {
        Ok(read(&*self.hasty, OWNER, None).await?.map(|id| String::from_utf8_lossy(&id).into_owned()))
    }

    pub(crate) async fn set_owner(&self, id: &str) -> Result<(), Error> {
        self.put(OWNER, id.to_owned().into()).await
    }
}

async fn read(
    store: &dyn ObjectStore,
    name: &str,
    range: Option<Range<u64>>,
) -> Result<Option<Bytes>, Error> {
    match store.get_opts(&name.into(), GetOptions::new().with_range(range)).await {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        found => Ok(Some(found?.bytes().await?)),
    }
}

/// Plain HTTP to any other machine must be asked for.
fn in_clear_on_this_machine(env: &Env) -> Result<bool, Error> {
    let names = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
    let mut in_clear = false;
    for (name, endpoint) in names.into_iter().filter_map(|name| Some((name, env.get(name)?))) {
        let url = Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Error::Setting(format!("write {name} as https://HOST[:PORT]")))?;
        if url.scheme() == "http" {
            in_clear = url.host_str().is_some_and(rutter_protocol::is_loopback);
            if !in_clear && env.get("AWS_ALLOW_HTTP").is_none() {
                let advice = "use https, or set AWS_ALLOW_HTTP=true on a network that you trust";
                return Err(Error::Setting(format!("{name} would send sessions in the clear; {advice}")));
            }
        }
    }
    Ok(in_clear)
}
