//! A session's past as it stands: without the turns that were undone, or the messages that were taken back.

use std::collections::HashSet;
use std::sync::Arc;

use rutter_core::{Direction, Event, Fact, Seq, SessionId};
use rutter_protocol::{ClientError, ReadEvents};

use crate::link::Link;

#[derive(Default)]
struct History {
    events: Vec<Arc<Event>>,
    /// Where in `events` each turn starts.
    turns: Vec<usize>,
    /// Where the last message is, until the model has been sent it.
    unsent: Option<usize>,
    undone: Vec<Vec<Arc<Event>>>,
    restoring: Option<Direction>,
    withdrawn: HashSet<Seq>,
}

pub async fn read(
    link: &mut Link,
    session: &SessionId,
    through: Seq,
) -> Result<Vec<Arc<Event>>, ClientError> {
    let (mut history, mut next) = (History::default(), Some(0));
    while let Some(after) = next.filter(|after| *after < through) {
        let page = link.call(&ReadEvents { session: session.clone(), after }).await?;
        page.events.into_iter().filter(|event| event.seq <= through).for_each(|event| history.add(event));
        next = page.after;
    }
    history.events.retain(|event| !history.withdrawn.contains(&event.seq));
    Ok(history.events)
}

impl History {
    fn add(&mut self, event: Arc<Event>) {
        match &event.fact {
            Fact::UserMessage(_) => self.unsent = Some(self.events.len()),
            Fact::ModelRequest => self.unsent = None,
            Fact::MessageWithdrawn { message } => self.withdrawn.extend([*message]),
            Fact::TurnStarted(_) => {
                self.turns.push(self.unsent.take().unwrap_or(self.events.len()));
                self.undone.clear();
            }
            Fact::RestoreStarted(restore) => {
                self.restoring = Some(restore.direction);
                return;
            }
            Fact::RestoreFinished => return self.restore(),
            _ => {}
        }
        self.events.push(event);
    }

    fn restore(&mut self) {
        self.unsent = None;
        match self.restoring.take() {
            Some(Direction::Undo) if let Some(start) = self.turns.pop() => {
                self.undone.push(self.events.split_off(start));
            }
            Some(Direction::Redo) if let Some(turn) = self.undone.pop() => {
                self.turns.push(self.events.len());
                self.events.extend(turn);
            }
            _ => {}
        }
    }
}
