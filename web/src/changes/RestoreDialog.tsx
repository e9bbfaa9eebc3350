import { useRef, useState } from "react";
import { Codes, callAside, type Direction, HostError, type SessionId, useQuery } from "../host";
import { Badge, Button, Callout, complain, Dialog, revealed, Spinner } from "../ui";
import { TONES } from "./Files";
import { t } from "./strings";

export interface Restoring {
  direction: Direction;
  turns: number;
  /** How many turns the session had when the person asked. */
  from: number;
}

/** Neither a restore nor a fork has an id, so one whose reply is lost must not be sent again. */
export function failureWords(error: unknown): string {
  if (error instanceof HostError && error.code === Codes.disconnected) return t.unsure;
  return error instanceof Error ? error.message : String(error);
}

export function restoreName({ direction, turns }: Omit<Restoring, "from">): string {
  return turns > 1 ? t.rewind(turns) : t[direction];
}

/** Shows what an undo, a redo or a rewind would do, and does it once at most. */
export function RestoreDialog({
  session,
  onClose,
  ...restoring
}: Restoring & { session: SessionId; onClose(): void }) {
  const { direction, turns, from } = restoring;
  const [outcome, setOutcome] = useState<"working" | { failed: boolean; text: string }>();
  const preview = useQuery("session/changes", outcome ? null : { session, direction, turns }, {
    aside: true,
  });
  const changes = preview.data;

  const body = useRef<HTMLDivElement>(null);
  // The person may have closed the dialog meanwhile, and must still be told.
  const tell = (failed: boolean, text: string) =>
    body.current ? setOutcome({ failed, text }) : complain(text);

  const restore = async () => {
    setOutcome("working");
    const left = new Set<string>();
    let done = 0;
    try {
      for (; done < turns; done++) {
        // The Host restores whichever turn is last, which must be the one that was shown.
        const standing = await callAside("session/turns", { session });
        if (standing.length !== from + (direction === "undo" ? -done : done)) throw new Error(t.moved);
        const result = await callAside("session/restore", { session, direction });
        for (const line of result.not_restored) if (!changes?.not_restored.includes(line)) left.add(line);
      }
      if (left.size > 0) tell(false, [t.notRestored, ...left].join("\n"));
      else if (body.current) onClose();
    } catch (error) {
      tell(true, (done > 0 ? `${t.progress(done, turns)}\n` : "") + failureWords(error));
    }
  };

  const footer = (
    <>
      <Button onClick={onClose}>{outcome ? t.close : t.cancel}</Button>
      {!outcome && (
        <Button kind="primary" disabled={!changes || changes.conflicts.length > 0} onClick={restore}>
          {restoreName(restoring)}
        </Button>
      )}
    </>
  );
  const span = direction === "undo" ? t.span(from - turns + 1, from) : t.span(from + 1, from + turns);
  return (
    <Dialog title={`${restoreName(restoring)} · ${span}`} onClose={onClose} footer={footer}>
      <div className="stack" ref={body}>
        <p className="muted">{t.explain[direction]}</p>
        {typeof outcome === "object" && (
          <Callout tone={outcome.failed ? "bad" : "warn"}>{revealed(outcome.text)}</Callout>
        )}
        {preview.error && <Callout tone="bad">{preview.error.message}</Callout>}
        {(outcome === "working" || !(outcome || changes || preview.error)) && <Spinner />}
        {changes && (
          <>
            {changes.conflicts.length > 0 && (
              <Callout tone="bad">{revealed([t.conflicts, "", ...changes.conflicts].join("\n"))}</Callout>
            )}
            <ul className="restored-files">
              {changes.files.map(({ path, action }) => (
                <li key={path} className="row">
                  <Badge tone={TONES[action]}>{t.will[action]}</Badge>
                  <code>{revealed(path)}</code>
                </li>
              ))}
              {changes.files.length === 0 && <li>{t.noFiles}</li>}
              {changes.more_files > 0 && <li>{t.moreFiles(changes.more_files)}</li>}
            </ul>
            {changes.not_restored.length > 0 && (
              <Callout tone="warn">{revealed([t.notRestored, ...changes.not_restored].join("\n"))}</Callout>
            )}
          </>
        )}
      </div>
    </Dialog>
  );
}
