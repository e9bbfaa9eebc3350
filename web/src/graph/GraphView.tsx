import "./graph.css";
import {
  Ban,
  CircleCheck,
  CircleDashed,
  CircleStop,
  CircleX,
  Hand,
  LoaderCircle,
  Maximize,
  Pencil,
  Workflow,
  ZoomIn,
  ZoomOut,
} from "lucide-react";
import { type KeyboardEvent, useMemo, useRef, useState } from "react";
import type { SessionId, Task } from "../host";
import { useNow } from "../record/useNow";
import { navigate } from "../route";
import { useSession } from "../session";
import { Badge, Button, classes, Empty, formatCount, formatDuration, type Tone } from "../ui";
import { layOut, NODE, type Node, neighbour } from "./layout";
import { t } from "./strings";

type Look = keyof typeof t.states;

const LOOKS = {
  running: { icon: LoaderCircle, tone: "accent" },
  waiting: { icon: Hand, tone: "warn" },
  pending: { icon: CircleDashed, tone: "plain" },
  completed: { icon: CircleCheck, tone: "good" },
  failed: { icon: CircleX, tone: "bad" },
  blocked: { icon: Ban, tone: "plain" },
  stopped: { icon: CircleStop, tone: "plain" },
} satisfies Record<Look, { icon: unknown; tone: Tone }>;
const ZOOM = { least: 0.2, most: 1.5, step: 1.25 };

const lookOf = (task: Task): Look => (task.state === "running" && task.needs_person ? "waiting" : task.state);
const tokensOf = ({ usage }: Task) => usage.input_tokens + usage.output_tokens;

export function GraphView({ session }: { session: SessionId }) {
  const { state, events } = useSession(session);
  const live = state?.summary.status === "running" || state?.summary.status === "waiting";
  const clock = useNow(live);
  if (!state) return null;
  if (state.graph.tasks.length === 0) {
    return (
      <Empty icon={Workflow} title={t.empty}>
        {t.emptyHint}
      </Empty>
    );
  }
  return <Diagram key={session} tasks={state.graph.tasks} now={live ? clock : (events.at(-1)?.at ?? 0)} />;
}

function Diagram({ tasks, now }: { tasks: Task[]; now: number }) {
  const layout = useMemo(() => layOut(tasks), [tasks]);
  const pane = useRef<HTMLDivElement>(null);
  const [zoom, setZoom] = useState(1);
  const [currentId, setCurrentId] = useState<string>();
  const current = layout.nodes.find(({ task }) => task.spec.id === currentId);

  const zoomTo = (wanted: number) => setZoom(Math.max(ZOOM.least, Math.min(ZOOM.most, wanted)));
  const fit = () => {
    const { clientWidth = 0, clientHeight = 0 } = pane.current ?? {};
    zoomTo(Math.min(1, clientWidth / layout.width, clientHeight / layout.height));
  };
  const move = (event: KeyboardEvent, from: Node) => {
    const to = neighbour(layout, from, event.key);
    if (!to) return;
    event.preventDefault();
    pane.current?.querySelectorAll("button")[layout.nodes.indexOf(to)]?.focus();
  };

  return (
    <div className="graph">
      <div className="row graph-tools">
        <div className="row grow">
          {(Object.keys(LOOKS) as Look[]).map((look) => {
            const count = tasks.filter((task) => lookOf(task) === look).length;
            return (
              count > 0 && <Badge key={look} tone={LOOKS[look].tone}>{`${t.states[look]} ${count}`}</Badge>
            );
          })}
          <span className="muted">
            {t.tokens(formatCount(tasks.reduce((sum, task) => sum + tokensOf(task), 0)))}
          </span>
        </div>
        <Button
          kind="ghost"
          small
          icon={ZoomOut}
          label={t.zoomOut}
          onClick={() => zoomTo(zoom / ZOOM.step)}
        />
        <Button kind="ghost" small icon={ZoomIn} label={t.zoomIn} onClick={() => zoomTo(zoom * ZOOM.step)} />
        <Button kind="ghost" small icon={Maximize} label={t.fit} onClick={fit} />
      </div>
      <div className="graph-pane" ref={pane}>
        <figure aria-label={t.diagram} style={{ width: layout.width, height: layout.height, zoom }}>
          <svg width={layout.width} height={layout.height} aria-hidden="true">
            {layout.edges.map(({ from, to, path }, index) => (
              <path
                key={index}
                d={path}
                className={classes(
                  from.task.state !== "completed" && "unmet",
                  (from === current || to === current) && "lit",
                )}
              />
            ))}
          </svg>
          {layout.nodes.map((node) => {
            const { spec, child } = node.task;
            return (
              <button
                key={spec.id}
                type="button"
                className={`graph-task is-${lookOf(node.task)}`}
                style={{ left: node.x, top: node.y, ...NODE }}
                tabIndex={node === (current ?? layout.nodes[0]) ? 0 : -1}
                aria-disabled={!child}
                onClick={() => child && navigate({ page: "session", session: child })}
                onFocus={() => setCurrentId(spec.id)}
                onPointerEnter={() => setCurrentId(spec.id)}
                onKeyDown={(event) => move(event, node)}
              >
                <Card task={node.task} now={now} />
              </button>
            );
          })}
        </figure>
      </div>
      <footer className="graph-detail">
        {current ? <Detail task={current.task} /> : <p className="muted">{t.hint}</p>}
      </footer>
    </div>
  );
}

function Card({ task, now }: { task: Task; now: number }) {
  const look = lookOf(task);
  const Icon = LOOKS[look].icon;
  const until = task.state === "running" ? now : task.ended_at;
  const tokens = tokensOf(task);
  const spent = [
    task.started_at > 0 && formatDuration(until - task.started_at),
    tokens > 0 && t.tokens(formatCount(tokens)),
  ];
  return (
    <>
      <span className="row">
        <Icon className={classes("state", look === "running" && "spinner")} />
        <b className="grow truncate">{task.spec.id}</b>
        {task.spec.writes && <Pencil role="img" aria-label={t.writes} />}
      </span>
      <span className="truncate muted">{task.spec.prompt.slice(0, 100)}</span>
      <small className="row">
        <span className="grow truncate state">{t.states[look]}</span>
        {spent.filter(Boolean).join(" · ")}
      </small>
    </>
  );
}

function Detail({ task: { spec, result } }: { task: Task }) {
  const facts = [
    spec.after.length > 0 && t.after(spec.after.join(", ")),
    spec.writes && t.writes,
    spec.model,
  ];
  return (
    <>
      <p className="truncate">
        <b>{spec.id}</b> <span className="muted">{facts.filter(Boolean).join(" · ")}</span>
      </p>
      <p className="truncate">{spec.prompt.slice(0, 400)}</p>
      <p className="truncate muted">{result.slice(0, 400)}</p>
    </>
  );
}
