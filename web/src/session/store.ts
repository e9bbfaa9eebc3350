import {
  type CallId,
  Codes,
  call,
  type Delta,
  type Event,
  type HostError,
  link,
  type Notification,
  onNotification,
  type SessionId,
  type State,
} from "../host";
import { Signal } from "../signal";

/** So many of the last events are shown while a longer log loads. */
const TAIL_EVENTS = 200;
/** Of a running call's output. */
const KEPT_CHARACTERS = 16_384;
/** Changes that come within this time are shown together. */
const BATCH_MS = 25;

/** A field keeps its identity until it changes. */
export interface SessionView {
  /** The whole log in order, and empty until `loaded`. Afterwards it only grows. */
  events: readonly Event[];
  loaded: boolean;
  /** The end of a long log, until `loaded`. */
  tail: readonly Event[];
  /** Asked for again after every event, so it may be a little behind or ahead. */
  state?: State;
  /** The reply that is arriving. */
  reply?: { text: string; reasoning: string };
  /** The end of what each running call has printed. */
  outputs: ReadonlyMap<CallId, string>;
  /** Why the session cannot be read, or cannot go on. */
  problem?: string;
}

/** Follows one session while it has users, and takes each event once, through any number of reconnections. */
export class SessionStore {
  readonly view = new Signal<SessionView>({ events: [], loaded: false, tail: [], outputs: new Map() });
  readonly #session: SessionId;
  readonly #log: Event[] = [];
  #next = this.view.get();
  #timer: number | undefined;
  #users = 0;
  #stopListening: (() => void)[] = [];
  /** Counts connections and departures, so that work begun for an earlier one stops. */
  #epoch = 0;
  #subscribed = false;
  #asking: "no" | "yes" | "again" = "no";

  constructor(session: SessionId) {
    this.#session = session;
  }

  get wasLeft(): boolean {
    return this.#users === 0 && this.#epoch > 0;
  }

  readonly use = (onChange: () => void): (() => void) => {
    const stop = this.view.subscribe(onChange);
    if (this.#users++ === 0) {
      this.#stopListening = [link.subscribe(() => this.#join()), onNotification((news) => this.#hear(news))];
      this.#join();
    }
    return () => {
      stop();
      if (--this.#users > 0) return;
      this.#epoch++;
      for (const stopListening of this.#stopListening) stopListening();
      call("session/unsubscribe", { session: this.#session }).catch(() => {});
    };
  };

  get #seen(): number {
    return this.#log.at(-1)?.seq ?? 0;
  }

  async #join(): Promise<void> {
    const epoch = ++this.#epoch;
    const session = this.#session;
    this.#subscribed = false;
    // A new subscription sends the reply from its start.
    this.#change({ reply: undefined });
    if (link.get().status !== "open") return;
    try {
      this.#change({ problem: undefined });
      if (this.#log.length === 0) await this.#showTail();
      // What the session asks and has spent need not wait for the rest of its log.
      this.refresh();
      let after: number | null | undefined = this.#seen;
      while (after != null) {
        const page = await this.#read(after);
        if (epoch !== this.#epoch) return;
        for (const event of page.events) this.#take(event);
        if (page.unreadable.length > 0) this.#change({ problem: page.unreadable[0] });
        after = page.after;
      }
      this.#change({ loaded: true, tail: [] });
      this.#subscribed = true;
      await call("session/subscribe", { session, after: this.#seen });
      this.refresh();
    } catch (error) {
      this.#fail(error as HostError);
    }
  }

  #read(after: number) {
    return call("session/events", { session: this.#session, after });
  }

  async #showTail(): Promise<void> {
    const head = await call("session/head", { session: this.#session });
    if (head.seq < 4 * TAIL_EVENTS) return;
    const page = await this.#read(head.seq - TAIL_EVENTS);
    if ((page.after ?? 0) >= head.seq) this.#change({ tail: page.events });
  }

  #hear({ method, params }: Notification): void {
    if (!this.#subscribed || !("session" in params) || params.session !== this.#session) return;
    if (method === "session/delta") this.#stream(params.delta);
    if (method === "session/halted") this.#change({ problem: params.reason, reply: undefined });
    if (method === "session/event") this.#take(params.event);
    if (method !== "session/delta") this.refresh();
  }

  #take(event: Event): void {
    if (event.seq <= this.#seen) return;
    this.#log.push(event);
    switch (event.type) {
      case "turn_started":
      case "run_resumed":
        if (this.#subscribed) this.#change({ problem: undefined });
        break;
      case "model_request":
      case "model_response":
      case "model_retry":
      case "summary_request":
      case "run_interrupted":
      case "turn_ended":
        this.#change({ reply: undefined });
        break;
      case "function_response":
        if (this.#next.outputs.has(event.call)) {
          this.#change({ outputs: new Map([...this.#next.outputs].filter(([id]) => id !== event.call)) });
        }
    }
    this.#change({});
  }

  #stream(delta: Delta): void {
    if (delta.kind === "output") {
      const output = ((this.#next.outputs.get(delta.call) ?? "") + delta.text).slice(-KEPT_CHARACTERS);
      this.#change({ outputs: new Map(this.#next.outputs).set(delta.call, output) });
    } else {
      const reply = this.#next.reply ?? { text: "", reasoning: "" };
      this.#change({ reply: { ...reply, [delta.kind]: reply[delta.kind] + delta.text } });
    }
  }

  /** Asks for the state, with one request under way at most. */
  async refresh(): Promise<void> {
    if (this.#asking !== "no") {
      this.#asking = "again";
      return;
    }
    this.#asking = "yes";
    await call("session/state", { session: this.#session }).then(
      (state) => this.#change({ state }),
      (error) => this.#fail(error),
    );
    const again = (this.#asking as string) === "again";
    this.#asking = "no";
    if (again) this.refresh();
  }

  #fail(error: HostError): void {
    if (error.code !== Codes.disconnected) this.#change({ problem: error.message, loaded: true, tail: [] });
  }

  #change(change: Partial<SessionView>): void {
    this.#next = { ...this.#next, ...change };
    this.#timer ??= window.setTimeout(() => {
      this.#timer = undefined;
      if (this.#next.loaded && this.#next.events.length < this.#log.length) {
        this.#next = { ...this.#next, events: [...this.#log] };
      }
      this.view.set(this.#next);
    }, BATCH_MS);
  }
}
