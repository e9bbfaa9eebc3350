import "./sessions.css";
import { AlarmClock, Archive, Plus, Search } from "lucide-react";
import { useState } from "react";
import { type Listed, type SessionId, type Summary, useLink, useQuery } from "../host";
import { href } from "../route";
import { useSignal } from "../signal";
import { Badge, Button, baseName, Callout, classes, formatWhen, isComposing, Spinner } from "../ui";
import { listChanges, SessionMenu } from "./actions";
import { t } from "./strings";

const PAGE = 100;
/** The Host sends no news of the list. */
const POLL_MS = 2000;

/** Nothing, for a session at rest. */
export function StatusBadge({ summary: { status, archived, damage, away } }: { summary: Summary }) {
  if (damage) return <Badge tone="bad">{t.damaged}</Badge>;
  if (away) return <Badge>{t.moved}</Badge>;
  if (status === "running") return <Badge tone="accent">{t.status.running}</Badge>;
  if (status !== "idle") return <Badge tone="warn">{t.status[status]}</Badge>;
  return archived ? <Badge>{t.archived}</Badge> : null;
}

function Row({ listed, current }: { listed: Listed; current: boolean }) {
  const { canControl } = useLink();
  const { id: session, title, excerpt, status, archived, damage, updated_at } = listed;
  const atRest = status === "idle" && !archived && !damage && !listed.away;
  return (
    <li className={classes("session-row", current && "current")}>
      <a href={href({ page: "session", session })} aria-current={current ? "page" : undefined} title={title}>
        <span className="row">
          <span className="grow truncate">{title || t.untitled}</span>
          {listed.has_wakeups && <AlarmClock role="img" aria-label={t.hasWakeups} />}
          {atRest && <time>{formatWhen(updated_at)}</time>}
          {status === "running" ? <Spinner /> : <StatusBadge summary={listed} />}
        </span>
        {excerpt && <small className="truncate">{excerpt}</small>}
      </a>
      {canControl && <SessionMenu session={session} summary={listed} />}
    </li>
  );
}

export function SessionList({ current }: { current?: SessionId }) {
  const { canControl, onFleet } = useLink();
  const [search, setSearch] = useState("");
  const [archived, setArchived] = useState(false);
  const [limit, setLimit] = useState(PAGE);
  const { data, error } = useQuery(
    "session/list",
    { search: search.trim() || null, archived, limit, hide_tasks: true },
    { everyMs: POLL_MS, refresh: useSignal(listChanges) },
  );
  // The last answer stays while the next is on its way.
  const [sessions, setSessions] = useState(data);
  if (data && data !== sessions) setSessions(data);

  const projects = new Map<string, Listed[]>();
  for (const listed of sessions ?? []) {
    // On a fleet, each session has a copy of its own.
    const project = onFleet ? baseName(listed.workspace) : listed.workspace;
    projects.set(project, [...(projects.get(project) ?? []), listed]);
  }

  return (
    <>
      <search className="session-search">
        <Search />
        <input
          id="search"
          type="search"
          aria-label={t.search}
          placeholder={t.search}
          value={search}
          onChange={(event) => setSearch(event.target.value)}
          onKeyDown={(event) => {
            if (event.key === "Enter" && !isComposing(event))
              document.querySelector<HTMLElement>(".session-row a")?.click();
          }}
        />
        <Button
          kind="ghost"
          small
          icon={Archive}
          label={t.showArchived}
          aria-pressed={archived}
          onClick={() => setArchived(!archived)}
        />
      </search>
      <nav className="session-list" aria-label={t.sessions}>
        {error && <Callout tone="bad">{error.message}</Callout>}
        {sessions?.length === 0 && <p className="muted">{search.trim() ? t.noMatch : t.none}</p>}
        {[...projects].map(([folder, members]) => (
          <section key={folder}>
            <header>
              <h2 className="grow truncate" title={folder}>
                {baseName(folder)}
              </h2>
              {canControl && !onFleet && (
                <a
                  className="button ghost small square"
                  href={href({ page: "new", folder })}
                  aria-label={t.newIn(baseName(folder))}
                >
                  <Plus />
                </a>
              )}
            </header>
            <ul>
              {members.map((listed) => (
                <Row key={listed.id} listed={listed} current={listed.id === current} />
              ))}
            </ul>
          </section>
        ))}
        {sessions?.length === limit && (
          <Button kind="ghost" small onClick={() => setLimit(limit + PAGE)}>
            {t.more}
          </Button>
        )}
      </nav>
    </>
  );
}
