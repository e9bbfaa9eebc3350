import type { Block, CallId, Direction, Event, Message, SessionId, TaskId } from "../host";
import type { EventOf } from "../session";
import { describeTrigger } from "../wakeups/words";
import { wanted } from "./permissions";
import { t } from "./strings";

export interface Turn {
  /** From 1, among the turns that are not undone. */
  number: number;
  prompt: string;
  startedAt: number;
  undone: boolean;
  lastReply: string;
}

export interface Call {
  id: CallId;
  name: string;
  arguments: string;
  dispatchedAt?: number;
  parked?: boolean;
  result?: EventOf<"function_response">;
  nested: Call[];
}

export type Level = "info" | "warning" | "error";

/** `wakeup`: what sent it, if no person did. */
export type Sent = Message & { wakeup?: "schedule" | "webhook" };

type Content =
  | { kind: "user"; message: Sent }
  | { kind: "reasoning" | "reply"; text: string }
  | { kind: "call"; call: Call }
  | { kind: "notice"; level: Level; text: string; child?: SessionId }
  | { kind: "end"; at: number };

export type Entry = Content & { turn?: Turn };

/** The conversation as a fold over events. Entries are only appended, and calls and turns change in place. */
export class Transcript {
  readonly entries: Entry[] = [];
  /** Messages that the model has not been sent, by their events. */
  readonly waiting = new Map<number, Sent>();
  turn?: Turn;
  activity: "working" | "thinking" | "summarising" = "working";
  cancelling = false;
  /** The last compaction, until a provider has counted the context again. */
  compactedAt?: number;

  #taken = 0;
  /** The last turn did not complete, so whatever waits goes ahead of the next message. */
  #held = false;
  #restoring?: Direction;
  /** What sends the next message. */
  #firing?: Sent["wakeup"];
  readonly #done: Turn[] = [];
  #undone: Turn[] = [];
  readonly #open = new Map<CallId, Call>();
  readonly #approvals = new Map<number, string>();
  readonly #webhooks = new Set<string>();
  readonly #children = new Map<TaskId, SessionId>();

  /** Takes the events that it has not yet, from a list that only grows. */
  catchUp(events: readonly Event[]): this {
    for (const event of events.slice(this.#taken)) {
      this.#takeMessage(event);
      this.#takeCall(event);
      this.#takeNews(event);
      this.#takeTurn(event);
      this.#taken++;
    }
    return this;
  }

  #takeMessage(event: Event): void {
    switch (event.type) {
      case "user_message":
        if (this.#held && !this.#firing) {
          for (const message of this.waiting.values()) message.queued &&= !!message.wakeup;
          this.#held = false;
        }
        this.waiting.set(event.seq, { ...event, wakeup: this.#firing });
        this.#firing = undefined;
        break;
      case "wakeup_fired":
        if (!event.skipped) this.#firing = this.#webhooks.has(event.wakeup) ? "webhook" : "schedule";
        break;
      case "message_withdrawn":
        this.waiting.delete(event.message);
        break;
      case "model_request":
        this.#send(() => true);
        this.activity = "thinking";
        break;
      case "summary_request":
      case "compacted":
        this.#send((message) => message.compact === true);
        this.activity = event.type === "compacted" ? "working" : "summarising";
        break;
      case "model_response": {
        const said = (kind: Block["kind"], between: string) =>
          event.blocks
            .flatMap((block) => (block.kind === kind && "text" in block ? block.text : []))
            .join(between);
        const [reasoning, text] = [said("reasoning", "\n\n"), said("text", "")];
        if (reasoning.trim()) this.#add({ kind: "reasoning", text: reasoning });
        if (text.trim()) this.#add({ kind: "reply", text });
        if (text.trim() && this.turn) this.turn.lastReply = text;
        if (event.stop !== "finished")
          this.#notice("warning", event.stop === "length" ? t.cutShort : t.refused);
        this.activity = "working";
        this.compactedAt = undefined;
      }
    }
  }

  #takeCall(event: Event): void {
    if (event.type === "function_call") {
      const call: Call = { id: event.call, name: event.name, arguments: event.arguments, nested: [] };
      const parent = event.parent && this.#open.get(event.parent);
      this.#open.set(call.id, call);
      if (parent) parent.nested.push(call);
      else this.#add({ kind: "call", call });
    }
    const call = "call" in event && event.call && this.#open.get(event.call);
    if (!call) return;
    if (event.type === "tool_dispatch") call.dispatchedAt = event.at;
    if (event.type === "call_parked") call.parked = true;
    if (event.type === "function_response") {
      call.result = event;
      this.#open.delete(call.id);
    }
    // `Ask` shows its own question and answer.
    if (event.type === "question_asked" && call.name !== "Ask") this.#notice("info", event.question);
    if (event.type === "question_answered" && call.name !== "Ask")
      this.#notice("info", t.answered(event.text));
  }

  #takeNews(event: Event): void {
    switch (event.type) {
      case "session_forked":
        this.#notice("info", event.parent ? t.forkedFromSupervisor : t.forked);
        break;
      case "session_sent":
        this.#notice("info", t.movedTo(event.to));
        break;
      case "session_received":
        this.#notice("info", t.movedHere);
        break;
      case "wakeup_set":
        if (event.trigger.type === "webhook") this.#webhooks.add(event.id);
        this.#notice("info", joined(t.wakeupSet(describeTrigger(event.trigger)), event.prompt.slice(0, 200)));
        break;
      case "wakeup_removed":
      case "wakeup_paused":
      case "wakeup_resumed":
        this.#notice("info", t.wakeupChanged[event.type]);
        break;
      case "wakeup_fired":
        if (event.skipped) this.#notice("info", t.wakeupSkipped);
        break;
      case "session_configured":
        if (event.mode) this.#notice("info", t.modeIs(event.mode));
        if (event.model) this.#notice("info", t.modelIs(event.model));
        if (event.graph) this.#notice("info", t.graphIs(event.graph === "visible"));
        break;
      case "compacted":
        this.#notice("info", t.compacted);
        this.compactedAt = event.seq;
        break;
      case "model_retry":
        this.#notice("warning", t.retry(Math.ceil(event.wait_ms / 1000), event.error));
        break;
      case "approval_requested":
        this.#approvals.set(event.seq, wanted(event.permissions));
        break;
      case "approval_answered":
        this.#notice("info", joined(t.granted[event.grant], this.#approvals.get(event.approval)));
        break;
      case "wake":
        this.#notice(
          "info",
          event.text
            .replace(/<\/?rutter>/g, "")
            .trim()
            .split("\n", 1)
            .join(),
        );
        break;
      case "warning":
        this.#notice("warning", event.text);
        break;
      case "resume_blocked":
        this.#notice("warning", event.reason);
        break;
      case "run_interrupted":
        if (event.cause !== "waiting" && event.cause !== "reconfigured") {
          this.#notice("warning", t.interruptions[event.cause]);
        }
        break;
      case "task_changed":
        if (event.change === "started") this.#children.set(event.task, event.child);
        if (event.change === "ended") {
          const [text, child] = [t.taskEnded(event.task, event.state), this.#children.get(event.task)];
          this.#add({ kind: "notice", level: event.state === "failed" ? "warning" : "info", text, child });
        }
    }
  }

  #takeTurn(event: Event): void {
    switch (event.type) {
      case "turn_started": {
        const waiting = [...this.waiting.values()];
        const firing = this.#held ? waiting.find((message) => message.wakeup && message.queued) : undefined;
        const first = firing ?? waiting.find((message) => !message.queued) ?? waiting[0];
        if (first) first.queued = false;
        const [number, prompt] = [this.#done.length + 1, first?.text.slice(0, 60) ?? "…"];
        this.turn = { number, prompt, startedAt: event.at, undone: false, lastReply: "" };
        this.#done.push(this.turn);
        this.#undone = [];
        this.#held = false;
        this.#send(() => true);
        break;
      }
      case "cancel_requested":
        this.cancelling = true;
        break;
      case "turn_ended":
        if (event.outcome === "cancelled") this.#notice("warning", joined(t.cancelled, event.reason));
        if (event.outcome === "failed") this.#notice("error", joined(t.failed, event.reason));
        this.#add({ kind: "end", at: event.at });
        this.#held = event.outcome !== "completed";
        this.turn = undefined;
        this.cancelling = false;
        break;
      case "restore_started":
        this.#restoring = event.direction;
        break;
      case "restore_finished": {
        const undoing = this.#restoring === "undo";
        const turn = (undoing ? this.#done : this.#undone).pop();
        if (!turn) break;
        turn.undone = undoing;
        (undoing ? this.#undone : this.#done).push(turn);
        this.#notice("info", (undoing ? t.undid : t.redid)(turn.prompt));
      }
    }
  }

  #send(isDue: (message: Message) => boolean): void {
    for (const [seq, message] of this.waiting) {
      if (message.queued || !isDue(message)) continue;
      this.waiting.delete(seq);
      this.#add({ kind: "user", message });
    }
  }

  #notice(level: Level, text: string): void {
    this.#add({ kind: "notice", level, text });
  }

  #add(content: Content): void {
    this.entries.push({ ...content, turn: this.turn });
  }
}

function joined(what: string, why: string | null | undefined): string {
  return why ? what + t.colon + why : what;
}
