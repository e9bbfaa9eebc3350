import { useMemo, useSyncExternalStore } from "react";
import type { Caller, Event, SessionId, State } from "../host";
import { SessionStore, type SessionView } from "./store";

export type { SessionView };
export type EventOf<T extends Event["type"]> = Extract<Event, { type: T }>;

/** Sessions that are not shown, but whose events are kept for a quick return. */
const KEPT_SESSIONS = 8;
const stores = new Map<SessionId, SessionStore>();

function storeOf(session: SessionId): SessionStore {
  const found = stores.get(session);
  if (found) return found;
  const idle = [...stores].filter(([, store]) => store.wasLeft);
  for (const [id] of idle.slice(0, -KEPT_SESSIONS)) stores.delete(id);
  const store = new SessionStore(session);
  stores.set(session, store);
  return store;
}

/** A session's events, state and deltas. All who follow one session share one subscription. */
export function useSession(session: SessionId): SessionView {
  const store = useMemo(() => storeOf(session), [session]);
  return useSyncExternalStore(store.use, store.view.get);
}

/** An imported session has no folder: the one that its file names grants nothing here. */
export function callerOf(state: State | undefined): Caller {
  return { directory: state?.summary.workspace || undefined };
}
