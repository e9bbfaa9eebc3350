//! The part of the fold that takes a turn through a step: request, reply, approvals and results.

use super::{Checked, require};
use crate::{
    Approval, Batch, Block, CallId, CallStatus, Grant, Item, OpenCall, Output, Phase, Progress, Recovery,
    Seq, Session, Stop, Turn, Unsent, Usage,
};

impl Session {
    pub(super) fn spend(&mut self, usage: Usage) {
        self.spending.add(usage, self.settings.as_ref().and_then(|settings| settings.price));
    }

    pub(super) fn send_unsent(&mut self) -> Checked {
        let seq = self.seq;
        let turn = self.between_steps()?;
        turn.last_request = seq;
        let is_first = turn.steps == 0 && turn.phase == Phase::Answered(Stop::Finished);
        (turn.phase, turn.digestion, turn.overflowed) = (Phase::Asking, None, false);
        for Unsent { message, .. } in self.unsent.extract_if(.., |unsent| !unsent.message.queued) {
            self.context.push(Item::User { text: message.text, images: message.images });
        }
        if is_first {
            self.context.mark_prompt();
        }
        Ok(())
    }

    pub(super) fn take_reply(&mut self, blocks: &[Block], stop: Stop, usage: Usage) -> Checked {
        self.spend(usage);
        let origin = self.prefix.as_ref().ok_or("answers a request with no prefix")?.origin.clone();
        let turn = self.asking()?;
        turn.steps += 1;
        turn.phase = Phase::Calling(Batch::new(origin, blocks.to_vec(), stop));
        let besides = turn.found_tokens + self.prefix_tokens;
        self.context.calibrate(usage.input_tokens, besides);
        // The provider has just taken more than it was thought to.
        let size = self.size();
        self.overflowed_at = self.overflowed_at.filter(|limit| *limit > size);
        self.close_step();
        Ok(())
    }

    /// A batch and its results enter the context together.
    fn close_step(&mut self) {
        let room = self.window() / 4;
        if let Some(turn) = &mut self.turn
            && matches!(&turn.phase, Phase::Calling(batch) if batch.is_complete())
            && let Phase::Calling(batch) = std::mem::take(&mut turn.phase)
        {
            if batch.calls.is_empty() {
                turn.phase = Phase::Answered(batch.stop);
            }
            let step = batch.into_step();
            turn.take_results(&step.exchanges, room);
            self.context.push(Item::Step(step));
        }
    }

    pub(super) fn take_grant(&mut self, id: Seq, grant: Grant) -> Checked {
        let turn = self.turn.as_mut().ok_or("answers no approval")?;
        let Approval { call, permissions, .. } = turn.approvals.remove(&id).ok_or("answers no approval")?;
        match (grant, &call) {
            (Grant::Deny, _) => turn.denied.extend(permissions),
            (Grant::Once, None) => turn.grants.extend(permissions),
            (Grant::Once, Some(call)) => self.open_call(call)?.granted.extend(permissions),
            (Grant::Session | Grant::Always, _) => self.grants.extend(permissions),
        }
        // A denied call stays as it is, so that it cannot be dispatched.
        if let Some(call) = call.filter(|_| grant != Grant::Deny) {
            *self.progress(&call)? = Progress::Proposed;
        }
        Ok(())
    }

    pub(super) fn answer(&mut self, call: &CallId, output: &Output) -> Checked {
        if let Progress::Dispatched(Recovery::Plan { claims, .. }) = self.progress(call)?.clone()
            && output.status == CallStatus::Ok
        {
            self.past.note_applied(&claims);
        }
        self.batch()?.answer(call, output.clone())?;
        if let Some(turn) = &mut self.turn {
            turn.approvals.retain(|_, approval| approval.call.as_ref() != Some(call));
        }
        self.close_step();
        Ok(())
    }

    pub(super) fn running(&mut self) -> Checked<&mut Turn> {
        self.turn.as_mut().filter(|turn| turn.interrupted.is_none()).ok_or("needs a running turn")
    }

    pub(super) fn stopped(&mut self) -> Checked<&mut Turn> {
        self.turn.as_mut().filter(|turn| turn.interrupted.is_some()).ok_or("needs an interrupted turn")
    }

    pub(super) fn asking(&mut self) -> Checked<&mut Turn> {
        Some(self.running()?).filter(|turn| turn.phase == Phase::Asking).ok_or("follows no request")
    }

    pub(super) fn between_steps(&mut self) -> Checked<&mut Turn> {
        require(self.open_calls().is_empty(), "comes between a call and its result")?;
        self.running()
    }

    pub(super) fn batch(&mut self) -> Checked<&mut Batch> {
        match &mut self.turn {
            Some(Turn { phase: Phase::Calling(batch), .. }) => Ok(batch),
            _ => Err("names no open call"),
        }
    }

    pub(super) fn open_call(&mut self, call: &CallId) -> Checked<&mut OpenCall> {
        self.batch()?.get(call)
    }

    pub(super) fn progress(&mut self, call: &CallId) -> Checked<&mut Progress> {
        Ok(&mut self.open_call(call)?.progress)
    }
}
