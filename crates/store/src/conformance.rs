//! The promises of [`Log`](crate::Log) and [`Blobs`](crate::Blobs), as one suite that every back end runs.

#![expect(clippy::unwrap_used, reason = "this is a test suite")]

use rutter_core::{Digest, Event, Fact, Head, Input, InputId, SessionId, Status, Summary};

use crate::{Base, Commit, Epoch, Filter, MAX_BLOB_BYTES, Reader, Record, Store, StoreError};

/// Panics at the first broken promise. The store must be empty.
pub async fn check(store: &dyn Store) {
    unknown_sessions_are_errors(store).await;
    events_come_back_whole_and_in_order(store).await;
    a_refused_append_changes_nothing(store).await;
    one_of_two_racing_appends_wins(store).await;
    a_session_continues_its_base(store).await;
    the_inbox_keeps_order_and_no_duplicate(store).await;
    the_list_is_newest_first(store).await;
    blobs_are_named_by_content(store).await;
}

/// A session's owner, which writes notices.
pub struct Writer<'a> {
    store: &'a dyn Store,
    pub id: SessionId,
    epoch: Epoch,
    head: Head,
}

impl<'a> Writer<'a> {
    pub async fn new(store: &'a dyn Store, id: &str, base: Option<Base>) -> Self {
        let id: SessionId = id.parse().unwrap();
        store.create(&id, base).await.unwrap();
        Self { store, epoch: store.claim(&id).await.unwrap(), head: store.head(&id).await.unwrap(), id }
    }

    pub async fn seal(&self, texts: &[&str]) -> Commit {
        self.seal_facts(texts.iter().map(|text| Fact::Notice { text: text.to_string() }).collect()).await
    }

    pub async fn seal_facts(&self, facts: Vec<Fact>) -> Commit {
        let (mut commit, mut head) = (Commit::default(), self.head);
        for fact in facts {
            let event = Event { seq: head.seq + 1, at: 0, input: None, fact };
            let (record, blobs) = Record::seal(&event, head).unwrap();
            for blob in blobs {
                self.store.put(blob).await.unwrap();
            }
            head = record.head();
            commit.records.push(record);
        }
        commit
    }

    pub async fn append(&self, commit: Commit) -> Result<(), StoreError> {
        self.store.append(&self.id, self.epoch, self.head.seq, commit).await
    }

    pub async fn write(&mut self, texts: &[&str]) -> Base {
        self.commit(self.seal(texts).await).await
    }

    pub async fn commit(&mut self, commit: Commit) -> Base {
        self.append(commit).await.unwrap();
        self.head = self.store.head(&self.id).await.unwrap();
        Base { session: self.id.clone(), head: self.head }
    }

    pub async fn texts(&self) -> Vec<String> {
        texts(self.store, &self.id).await.unwrap()
    }
}

pub async fn texts(store: &dyn Store, id: &SessionId) -> Result<Vec<String>, StoreError> {
    let (mut reader, mut texts) = (Reader::new(store, id).await?, Vec::new());
    while let Some(Event { fact: Fact::Notice { text }, .. }) = reader.next().await? {
        texts.push(text);
    }
    Ok(texts)
}

async fn unknown_sessions_are_errors(store: &dyn Store) {
    let id: SessionId = "nobody".parse().unwrap();
    let errors = [
        store.claim(&id).await.err(),
        store.head(&id).await.err(),
        store.read(&id, 0).await.err(),
        store.inbox(&id).await.err(),
        store.append(&id, 1, 0, Commit::default()).await.err(),
        store.post(&id, &InputId::from(1), &Input::Cancel { turn: 1 }).await.err(),
    ];
    assert_eq!(errors.to_vec(), vec![Some(StoreError::NoSession(id)); 6]);
}

async fn events_come_back_whole_and_in_order(store: &dyn Store) {
    let mut writer = Writer::new(store, "order", None).await;
    assert_eq!(store.create(&writer.id, None).await, Err(StoreError::Exists(writer.id.clone())));
    let mut texts: Vec<_> = (0..1200).map(|n| format!("{n} \0 汉")).collect();
    texts.push("large ".repeat(100_000));
    for chunk in texts.chunks(500) {
        writer.write(&chunk.iter().map(String::as_str).collect::<Vec<_>>()).await;
    }
    assert_eq!(writer.texts().await, texts);
    let last = store.read(&writer.id, 1200).await.unwrap();
    assert!(matches!(&last[..], [record] if record.seq == 1201 && record.bytes.len() < 300));
    assert_eq!(store.read(&writer.id, u64::MAX).await, Ok(Vec::new()));
}

async fn a_refused_append_changes_nothing(store: &dyn Store) {
    let mut writer = Writer::new(store, "fence", None).await;
    let stale = writer.seal(&["stale"]).await;
    writer.write(&["first"]).await;
    assert_eq!(store.append(&writer.id, writer.epoch, 0, stale).await, Err(StoreError::Conflict(1)));

    let mut gap = writer.seal(&["a", "b", "c"]).await;
    gap.records.remove(1);
    assert_eq!(writer.append(gap).await, Err(StoreError::Conflict(1)));

    let successor = store.claim(&writer.id).await.unwrap();
    assert_eq!(writer.append(writer.seal(&["deposed"]).await).await, Err(StoreError::Fenced));
    writer.epoch = successor;
    writer.write(&["second"]).await;
    assert_eq!(writer.texts().await, ["first", "second"]);
}

async fn one_of_two_racing_appends_wins(store: &dyn Store) {
    let writer = Writer::new(store, "race", None).await;
    let (left, right) = (writer.seal(&["l", "l"]).await, writer.seal(&["r", "r"]).await);
    let (left, right) = tokio::join!(writer.append(left), writer.append(right));
    assert_ne!(left.is_ok(), right.is_ok());
    assert_eq!(writer.texts().await, [if left.is_ok() { "l" } else { "r" }; 2]);
}

async fn a_session_continues_its_base(store: &dyn Store) {
    let mut trunk = Writer::new(store, "trunk", None).await;
    let (early, late) = (trunk.write(&["1"]).await, trunk.write(&["2"]).await);
    trunk.write(&["3"]).await;
    let mut branch = Writer::new(store, "branch", Some(late)).await;
    let tip = branch.write(&["b"]).await;
    let mut twig = Writer::new(store, "twig", Some(tip)).await;
    twig.write(&["t"]).await;
    let mut low =
        Writer::new(store, "low", Some(Base { session: branch.id.clone(), head: early.head })).await;
    low.write(&["l"]).await;
    assert_eq!(trunk.texts().await, ["1", "2", "3"]);
    assert_eq!(twig.texts().await, ["1", "2", "b", "t"]);
    assert_eq!(low.texts().await, ["1", "l"]);

    let forged = Base { head: Head { seq: 1, digest: Digest::START }, ..early };
    assert_eq!(store.create(&"forged".parse().unwrap(), Some(forged)).await, Err(StoreError::Conflict(3)));

    for deleted in [&trunk, &branch, &low] {
        store.delete(&deleted.id).await.unwrap();
        assert_eq!(store.head(&deleted.id).await, Err(StoreError::NoSession(deleted.id.clone())));
    }
    assert_eq!(twig.texts().await, ["1", "2", "b", "t"]);
    assert_eq!(Writer::new(store, "low", None).await.texts().await, [""; 0]);
}

async fn the_inbox_keeps_order_and_no_duplicate(store: &dyn Store) {
    let writer = Writer::new(store, "inbox", None).await;
    let entry = |n: u8| (InputId::from(u128::from(n)), Input::Cancel { turn: n.into() });
    for (id, input) in [9, 2, 9, 5].map(entry) {
        store.post(&writer.id, &id, &input).await.unwrap();
    }
    let take = Commit { taken: vec![entry(2).0], ..writer.seal(&["x"]).await };
    assert_eq!(store.append(&writer.id, writer.epoch + 1, 0, take.clone()).await, Err(StoreError::Fenced));
    assert_eq!(store.inbox(&writer.id).await.unwrap(), [9, 2, 5].map(entry));
    writer.append(take).await.unwrap();
    assert_eq!(store.inbox(&writer.id).await.unwrap(), [9, 5].map(entry));
}

async fn the_list_is_newest_first(store: &dyn Store) {
    for (id, workspace, status, updated_at) in
        [("a", "/x", Status::Idle, 2), ("b", "/y", Status::Running, 3), ("c", "/x", Status::Running, 1)]
    {
        let summary = Summary {
            workspace: workspace.into(),
            status,
            updated_at,
            archived: id == "c",
            has_wakeups: id == "a",
            parent: (id == "b").then(|| "a".parse().unwrap()),
            ..Summary::default()
        };
        let writer = Writer::new(store, id, None).await;
        writer.append(Commit { summary: Some(summary), ..Commit::default() }).await.unwrap();
        writer.append(writer.seal(&["x"]).await).await.unwrap();
    }
    let ids = async |filter| {
        store.list(filter).await.unwrap().iter().map(|(id, _)| id.as_str()).collect::<String>()
    };
    assert_eq!(ids(Filter::default()).await, "bac");
    assert_eq!(ids(Filter { hide_archived: true, ..Filter::default() }).await, "ba");
    assert_eq!(ids(Filter { hide_tasks: true, ..Filter::default() }).await, "ac");
    assert_eq!(ids(Filter { with_wakeups: true, ..Filter::default() }).await, "a");
    assert_eq!(ids(Filter { status: Some(Status::Running), ..Filter::default() }).await, "bc");
    assert_eq!(ids(Filter { workspace: Some("/x".into()), limit: Some(1), ..Filter::default() }).await, "a");
}

async fn blobs_are_named_by_content(store: &dyn Store) {
    for bytes in [&b""[..], b"\0\xff", b"\0\xff"] {
        assert_eq!(store.put(bytes.to_vec()).await, Ok(Digest::of(bytes)));
        assert_eq!(store.get(Digest::of(bytes)).await.unwrap(), bytes);
    }
    let many = [vec![1; 2 << 20], b"\0\xff".to_vec(), vec![2], vec![2]];
    store.put_all(many.to_vec()).await.unwrap();
    let digests = many.each_ref().map(|bytes| Digest::of(bytes));
    assert_eq!(store.get_all(&digests).await.unwrap(), many);
    let with_a_gap = [digests[0], Digest::START, digests[2]];
    assert_eq!(store.get_all(&with_a_gap).await, Err(StoreError::bad_blob(Digest::START)));
    assert_eq!(store.missing(&with_a_gap).await, Ok(vec![Digest::START]));
    for bytes in many {
        assert_eq!(store.get(Digest::of(&bytes)).await.unwrap(), bytes);
    }
    assert_eq!(store.get(Digest::START).await, Err(StoreError::bad_blob(Digest::START)));
    assert_eq!(store.put(vec![0; MAX_BLOB_BYTES + 1]).await, Err(StoreError::TooLarge));
}
