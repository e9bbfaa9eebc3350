import type { Notification, RpcError, Rutter } from "../../generated/protocol";
import { strings } from "../i18n";
import { store, stored } from "../stored";

export type Method = keyof Rutter["methods"];
export type Params<M extends Method> = Rutter["methods"][M]["params"];
export type Result<M extends Method> = Rutter["methods"][M]["result"];

interface Wire {
  send(text: string): void;
  close(): void;
}

declare global {
  interface Window {
    /** The desktop app's way to the Host. */
    rutterBridge?: {
      connect(onFrame: (text: string) => void, onClose: () => void): Wire;
      /** Has the app ask the user whether the session may use the screen. */
      askForScreen(session: string, title: string): void;
    };
  }
}

export const Codes = { disconnected: 0, noModel: 2, notFound: 3, busy: 4, noTurn: 5 } as const;

/** `message` is fit to show. */
export class HostError extends Error {
  readonly code: number;

  constructor({ code, message }: RpcError) {
    super(message);
    this.code = code;
  }
}

const t = strings({ lost: "The Host is not connected." }, { lost: "未连接到 Host。" });

export function disconnected(): HostError {
  return new HostError({ code: Codes.disconnected, message: t.lost });
}

/** Moves the token out of the address bar, from where it would be copied and shown. */
function takeToken(): string {
  const given = new URLSearchParams(location.search).get("token");
  if (!given) return stored("token") ?? "";
  store("token", given);
  history.replaceState(null, "", location.pathname + location.hash);
  return given;
}

const token = takeToken();

function openSocket(onFrame: (text: string) => void, onClose: () => void): Wire {
  const socket = new WebSocket(
    `${location.origin.replace("http", "ws")}/ws?${new URLSearchParams({ token })}`,
  );
  const early: string[] = [];
  socket.onopen = () => {
    for (const text of early.splice(0)) socket.send(text);
  };
  socket.onmessage = ({ data }) => onFrame(data);
  socket.onclose = onClose;
  return {
    send: (text) => (socket.readyState === WebSocket.CONNECTING ? early.push(text) : socket.send(text)),
    close: () => socket.close(),
  };
}

/** A socket that fails does not say why, but the page's own address does. */
export async function isRefused(): Promise<boolean> {
  if (window.rutterBridge) return false;
  const response = await fetch(`/?${new URLSearchParams({ token })}`, { cache: "no-store" }).catch(
    () => null,
  );
  return response?.status === 401;
}

/** A gateway says so when a request has waited a while for a worker. */
export type News = Notification | { method: "fleet/waiting" };

type Frame = News | { id: number; result?: unknown; error?: RpcError };

/** One connection, whose requests are answered in order. It never reconnects. */
export class Connection {
  readonly #wire: Wire;
  readonly #pending = new Map<number, { resolve(result: unknown): void; reject(error: HostError): void }>();
  #lastId = 0;
  #closed = false;

  constructor(onNotification?: (notification: News) => void, onClose?: () => void) {
    const receive = (text: string) => {
      const frame: Frame = JSON.parse(text);
      if ("method" in frame) return onNotification?.(frame);
      const waiter = this.#pending.get(frame.id);
      this.#pending.delete(frame.id);
      if (frame.error) waiter?.reject(new HostError(frame.error));
      else waiter?.resolve(frame.result);
    };
    const closed = () => {
      this.#closed = true;
      for (const waiter of this.#pending.values()) waiter.reject(disconnected());
      onClose?.();
    };
    this.#wire = window.rutterBridge?.connect(receive, closed) ?? openSocket(receive, closed);
  }

  call<M extends Method>(method: M, params: Params<M>): Promise<Result<M>> {
    if (this.#closed) return Promise.reject(disconnected());
    const id = ++this.#lastId;
    return new Promise((resolve, reject) => {
      this.#pending.set(id, { resolve, reject });
      // Half a surrogate pair is not text, and the Host would refuse the whole frame.
      const whole = (_: string, value: unknown) =>
        typeof value === "string" ? value.replace(/\p{Surrogate}/gu, "\ufffd") : value;
      this.#wire.send(JSON.stringify({ jsonrpc: "2.0", id, method, params }, whole));
    });
  }

  close(): void {
    this.#wire.close();
  }
}
