// Folds a log into what the record shows: turns, steps, their calls as a tree, and everything else as marks.

import type { Event, Price, Usage } from "../host";
import type { EventOf } from "../session";

/** `unknown` runs from the last event before a crash to the recovery. */
export type PhaseKind = "model" | "queued" | "person" | "running" | "unknown";

/** Each phase lasts until the next begins, and the last until `end`, which is missing while it goes on. */
export interface Span {
  start: number;
  end?: number;
  phases: { kind: PhaseKind; from: number }[];
}

export interface Turn extends Span {
  kind: "turn";
  event: EventOf<"turn_started">;
  number: number;
  prompt: string;
  steps: number;
  ended?: EventOf<"turn_ended">;
  undone: boolean;
}

export interface Step extends Span {
  kind: "step";
  event: EventOf<"model_request" | "summary_request">;
  /** As `session/request` counts: retries and summaries too. */
  number: number;
  turn: Turn;
  reply?: EventOf<"model_response" | "summary_response">;
  retry?: EventOf<"model_retry">;
  /** Millionths of a dollar, if the price is known. */
  cost?: number;
  calls: Call[];
  /** The request and all of its calls. */
  whole: Span;
}

export interface Call extends Span {
  kind: "call";
  event: EventOf<"function_call">;
  step: Step;
  depth: number;
  t1?: EventOf<"tool_dispatch">;
  t2?: EventOf<"function_response">;
  parked?: EventOf<"call_parked">;
  /** Approvals and questions, with their answers. */
  dialogue: Event[];
  calls: Call[];
}

export interface Mark {
  kind: "mark";
  event: Event;
}

export type Row = Turn | Step | Call | Mark;

export interface Timeline {
  rows: Row[];
  turns: Turn[];
  steps: Step[];
  calls: number;
}

const begin = (kind: PhaseKind, at: number): Span => ({ start: at, phases: [{ kind, from: at }] });

function enter(span: Span | undefined, kind: PhaseKind, at: number) {
  if (span && span.end === undefined) span.phases.push({ kind, from: at });
}

/** The same sum as the Host's, so that the plot ends at the session's total. */
function costOf(usage: Usage, price: Price): number {
  const plain = Math.max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens);
  const input =
    plain * price.input + usage.cached_tokens * price.cached + usage.cache_write_tokens * price.cache_write;
  return Math.floor((input + usage.output_tokens * price.output) / 1e6);
}

class Fold {
  items: (Turn | Step | Mark)[] = [];
  turns: Turn[] = [];
  steps: Step[] = [];
  calls = 0;
  /** Turns that are not undone, and those that are. A turn is numbered as `session/turns` does. */
  private standing: Turn[] = [];
  private undone: Turn[] = [];
  private open = new Map<string, Call>();
  private approvals = new Map<number, Call>();
  private price: Price | null | undefined;
  private prompts: EventOf<"user_message" | "wake">[] = [];
  private redoing = false;
  private lastAt = 0;

  take(event: Event) {
    this.follow(event);
    if (!this.joinCall(event) && !this.joinStep(event) && !this.joinTurn(event)) {
      // These come by the hundred, and the Graph tab shows them.
      const isRoutine = event.type === "task_changed" && !["started", "ended"].includes(event.change);
      if (!isRoutine) this.items.push({ kind: "mark", event });
    }
    this.lastAt = event.at;
  }

  /** What an event changes, whether or not it gets a row of its own. */
  private follow(event: Event) {
    switch (event.type) {
      case "user_message":
      case "wake":
        this.prompts.push(event);
        break;
      case "message_withdrawn":
        this.prompts = this.prompts.filter((prompt) => prompt.seq !== event.message);
        break;
      case "turn_started":
      case "run_resumed":
        this.price = event.price;
        break;
      case "run_interrupted":
        if (event.cause === "crash") this.crash();
        this.endRequest(event.at);
        break;
      case "context_overflowed":
      case "context_repaired":
      case "turn_ended":
        this.endRequest(event.at);
        break;
      case "restore_started":
        this.redoing = event.direction === "redo";
        break;
      case "restore_finished": {
        const turn = (this.redoing ? this.undone : this.standing).pop();
        if (!turn) break;
        turn.undone = !this.redoing;
        (this.redoing ? this.standing : this.undone).push(turn);
      }
    }
  }

  private crash() {
    enter(this.steps.at(-1), "unknown", this.lastAt);
    for (const call of this.open.values()) {
      const goesOn = call.phases.at(-1)?.kind === "person" || call.t1?.recovery.policy === "tasks";
      if (call.t1 && !goesOn) enter(call, "unknown", this.lastAt);
    }
  }

  private endRequest(at: number) {
    const step = this.steps.at(-1);
    if (step && step.end === undefined) step.end = step.whole.end = at;
  }

  private joinTurn(event: Event): boolean {
    const last = this.turns.at(-1);
    if (event.type === "turn_ended" && last) {
      [last.ended, last.end] = [event, event.at];
      return event.outcome === "completed";
    }
    if (event.type !== "turn_started") return false;
    const first = this.prompts.find((prompt) => !("queued" in prompt && prompt.queued)) ?? this.prompts[0];
    this.prompts = this.prompts.filter((prompt) => prompt !== first);
    const facts = { number: this.standing.length + 1, prompt: first?.text ?? "", steps: 0, undone: false };
    const turn: Turn = { kind: "turn", event, start: event.at, phases: [], ...facts };
    // The message that starts a turn is logged just before it, and reads better under it.
    const own = this.items.at(-1)?.event === first ? this.items.splice(-1) : [];
    this.items.push(turn, ...own);
    this.turns.push(turn);
    this.standing.push(turn);
    this.undone = [];
    return true;
  }

  private joinStep(event: Event): boolean {
    const [turn, last] = [this.turns.at(-1), this.steps.at(-1)];
    if (event.type === "model_request" || event.type === "summary_request") {
      if (!turn) return false;
      this.endRequest(event.at);
      this.prompts = this.prompts.filter((prompt) => "queued" in prompt && prompt.queued);
      const [number, whole] = [this.steps.length + 1, begin("model", event.at)];
      const step: Step = { kind: "step", event, number, turn, calls: [], whole, ...begin("model", event.at) };
      turn.steps += 1;
      this.steps.push(step);
      this.items.push(step);
      return true;
    }
    if (!last) return false;
    if (event.type === "model_retry") {
      last.retry = event;
    } else if (event.type === "model_response" || event.type === "summary_response") {
      last.reply = event;
      if (this.price) last.cost = costOf(event.usage, this.price);
    } else {
      return false;
    }
    this.endRequest(event.at);
    return true;
  }

  private joinCall(event: Event): boolean {
    if (event.type === "function_call") return this.propose(event);
    const named = "call" in event && typeof event.call === "string" ? this.open.get(event.call) : undefined;
    const call = event.type === "approval_answered" ? this.approvals.get(event.approval) : named;
    if (!call) return false;
    switch (event.type) {
      case "tool_dispatch":
        call.t1 = event;
        enter(call, event.recovery.policy === "question" ? "person" : "running", event.at);
        break;
      case "function_response":
        [call.t2, call.end] = [event, event.at];
        this.open.delete(event.call);
        if (this.open.size === 0) call.step.whole.end = event.at;
        break;
      case "call_parked":
        call.parked = event;
        enter(call, "person", event.at);
        return false;
      case "approval_requested":
      case "question_asked":
        this.approvals.set(event.seq, call);
        call.dialogue.push(event);
        enter(call, "person", event.at);
        break;
      default:
        call.dialogue.push(event);
        enter(call, call.t1 ? "running" : "queued", event.at);
    }
    return true;
  }

  private propose(event: EventOf<"function_call">): boolean {
    const step = this.steps.at(-1);
    if (!step) return false;
    const parent = event.parent ? this.open.get(event.parent) : undefined;
    const depth = parent ? parent.depth + 1 : 0;
    const call: Call = {
      kind: "call",
      event,
      step,
      depth,
      dialogue: [],
      calls: [],
      ...begin("queued", event.at),
    };
    (parent ?? step).calls.push(call);
    delete step.whole.end;
    this.open.set(event.call, call);
    this.calls += 1;
    return true;
  }
}

export function timelineOf(events: readonly Event[]): Timeline {
  const fold = new Fold();
  for (const event of events) fold.take(event);
  const rows: Row[] = [];
  const add = (row: Row) => {
    rows.push(row);
    if ("calls" in row) row.calls.forEach(add);
  };
  fold.items.forEach(add);
  return { rows, turns: fold.turns, steps: fold.steps, calls: fold.calls };
}

/** A clock that was set back gives a length of 0, never less. */
export const lengthOf = (span: Span, now: number) => Math.max(0, (span.end ?? now) - span.start);

export function segmentsOf(span: Span, now: number) {
  return span.phases.map(({ kind, from }, index) => {
    const until = span.phases[index + 1]?.from ?? span.end ?? now;
    return { kind, from, length: Math.max(0, until - from) };
  });
}

/** Every event that a row stands for, in the log's order. */
export function eventsOf(row: Row): Event[] {
  const events: (Event | undefined)[] = [row.event];
  if (row.kind === "turn") events.push(row.ended);
  if (row.kind === "step") events.push(row.reply, row.retry);
  if (row.kind === "call") events.push(row.t1, row.t2, row.parked, ...row.dialogue);
  return events.filter((event) => event !== undefined).sort((a, b) => a.seq - b.seq);
}
