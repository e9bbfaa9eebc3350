import { Check, ChevronRight, CircleDashed, CircleHelp, X } from "lucide-react";
import { useMemo, useState } from "react";
import type { SessionView } from "../session";
import { Code, classes, Diff, formatDuration, Picture, Spinner } from "../ui";
import { describe, hasFailed, plain } from "./describe";
import { useOpened } from "./opened";
import { t } from "./strings";
import { progress, TaskList } from "./TaskList";
import type { Call } from "./transcript";

const FOLDED = { outputLines: 4, diffLines: 12, nested: 4 };
const MORE_NESTED = 100;

interface Props {
  call: Call;
  view: SessionView;
  /** A nested call keeps to one line until it is unfolded. */
  nested?: boolean;
}

function Mark({ call, view }: Props) {
  const status = view.state?.summary.status;
  if (hasFailed(call)) return <X className="failed" role="img" aria-label={t.callState.failed} />;
  if (call.result) return <Check className="succeeded" role="img" aria-label={t.callState.ok} />;
  if (call.parked) return <CircleHelp className="doubtful" role="img" aria-label={t.callState.parked} />;
  if (call.dispatchedAt && status === "running") return <Spinner />;
  return <CircleDashed role="img" aria-label={t.callState.waiting} />;
}

function Figures({ call, diff, tasks }: { call: Call; diff?: string; tasks: unknown }) {
  const marked = (mark: string) => diff?.split("\n").filter((line) => line[0] === mark).length;
  const took = call.result && call.dispatchedAt ? call.result.at - call.dispatchedAt : 0;
  return (
    <span className="step-figures">
      {diff && !hasFailed(call) && <span className="succeeded">+{marked("+")}</span>}
      {!!marked("-") && !hasFailed(call) && <span className="failed">−{marked("-")}</span>}
      {call.nested.length > 0 && (
        <span>{t.calls(call.nested.length, call.nested.filter(hasFailed).length)}</span>
      )}
      {tasks !== undefined && <span>{progress(tasks)}</span>}
      {took >= 1000 && <span>{formatDuration(took)}</span>}
    </span>
  );
}

/** The note on a call's job says how that stands. What follows this sentence is for the model alone. */
function withoutJobAdvice(line: string, call: Call): string {
  const start = line.startsWith("[") ? line.indexOf(`Job ${call.id} `) : -1;
  const end = start < 0 ? -1 : line.indexOf(". ", start);
  return end < 0 ? line : `${line.slice(0, end)}]`;
}

/** Folded, only what a person would want unasked: why it failed, an answer, or the end of what it prints. */
function excerpt(call: Call, output: string): string {
  if (call.name === "Ask") return output;
  const lines = output
    .split("\n")
    .filter((line) => line.trim())
    .map((line) => withoutJobAdvice(line, call));
  if (call.result?.status === "error") return lines.slice(0, FOLDED.outputLines).join("\n");
  const isCommand = !call.result || call.name === "Bash" || hasFailed(call);
  return isCommand ? lines.slice(-FOLDED.outputLines).join("\n") : "";
}

export function CallView({ call, view, nested }: Props) {
  const [open, toggle] = useOpened(call);
  const [shownNested, setShownNested] = useState(FOLDED.nested);
  const { label, subject, source, diff, tasks } = useMemo(() => describe(call.name, call.arguments), [call]);
  const printed = call.result?.text ?? view.outputs.get(call.id) ?? "";
  const output = useMemo(() => plain(printed), [printed]);
  const shownOutput = open ? output : nested ? "" : excerpt(call, output);
  const showsDiff = diff && (open || (!nested && call.result?.status === "ok"));
  const earlier = Math.max(0, call.nested.length - shownNested);

  return (
    <div className="step">
      <button type="button" className="step-line" aria-expanded={open} onClick={toggle}>
        <Mark call={call} view={view} />
        <span className="step-name truncate">{label}</span>
        <span className={classes("truncate", call.name !== "Ask" && "mono")}>{subject}</span>
        <Figures call={call} diff={diff} tasks={tasks} />
        <ChevronRight className="chevron" />
      </button>
      <div className="step-body">
        {open && source && <Code {...source} />}
        {open && tasks !== undefined && <TaskList tasks={tasks} />}
        {showsDiff && <Diff key={String(open)} text={diff} lines={open ? undefined : FOLDED.diffLines} />}
        {call.nested.length > 0 && (
          <div className="nested">
            {earlier > 0 && (
              <button
                type="button"
                className="step-line"
                onClick={() => setShownNested(shownNested + MORE_NESTED)}
              >
                {t.earlierCalls(Math.min(earlier, MORE_NESTED))}
              </button>
            )}
            {call.nested.slice(earlier).map((inner) => (
              <CallView key={inner.id} call={inner} view={view} nested />
            ))}
          </div>
        )}
        {shownOutput && (
          <pre className={classes("output", !open && "brief", call.result?.status === "error" && "failed")}>
            {shownOutput}
          </pre>
        )}
        {(open || !nested) &&
          call.result?.images?.map((image, index) => <Picture key={index} image={image} />)}
      </div>
    </div>
  );
}
