import type { SessionId } from "../host";

/** Fills the pane under the tabs, a flex column, and does its own scrolling. */
export function Jobs({ session }: { session: SessionId }) {
  return <p>{session}</p>;
}
