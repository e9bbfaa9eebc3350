import { giveBack } from "../composer/draft";
import {
  type Caller,
  Codes,
  call,
  callAside,
  type HostError,
  type Message,
  newId,
  type SessionId,
} from "../host";
import type { Sent } from "./transcript";

/** A person is here to be asked, and to see what jobs go on to do. */
export const ATTENDED = { ask: true, keep_jobs: true };

/** Another client was first, or the turn has ended by itself. */
function unlessTooLate(error: HostError): void {
  if (error.code !== Codes.busy && error.code !== Codes.noTurn) throw error;
}

export async function resume(session: SessionId, caller: Caller): Promise<void> {
  await call("turn/resume", { session, options: ATTENDED, caller }).catch(unlessTooLate);
}

export async function takeBack(session: SessionId, seq: number, message: Message): Promise<void> {
  await call("message/withdraw", { session, id: newId(), message: seq });
  giveBack(session, message);
}

/** Returns what waited to the composer. A turn that starts after the event `seen` is spared. */
export async function cancel(session: SessionId, waiting: Map<number, Sent>, seen?: number): Promise<void> {
  // One that the model has just been sent is refused, and stays in the conversation.
  const own = [...waiting].filter(([, message]) => !message.wakeup);
  await Promise.allSettled(own.reverse().map(([seq, message]) => takeBack(session, seq, message)));
  await callAside("turn/cancel", { session, id: newId(), seen }).catch(unlessTooLate);
}
