//! The two Hosts of a move, and how a session's log passes from one to the other.

use std::path::Path;
use std::sync::Arc;

use rutter_core::{Digest, Fact, Head, Message, SessionId, Source, TurnOptions, text};
use rutter_protocol::{
    Address, Caller, GetWhereabouts, Profiles, ReadEvents, ReadRecords, ReceiveSession, ResumeTurn,
    Whereabouts, new_input_id, read_json, write_json,
};
use rutter_store::Blobs;

use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;
use crate::upload::Wire;

/// Records travel in blobs of about this size.
const PAGE_BYTES: usize = 4 << 20;
const BLOBS_AT_ONCE: usize = 16;
const NAME_FILE: &str = "machine.json";

/// One of the two Hosts, and what it had of the session when the command began.
pub struct Side {
    pub wire: Arc<Wire>,
    pub name: String,
    pub session: SessionId,
    pub had: Option<Whereabouts>,
}

/// This machine's Host, and the fleet: that of `--host`, or else the only one that is saved.
pub async fn sides(session: &SessionId, here: &Surroundings) -> Result<(Side, Side), Failure> {
    let remote = match &here.address {
        Address::Remote(remote) => remote.clone(),
        Address::Local(root) => {
            match <[_; 1]>::try_from(Vec::from_iter(Profiles::load(root)?.0.into_values())) {
                Ok([only]) => only,
                Err(_) => return Err(Failure::usage("name the fleet with --host")),
            }
        }
    };
    let url = remote.url().to_string();
    let client = Surroundings { address: Address::Remote(remote), ..here.clone() }.connect().await?;
    let tenant = client.tenant().ok_or_else(|| {
        Failure::usage(format!("{url} is no fleet; `rutter export` and `import` copy a session to any Host"))
    })?;
    let name = format!("{url} ({})", text::one_line(tenant, 64));
    let fleet = Side::meet(Wire::shown(client), name, session).await?;
    let client = Address::Local(here.root.clone()).connect().await?;
    Ok((Side::meet(Wire::new(client), own_name(here)?, session).await?, fleet))
}

/// It tells this State Root from all others, so that two never both take one session.
fn own_name(here: &Surroundings) -> Result<String, Failure> {
    let path = here.root.path().join(NAME_FILE);
    let failed = |error| Failure::failed(format!("cannot use {}: {error}", path.display()));
    if let Some(name) = read_json::<Option<String>>(&path).map_err(failed)? {
        return Ok(name);
    }
    let user = text::one_line(here.env.get("USER").unwrap_or("someone"), 64);
    let name = format!("{user}'s machine {}", SessionId::opened_by(&new_input_id()));
    write_json(&path, &name).map_err(failed).map(|()| name)
}

impl Side {
    async fn meet(wire: Arc<Wire>, name: String, session: &SessionId) -> Result<Self, Failure> {
        let had = wire.call(&GetWhereabouts { session: session.clone() }).await?;
        Ok(Self { wire, name, session: session.clone(), had })
    }

    pub fn head(&self) -> Head {
        self.had.as_ref().map_or(Head::EMPTY, |had| had.head)
    }

    /// Whether its log runs through `head`.
    pub async fn holds(&self, head: Head) -> Result<bool, Failure> {
        if self.head().seq < head.seq {
            return Ok(false);
        }
        let request = ReadRecords { session: self.session.clone(), after: head.seq.saturating_sub(1) };
        Ok(self.wire.call(&request).await?.first().is_some_and(|record| record.digest == head.digest))
    }

    /// Whether it could take the session over from `owner`.
    pub async fn check_behind(&self, owner: &Self) -> Result<(), Failure> {
        let Some(had) = &self.had else { return Ok(()) };
        let (session, name) = (&self.session, &self.name);
        if had.away.is_none() {
            Err(Failure::usage(format!("{name} has a session {session} of its own; delete that one first")))
        } else if !owner.holds(had.head).await? || owner.head() == had.head {
            Err(Failure::failed(format!(
                "session {session} has left {name}, and not arrived; run the push or pull that moved it again"
            )))
        } else {
            Ok(())
        }
    }

    /// The folder that a session which was born on a fleet started from.
    pub async fn first_image(&self) -> Result<Option<Digest>, Failure> {
        let page = self.wire.call(&ReadEvents { session: self.session.clone(), after: 0 }).await?;
        Ok(page.events.iter().find_map(|event| match &event.fact {
            Fact::UserMessage(Message { options, .. }) | Fact::SessionPrepared(options) => {
                match options.source {
                    Some(Source::Folder { image, .. }) => Some(image),
                    _ => None,
                }
            }
            _ => None,
        }))
    }

    /// Stores the records that it lacks, in pages, and their blobs. Also gives the last of them.
    pub async fn copy_log(&self, owner: &Self) -> Result<(Vec<Digest>, Head), Failure> {
        let (mut pages, mut page, mut bytes, mut last) = (Vec::new(), Vec::new(), 0, self.head());
        loop {
            let mut records =
                owner.wire.call(&ReadRecords { session: self.session.clone(), after: last.seq }).await?;
            let end = records
                .last()
                .map(|it| Head { seq: it.seq, digest: it.digest })
                .filter(|it| it.seq > last.seq);
            let blobs = Vec::from_iter(records.iter_mut().flat_map(|record| record.blobs.drain(..)));
            for some in self.wire.missing(&blobs).await.map_err(Failure::failed)?.chunks(BLOBS_AT_ONCE) {
                let blobs = owner.wire.get_all(some).await.map_err(Failure::failed)?;
                self.wire.put_all(blobs).await.map_err(Failure::failed)?;
            }
            bytes += records.iter().map(|record| record.event.len()).sum::<usize>();
            page.extend(records);
            if bytes >= PAGE_BYTES || end.is_none() {
                let json = serde_json::to_vec(&std::mem::take(&mut page)).map_err(Failure::failed)?;
                pages.push(self.wire.put(json).await.map_err(Failure::failed)?);
                bytes = 0;
            }
            let Some(end) = end else { return Ok((pages, last)) };
            last = end;
        }
    }

    /// Gives the event by which `owner` gave the session up.
    pub async fn take_over(
        &self,
        owner: &Self,
        workspace: &Path,
        options: TurnOptions,
    ) -> Result<Head, Failure> {
        let ((pages, last), session) = (self.copy_log(owner).await?, self.session.clone());
        let request =
            ReceiveSession { session, id: new_input_id(), pages, workspace: workspace.into(), options };
        self.wire.call(&request).await.map(|()| last)
    }

    /// Resumes the turn that came with the session, within the limits that it had.
    pub async fn go_on(&self, had: &TurnOptions, caller: Caller) -> Result<Whereabouts, Failure> {
        let session = self.session.clone();
        let now = self.wire.call(&GetWhereabouts { session: session.clone() }).await?;
        let now = now.ok_or_else(|| Failure::failed(format!("session {session} has been deleted")))?;
        if let Some(away) = &now.away {
            return Err(Failure::failed(format!("session {session} has since moved to {}", away.to)));
        }
        if now.awaits_resume {
            let options = TurnOptions { limits: had.limits, ..TurnOptions::default() };
            self.wire.call(&ResumeTurn { session, options, caller }).await?;
            output::note("its turn goes on");
        }
        Ok(now)
    }
}
