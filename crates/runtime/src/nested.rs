//! A cell's calls. They take the same way as the model's, but wait for a person in place, as the cell must.

use std::sync::Arc;

use async_trait::async_trait;
use rutter_core::{CallId, Fact, MAX_RESULT_BYTES, OpenCall, Progress, STOPPED_BEFORE_START, Stop};
use rutter_tools::{Done, Halted, Nested, ToolError};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::dispatch::{Dispatcher, Line};

pub(crate) struct Cell {
    dispatcher: Arc<Dispatcher>,
    parent: CallId,
    cancel: CancellationToken,
    /// Fair, and held until a call has its place: so calls keep the order in which they were made.
    line: Mutex<Line>,
}

impl Cell {
    pub(crate) fn new(dispatcher: Arc<Dispatcher>, parent: CallId, cancel: CancellationToken) -> Self {
        Self { dispatcher, parent, cancel, line: Mutex::default() }
    }
}

#[async_trait]
impl Nested for Cell {
    fn callable(&self) -> Vec<String> {
        self.dispatcher.callable()
    }

    async fn call(&self, name: String, arguments: String) -> Result<Done, Halted> {
        let (dispatcher, journal) = (&self.dispatcher, &self.dispatcher.journal);
        let mut line = self.line.lock().await;
        let mut open = journal.decide(|draft| {
            let (call, parent) = (CallId::nth(draft.session.calls + 1), Some(self.parent.clone()));
            let open = OpenCall::new(call.clone(), parent.clone(), name.clone(), arguments.clone());
            draft.stage([Fact::FunctionCall { call, name, parent, arguments }]);
            open
        })?;
        let (authorised, context) = loop {
            let context = dispatcher.context(&open, &self.cancel, MAX_RESULT_BYTES);
            match dispatcher.authorise(&open, Stop::Finished, &context).await {
                Err(ToolError::Pending) => {}
                authorised => break (authorised, context),
            }
            let decided = |open: &OpenCall| (open.progress != Progress::Asking).then(|| open.clone());
            match journal.await_call(&open.call, &self.cancel, decided).await? {
                Some(OpenCall { progress: Progress::Answered(denial), .. }) => return Ok(denial.into()),
                Some(granted) => open = granted,
                None => break (Err(ToolError::Failed(STOPPED_BEFORE_START.to_owned())), context),
            }
        };
        let queued = authorised.map(|call| dispatcher.enqueue(call, &mut line));
        drop(line);
        let done = dispatcher.settle(queued, &context).await?;
        done.ok_or_else(|| journal.halt(Halted("internal error: a nested call stayed open".to_owned())))
    }
}
