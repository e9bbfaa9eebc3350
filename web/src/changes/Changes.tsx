import "./changes.css";
import { FileDiff, GitBranch, Redo2, Undo2 } from "lucide-react";
import { useMemo, useState } from "react";
import { type Event, type SessionId, useLink, useQuery } from "../host";
import { useSession } from "../session";
import { fork } from "../sessions/actions";
import { Button, Callout, classes, Empty, Spinner } from "../ui";
import { Files } from "./Files";
import { RestoreDialog, type Restoring, restoreName } from "./RestoreDialog";
import { t } from "./strings";

const WHILE_RUNNING_MS = 2000;

/** How many turns can be redone, and the last event that changed the list of turns. */
function pastOf(events: readonly Event[]): { undone: number; version: number } {
  let [undone, version, step] = [0, 0, 0];
  for (const event of events) {
    switch (event.type) {
      case "restore_started":
        step = event.direction === "undo" ? 1 : -1;
        break;
      case "restore_finished":
        [undone, version] = [undone + step, event.seq];
        break;
      case "turn_started":
      case "turn_ended":
      case "session_forked":
      case "session_imported":
      case "session_received":
        if (event.type !== "turn_ended") undone = 0;
        version = event.seq;
    }
  }
  return { undone, version };
}

export function Changes({ session }: { session: SessionId }) {
  return <SessionChanges key={session} session={session} />;
}

function SessionChanges({ session }: { session: SessionId }) {
  const { events, state } = useSession(session);
  const { canControl, status: link } = useLink();
  const { undone, version } = useMemo(() => pastOf(events), [events]);
  const { data: turns, error } = useQuery("session/turns", { session }, { refresh: version });
  const [chosen, setChosen] = useState<number>();
  const [restoring, setRestoring] = useState<Restoring>();

  const status = state?.summary.status;
  const busy = status !== "idle" && status !== "interrupted";
  const last = turns?.length ?? 0;
  const first = turns?.find((turn) => turn.number === chosen) ?? turns?.at(-1);
  const count = first ? last - first.number + 1 : 0;
  const changes = useQuery(
    "session/changes",
    first?.can_undo ? { session, direction: "undo", turns: count } : null,
    {
      aside: true,
      refresh: version,
      everyMs: status === "running" ? WHILE_RUNNING_MS : undefined,
    },
  );

  const restoreButton = (wanted: Omit<Restoring, "from">) => (
    <Button
      icon={wanted.direction === "undo" ? Undo2 : Redo2}
      disabled={busy || link !== "open"}
      title={busy ? t.busy : undefined}
      onClick={() => setRestoring({ ...wanted, from: last })}
    >
      {restoreName(wanted)}
    </Button>
  );

  if (error) return <Callout tone="bad">{error.message}</Callout>;
  if (!turns) return null;
  return (
    <div className="split changes">
      {first && (
        <nav aria-label={t.turns}>
          {turns.toReversed().map(({ number, prompt }) => (
            <button
              key={number}
              type="button"
              className={classes("choice", number >= first.number && "included")}
              aria-current={number === first.number}
              onClick={() => setChosen(number === last ? undefined : number)}
            >
              <b>{number}</b>
              <span className="truncate">{prompt}</span>
            </button>
          ))}
        </nav>
      )}
      <div className="split-detail changes-main">
        <header className="row">
          <h2>{first && t.span(first.number, last)}</h2>
          <span className="grow truncate muted">
            {[
              changes.data && t.files(changes.data.files.length + changes.data.more_files),
              undone > 0 && t.undone(undone),
            ]
              .filter(Boolean)
              .join(" · ")}
          </span>
          {canControl && (
            <div className="row">
              {first?.ended && (
                <Button
                  icon={GitBranch}
                  title={t.forkHint(first.number)}
                  disabled={link !== "open"}
                  onClick={() => fork(session, first.number)}
                >
                  {t.fork}
                </Button>
              )}
              {undone > 0 && restoreButton({ direction: "redo", turns: 1 })}
              {first?.can_undo && restoreButton({ direction: "undo", turns: count })}
            </div>
          )}
        </header>
        <div className="stack">
          {!first?.can_undo && (
            <Empty icon={FileDiff} title={first ? t.fixed : t.empty}>
              {first ? t.fixedHint : t.emptyHint}
            </Empty>
          )}
          {changes.error && <Callout tone="warn">{changes.error.message}</Callout>}
          {changes.data ? <Files changes={changes.data} /> : first?.can_undo && !changes.error && <Spinner />}
        </div>
      </div>
      {restoring && (
        <RestoreDialog session={session} {...restoring} onClose={() => setRestoring(undefined)} />
      )}
    </div>
  );
}
