//! Keeps git tokens from whoever reads only the database, its logs or its backups. The key is in the bucket.

use bytes::Bytes;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::backend::{Backend, Error};
use crate::tenants::random;

const KEY: &str = "grants.key";

pub(super) struct Seal(LessSafeKey);

impl Seal {
    /// The key is read each time, so that deleting it replaces it everywhere at once.
    pub(super) async fn of(backend: &Backend) -> Result<Self, Error> {
        let key = match backend.bucket.get(KEY, None).await? {
            Some(key) => key,
            None => make_key(backend).await?,
        };
        let damaged =
            |_| Error::Setting(format!("the bucket's {KEY} is damaged; its operator must delete it"));
        Ok(Self(LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &key).map_err(damaged)?)))
    }

    pub(super) fn close(&self, token: &str, purpose: &str) -> Result<Vec<u8>, Error> {
        let (nonce, mut sealed) = (random()?, token.as_bytes().to_vec());
        self.0
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(purpose), &mut sealed)
            .map_err(|_| Error::Setting("the token is too long to seal".into()))?;
        Ok([&nonce[..], &sealed].concat())
    }

    pub(super) fn open(&self, mut sealed: Vec<u8>, purpose: &str) -> Option<String> {
        let (nonce, rest) = sealed.split_first_chunk_mut::<NONCE_LEN>()?;
        let token =
            self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(purpose), rest).ok()?;
        String::from_utf8(token.to_vec()).ok()
    }
}

/// Under a lock that ends with its connection, so that two first grants get the same key.
async fn make_key(backend: &Backend) -> Result<Bytes, Error> {
    let lock = backend.own_connection().await?;
    lock.batch_execute("SELECT pg_advisory_lock(hashtext('rutter grants'))").await?;
    if let Some(key) = backend.bucket.get(KEY, None).await? {
        return Ok(key);
    }
    let key = Bytes::from_owner(random::<32>()?);
    backend.bucket.put(KEY, key.clone()).await.map(|()| key)
}
