import type { Notification } from "../../generated/protocol";
import { Signal, useSignal } from "../signal";
import { Connection, disconnected, isRefused, type Method, type Params, type Result } from "./connection";

const RETRY_MS = { first: 250, most: 3000 };
/** A gateway answers these at once. Any other may wait for a worker, and must not hold them up. */
const PROMPT =
  /^(session\/(list|state|head|events|subscribe|unsubscribe|turns|context)|blob\/get|job\/.*|wakeup\/list)$/;

export interface Link {
  status: "connecting" | "open" | "lost" | "refused";
  /** False for a watch token: show nothing that would change a session. */
  canControl: boolean;
  /** A fleet has no folders or settings of the person's. */
  onFleet?: boolean;
}

export const link = new Signal<Link>({ status: "connecting", canControl: false });
/** How many of the person's requests wait for a worker. */
export const awaitingWorker = new Signal(0);
const listeners = new Set<(notification: Notification) => void>();
let main: Connection | undefined;

/** Keeps the page connected, for as long as the Host accepts its token. */
export function connect(retryMs = RETRY_MS.first): void {
  let wait = retryMs;
  const connection = new Connection(
    (notification) => {
      if (notification.method !== "fleet/waiting") for (const listener of listeners) listener(notification);
    },
    async () => {
      main = undefined;
      link.set({ ...link.get(), status: "lost" });
      if (await isRefused()) link.set({ status: "refused", canControl: false });
      else setTimeout(() => connect(Math.min(wait * 2, RETRY_MS.most)), wait);
    },
  );
  connection.call("client/hello", {}).then(
    ({ access, tenant }) => {
      main = connection;
      wait = RETRY_MS.first;
      link.set({ status: "open", canControl: access !== "watch", onFleet: !!tenant });
    },
    () => connection.close(),
  );
}

export function useLink(): Link {
  return useSignal(link);
}

export function onNotification(listener: (notification: Notification) => void): () => void {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

/** Rejects with a `HostError`. Every other `call` waits for this one, so a slow request uses `callAside`. */
export function call<M extends Method>(method: M, params: Params<M>): Promise<Result<M>> {
  if (!main) return Promise.reject(disconnected());
  if (!link.get().onFleet || PROMPT.test(method)) return main.call(method, params);
  let waits = 0;
  const count = (now: number) => {
    awaitingWorker.set(awaitingWorker.get() + now - waits);
    waits = now;
  };
  return callAside(method, params, () => count(1)).finally(() => count(0));
}

/** As `call`, on a connection of its own. */
export function callAside<M extends Method>(
  method: M,
  params: Params<M>,
  onWait?: () => void,
): Promise<Result<M>> {
  if (!main) return Promise.reject(disconnected());
  const connection = new Connection(({ method }) => method === "fleet/waiting" && onWait?.());
  return connection.call(method, params).finally(() => connection.close());
}

/** The id of an input, which makes sending it again harmless. */
export function newId(): string {
  return [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(36)).join("-");
}
