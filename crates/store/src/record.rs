//! An event as it is stored: versioned JSON, chained by a digest, with its large fields in blobs.

use std::collections::{BTreeMap, VecDeque};

use rutter_core::{Digest, Event, Head, Seq, SessionId};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::{Blobs, Store, StoreError};

const EVENT_VERSION: u32 = 1;
/// A longer event would not fit one page of the database.
const INLINE_EVENT_BYTES: usize = 4000;
const INLINE_FIELD_BYTES: usize = 512;
/// More than any event has. A forged one could otherwise load one large blob without end.
const MAX_SPILLED_FIELDS: usize = 16;
/// How a record starts if it has no field in a blob. The others have their fields in alphabetical order.
const WHOLE: &[u8] = br#"{"v":1,"#;
/// So many pages are parsed at once, each on a thread, while the events before them are used.
const PAGES_AHEAD: usize = 4;
/// Fewer records are not worth a thread.
const LONG_PAGE: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub seq: Seq,
    /// Of the log up to and including this event.
    pub digest: Digest,
    pub bytes: Vec<u8>,
}

#[derive(Serialize)]
struct Versioned<'a> {
    v: u32,
    #[serde(flatten)]
    event: &'a Event,
}

#[derive(Deserialize)]
struct Envelope {
    v: u32,
    /// Fields whose JSON is in a blob.
    #[serde(default)]
    spilled: BTreeMap<String, Digest>,
}

type Fields<'a> = BTreeMap<String, &'a RawValue>;

impl Record {
    /// Encodes the event that follows `head`. Returns the blobs to store before the record.
    pub fn seal(event: &Event, head: Head) -> serde_json::Result<(Self, Vec<Vec<u8>>)> {
        let mut bytes = serde_json::to_vec(&Versioned { v: EVENT_VERSION, event })?;
        let mut blobs = Vec::new();
        if bytes.len() > INLINE_EVENT_BYTES {
            let mut fields: Fields = serde_json::from_slice(&bytes)?;
            let mut spilled = BTreeMap::new();
            for (name, value) in fields.extract_if(.., |_, value| value.get().len() > INLINE_FIELD_BYTES) {
                spilled.insert(name, Digest::of(value.get().as_bytes()));
                blobs.push(value.get().as_bytes().to_vec());
            }
            let spilled = serde_json::value::to_raw_value(&spilled)?;
            fields.insert("spilled".to_owned(), &spilled);
            bytes = serde_json::to_vec(&fields)?;
        }
        Ok((Self { seq: event.seq, digest: head.digest.chain(&bytes), bytes }, blobs))
    }

    pub fn head(&self) -> Head {
        Head { seq: self.seq, digest: self.digest }
    }

    /// Decodes the event without checking the chain.
    pub async fn open(&self, blobs: &dyn Blobs) -> Result<Event, StoreError> {
        let spilled = self.spilled()?;
        if spilled.is_empty() {
            return self.parse(&self.bytes);
        }
        let mut values = Vec::new();
        for (name, digest) in spilled {
            values.push((name, self.parse::<Box<RawValue>>(&blobs.get(digest).await?)?));
        }
        let mut fields: Fields = self.parse(&self.bytes)?;
        fields.extend(values.iter().map(|(name, value)| (name.clone(), &**value)));
        self.parse(&serde_json::to_vec(&fields).map_err(|error| self.unreadable(&error))?)
    }

    /// The blobs that hold this record's large fields.
    pub fn spilled(&self) -> Result<BTreeMap<String, Digest>, StoreError> {
        if self.bytes.starts_with(WHOLE) {
            return Ok(BTreeMap::new());
        }
        let envelope: Envelope = self.parse(&self.bytes)?;
        if envelope.v > EVENT_VERSION {
            return Err(StoreError::TooNew(format!("event {}", self.seq)));
        }
        if envelope.spilled.len() > MAX_SPILLED_FIELDS {
            return Err(StoreError::Damaged(format!("event {} has too many fields", self.seq)));
        }
        Ok(envelope.spilled)
    }

    /// Decodes the event, which must be the one that follows `head`.
    pub async fn open_after(&self, head: Head, blobs: &dyn Blobs) -> Result<Event, StoreError> {
        self.check_follows(head)?;
        self.open(blobs).await
    }

    fn check_follows(&self, head: Head) -> Result<(), StoreError> {
        if self.seq != head.seq + 1 {
            return Err(StoreError::Damaged(format!("event {} is missing", head.seq + 1)));
        }
        if self.digest != head.digest.chain(&self.bytes) {
            return Err(StoreError::Damaged(format!("event {} does not match its digest", self.seq)));
        }
        Ok(())
    }

    /// `None`: it needs blobs, or [`Self::open`] will say what is wrong with it.
    fn parse_whole(&self) -> Option<Event> {
        self.bytes.starts_with(WHOLE).then(|| self.parse(&self.bytes).ok())?
    }

    fn parse<'a, T: Deserialize<'a>>(&self, bytes: &'a [u8]) -> Result<T, StoreError> {
        serde_json::from_slice(bytes).map_err(|error| self.unreadable(&error))
    }

    fn unreadable(&self, error: &serde_json::Error) -> StoreError {
        StoreError::Damaged(format!("event {} cannot be read ({error})", self.seq))
    }
}

/// Each record, with its event if that has been parsed ahead.
type Page = Vec<(Record, Option<Event>)>;

/// Reads a log from its start to where it ended when the reader was made, checking the chain.
pub struct Reader<'a> {
    store: &'a dyn Store,
    session: &'a SessionId,
    page: <Page as IntoIterator>::IntoIter,
    /// A failure waits its turn, as the events before it can be read.
    ahead: VecDeque<Result<JoinHandle<Page>, StoreError>>,
    /// The last record that was fetched.
    fetched: Seq,
    at: Head,
    end: Head,
}

impl<'a> Reader<'a> {
    pub async fn new(store: &'a dyn Store, session: &'a SessionId) -> Result<Self, StoreError> {
        let end = store.head(session).await?;
        let (page, ahead) = Default::default();
        Ok(Self { store, session, page, ahead, fetched: 0, at: Head::EMPTY, end })
    }

    /// The last event that was read.
    pub fn at(&self) -> Head {
        self.at
    }

    pub async fn next(&mut self) -> Result<Option<Event>, StoreError> {
        if self.at == self.end {
            return Ok(None);
        }
        if self.page.len() == 0 {
            self.page = self.next_page().await?.into_iter();
        }
        let (record, parsed) = self.page.next().filter(|_| self.at.seq < self.end.seq).ok_or_else(|| {
            StoreError::Damaged(format!("the log does not end as recorded, after event {}", self.at.seq))
        })?;
        record.check_follows(self.at)?;
        let event = match parsed {
            Some(event) => event,
            None => record.open(self.store).await?,
        };
        self.at = record.head();
        Ok(Some(event))
    }

    async fn next_page(&mut self) -> Result<Page, StoreError> {
        let parse = |record: Record| {
            let event = record.parse_whole();
            (record, event)
        };
        while self.fetched < self.end.seq
            && self.ahead.len() < PAGES_AHEAD
            && !matches!(self.ahead.back(), Some(Err(_)))
        {
            let records = self.store.read(self.session, self.fetched).await;
            self.fetched = records.iter().flatten().last().map_or(self.fetched, |last| last.seq);
            match records {
                Ok(records) if records.len() < LONG_PAGE && self.ahead.is_empty() => {
                    return Ok(records.into_iter().map(|record| (record, None)).collect());
                }
                records => self.ahead.push_back(
                    records.map(|records| spawn_blocking(move || records.into_iter().map(parse).collect())),
                ),
            }
        }
        let Some(parsing) = self.ahead.pop_front() else { return Ok(Page::new()) };
        parsing?.await.map_err(|error| StoreError::Backend(error.to_string()))
    }
}
