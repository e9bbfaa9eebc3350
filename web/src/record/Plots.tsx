import { type MouseEvent, memo, type ReactNode, useState } from "react";
import { formatCost, formatCount } from "../ui";
import { t } from "./strings";
import type { Step } from "./timeline";

/** Beyond this, a column stands for several steps, and shows their mean. */
const MAX_COLUMNS = 96;
/** A short session's columns stay narrow. */
const MIN_COLUMNS = 16;

interface Column {
  first: Step;
  last: Step;
  count: number;
  cached: number;
  fresh: number;
  output: number;
  /** Of the session so far. */
  cost: number;
}

function columnsOf(steps: Step[], size: number): Column[] {
  const columns: Column[] = [];
  for (const step of steps) {
    const usage = step.reply?.usage;
    if (!usage) continue;
    let column = columns.at(-1);
    if (!column || column.count >= size) {
      column = { first: step, last: step, count: 0, cached: 0, fresh: 0, output: 0, cost: column?.cost ?? 0 };
      columns.push(column);
    }
    column.last = step;
    column.count += 1;
    column.cached += usage.cached_tokens;
    column.fresh += Math.max(0, usage.input_tokens - usage.cached_tokens);
    column.output += usage.output_tokens;
    column.cost += step.cost ?? 0;
  }
  return columns;
}

const tokens = ({ cached, fresh, output }: Column) => cached + fresh + output;
const hitRate = ({ cached, fresh }: Column) => cached / Math.max(1, cached + fresh);

/** Tokens, cache hits and cost by step. Pointing at one reads all three, and a click selects the step. */
export const Plots = memo(function Plots({
  steps,
  onSelect,
}: {
  steps: Step[];
  onSelect(seq: number): void;
}) {
  const [pointed, setPointed] = useState<number>();
  const columns = columnsOf(steps, Math.ceil(steps.length / MAX_COLUMNS));
  const [total] = columnsOf(steps, Infinity);
  if (!total) return null;
  const width = Math.max(MIN_COLUMNS, columns.length);
  const column = pointed === undefined ? undefined : columns[pointed];
  const read = column ?? total;
  const range = column && t.step(column.first.number) + (column.count > 1 ? `–${column.last.number}` : "");
  const tallest = Math.max(1, ...columns.map((each) => tokens(each) / each.count));
  const priced = steps.some((step) => step.cost !== undefined);
  const partly = steps.some((step) => step.reply && step.cost === undefined);

  const under = ({ clientX, currentTarget }: MouseEvent) => {
    const box = currentTarget.getBoundingClientRect();
    return Math.floor(((clientX - box.left) / box.width) * width);
  };
  const select = (event: MouseEvent) => {
    const clicked = columns[under(event)];
    if (clicked) onSelect(clicked.first.event.seq);
  };
  const plot = (name: string, value: string, note: ReactNode, marks: ReactNode) => (
    <figure aria-label={name}>
      <figcaption>
        <span className="muted">{name}</span> <b>{value}</b> <small className="truncate">{note}</small>
      </figcaption>
      {/* biome-ignore lint/a11y/useKeyWithClickEvents: the list below reaches every step by key. */}
      <svg
        role="img"
        aria-label={`${name} ${value}`}
        viewBox={`0 -0.05 ${width} 1.05`}
        preserveAspectRatio="none"
        onPointerMove={(event) => setPointed(under(event))}
        onPointerLeave={() => setPointed(undefined)}
        onClick={select}
      >
        {column && <rect className="pointed" x={pointed} y={-0.05} width={1} height={1.05} />}
        {marks}
      </svg>
    </figure>
  );
  const curve = (height: (column: Column) => number, name: string) => {
    const line = columns.map((each, x) => `${x} ${1 - height(each)}H${x + 1}`).join("L");
    return (
      <g className={name}>
        <path className="area" d={`M${line}V1H0Z`} />
        <path className="line" d={`M${line}`} />
      </g>
    );
  };
  const stacks = columns.map((each, x) => {
    let top = 1;
    return (["cached", "fresh", "output"] as const).map((part) => {
      const height = each[part] / each.count / tallest;
      top -= height;
      return (
        <rect
          key={`${x}${part}`}
          className={`tokens-${part}`}
          x={x + 0.12}
          y={top}
          width={0.76}
          height={height}
        />
      );
    });
  });
  const key = (["cached", "fresh", "output"] as const).map((part) => (
    <span key={part} title={t[part]}>
      <i className={`swatch tokens-${part}`} />
      {t[part]}
    </span>
  ));

  return (
    <div className="plots">
      {plot(t.tokens, formatCount(tokens(read)), range ?? key, stacks)}
      {plot(t.cacheHits, `${Math.floor(100 * hitRate(read))}%`, range, curve(hitRate, "hits"))}
      {priced
        ? plot(
            t.cost,
            (partly ? "≥ " : "") + formatCost(read.cost),
            range,
            curve((each) => each.cost / Math.max(1, total.cost), "cost"),
          )
        : plot(t.cost, "–", t.unpriced, null)}
    </div>
  );
});
