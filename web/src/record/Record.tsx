import "./record.css";
import { ScrollText, SearchX, ShieldCheck, X } from "lucide-react";
import { useDeferredValue, useMemo, useState } from "react";
import { callAside, type SessionId } from "../host";
import { useSession } from "../session";
import { Button, Callout, Empty, Spinner, Tabs } from "../ui";
import { Inspector } from "./Inspector";
import { Plots } from "./Plots";
import { RequestDialog } from "./RequestDialog";
import { t } from "./strings";
import { eventsOf, type Row, timelineOf } from "./timeline";
import { useNow } from "./useNow";
import { type Scale, Waterfall } from "./Waterfall";
import { wordsOf } from "./words";

/** In a turn of more steps, a step is too thin to read on the turn's scale. */
const FEW_STEPS = 16;
const SCALES = [
  { id: "turn", label: t.byTurn },
  { id: "step", label: t.byStep },
] as const;

function matching(rows: Row[], filter: string): Row[] {
  const wanted = filter.trim().toLowerCase();
  if (!wanted) return rows;
  if (/^#\d+$/.test(wanted))
    return rows.filter((row) => eventsOf(row).some(({ seq }) => `#${seq}` === wanted));
  return rows.filter((row) => {
    const { title, text, badge = "" } = wordsOf(row);
    return `${title} ${text} ${badge}`.toLowerCase().includes(wanted);
  });
}

export function Record({ session }: { session: SessionId }) {
  return <SessionRecord key={session} session={session} />;
}

function SessionRecord({ session }: { session: SessionId }) {
  const { events, loaded, state } = useSession(session);
  const timeline = useMemo(() => timelineOf(events), [events]);
  const [filter, setFilter] = useState("");
  const settledFilter = useDeferredValue(filter);
  const rows = useMemo(() => matching(timeline.rows, settledFilter), [timeline, settledFilter]);
  const [selected, setSelected] = useState<number>();
  const [request, setRequest] = useState<number>();
  const [chosenScale, setScale] = useState<Scale>();
  const [verdict, setVerdict] = useState<{ tone: "good" | "bad"; text: string } | "pending">();

  const live = state?.summary.status === "running" || state?.summary.status === "waiting";
  const clock = useNow(live);
  const now = Math.max(live ? clock : 0, events.at(-1)?.at ?? 0);
  const scale = chosenScale ?? (timeline.turns.some((turn) => turn.steps > FEW_STEPS) ? "step" : "turn");
  const inspected = timeline.rows.find((row) => row.event.seq === selected);

  const verify = () => {
    setVerdict("pending");
    callAside("session/verify", { session }).then(
      ({ seq, digest }) => setVerdict({ tone: "good", text: t.verified(seq, digest.slice(0, 16)) }),
      (error: Error) => setVerdict({ tone: "bad", text: error.message }),
    );
  };

  if (!loaded) {
    return (
      <div className="empty">
        <Spinner />
      </div>
    );
  }
  if (events.length === 0) return <Empty icon={ScrollText} title={t.empty} />;
  return (
    <div className="record">
      <div className="record-main">
        <Plots steps={timeline.steps} onSelect={setSelected} />
        <div className="row record-tools">
          <input
            className="input"
            type="search"
            aria-label={t.filter}
            placeholder={t.filter}
            value={filter}
            onChange={({ target }) => setFilter(target.value)}
          />
          <span className="grow truncate muted">
            {t.totals(events.length, timeline.steps.length, timeline.calls)}
          </span>
          <Tabs label={t.scale} tabs={SCALES} value={scale} onChange={(id) => setScale(id)} />
          <Button icon={ShieldCheck} disabled={verdict === "pending"} onClick={verify}>
            {t.verify}
          </Button>
        </div>
        {typeof verdict === "object" && (
          <Callout
            tone={verdict.tone}
            action={
              <Button kind="ghost" small icon={X} label={t.close} onClick={() => setVerdict(undefined)} />
            }
          >
            {verdict.text}
          </Callout>
        )}
        {rows.length > 0 ? (
          <Waterfall
            rows={rows}
            selected={selected}
            onSelect={setSelected}
            scale={scale}
            now={now}
            live={live}
          />
        ) : (
          <Empty icon={SearchX} title={t.noMatch} />
        )}
      </div>
      {inspected && (
        <Inspector row={inspected} now={now} onRequest={setRequest} onClose={() => setSelected(undefined)} />
      )}
      {request !== undefined && (
        <RequestDialog
          session={session}
          number={request}
          last={timeline.steps.length}
          onChange={setRequest}
        />
      )}
    </div>
  );
}
