import type { SessionId } from "./host";
import { Signal, useSignal } from "./signal";

export const TABS = ["chat", "record", "graph", "changes", "jobs", "wakeups"] as const;
export type Tab = (typeof TABS)[number];

export type Route =
  | { page: "new"; folder?: string }
  | { page: "settings" | "wakeups" }
  | { page: "session"; session: SessionId; tab?: Tab };

export function href(route: Route): string {
  switch (route.page) {
    case "new":
      return route.folder ? `#/new?${new URLSearchParams({ folder: route.folder })}` : "#/new";
    case "settings":
    case "wakeups":
      return `#/${route.page}`;
    case "session":
      return `#/session/${route.session}${route.tab && route.tab !== "chat" ? `/${route.tab}` : ""}`;
  }
}

export function navigate(route: Route): void {
  location.hash = href(route);
}

function current(): Route {
  const [path = "", query] = location.hash.split("?");
  const [, page, session, tab] = path.split("/");
  if (page === "settings" || page === "wakeups") return { page };
  if (page === "session" && session) return { page, session, tab: TABS.find((known) => known === tab) };
  return { page: "new", folder: new URLSearchParams(query).get("folder") ?? undefined };
}

const route = new Signal(current());
addEventListener("hashchange", () => route.set(current()));

export function useRoute(): Route {
  return useSignal(route);
}
