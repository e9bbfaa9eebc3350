import { type KeyboardEvent, memo, useEffect, useId, useRef } from "react";
import type { Event } from "../host";
import { Badge, classes, formatDuration, revealed, VirtualList, type VirtualListHandle } from "../ui";
import { t } from "./strings";
import { lengthOf, type PhaseKind, type Row, type Span, segmentsOf } from "./timeline";
import { clockTime, exactTime, wordsOf } from "./words";

const ROW_PIXELS = 28;
const LINE_CHARACTERS = 240;
const PAGE_ROWS = 15;
const PHASES: PhaseKind[] = ["model", "queued", "person", "running"];

export type Scale = "turn" | "step";

interface Props {
  rows: Row[];
  /** The `seq` of the selected row. */
  selected?: number;
  onSelect(seq: number | undefined): void;
  scale: Scale;
  now: number;
  live: boolean;
}

/** Every row of the record. Only those in view are drawn. */
export function Waterfall({ rows, selected, onSelect, scale, now, live }: Props) {
  const list = useRef<VirtualListHandle>(null);
  /** Whether the list was last scrolled to its end. */
  const following = useRef<boolean>(undefined);
  const id = useId();
  const index = rows.findIndex((row) => row.event.seq === selected);

  useEffect(() => {
    if (index >= 0) list.current?.scrollToIndex(index, { align: "nearest" });
  }, [index]);
  useEffect(() => {
    if ((following.current ?? live) && selected === undefined)
      list.current?.scrollToIndex(rows.length - 1, { align: "end" });
  }, [rows.length, selected, live]);

  const scrolled = (offset: number) => {
    const { scrollSize = 0, viewportSize = 0 } = list.current ?? {};
    following.current = scrollSize - viewportSize - offset < 2 * ROW_PIXELS;
  };
  const move = (event: KeyboardEvent) => {
    if (event.key === "Escape") return onSelect(undefined);
    const by = {
      ArrowDown: 1,
      ArrowUp: -1,
      PageDown: PAGE_ROWS,
      PageUp: -PAGE_ROWS,
      End: Infinity,
      Home: -Infinity,
    };
    const distance = by[event.key as keyof typeof by];
    if (!distance) return;
    event.preventDefault();
    const from = index >= 0 ? index : Math.floor((list.current?.scrollOffset ?? 0) / ROW_PIXELS) - 1;
    onSelect(rows[Math.max(0, Math.min(rows.length - 1, from + distance))]?.event.seq);
  };

  return (
    <div className="waterfall">
      <div className="record-row head" aria-hidden>
        <span className="when">{t.time}</span>
        <span className="what">{t.what}</span>
        <span className="seq">{t.call}</span>
        <span className="seq">T1</span>
        <span className="seq">T2</span>
        <span className="track legend">
          {PHASES.map((phase) => (
            <span key={phase}>
              <i className={`phase ${phase}`} />
              {t.phases[phase]}
            </span>
          ))}
        </span>
        <span className="took">{t.took}</span>
      </div>
      <VirtualList
        ref={list}
        data={rows}
        itemSize={ROW_PIXELS}
        role="listbox"
        tabIndex={0}
        aria-label={t.record}
        aria-activedescendant={index >= 0 ? `${id}${selected}` : undefined}
        onKeyDown={move}
        onScroll={scrolled}
      >
        {(row) => (
          // biome-ignore lint/a11y/useKeyWithClickEvents lint/a11y/useFocusableInteractive: the list has the focus and the keys.
          <div
            key={row.event.seq}
            id={`${id}${row.event.seq}`}
            role="option"
            aria-selected={row.event.seq === selected}
            onClick={() => onSelect(row.event.seq)}
          >
            <Line row={row} scale={scale} now={now} />
          </div>
        )}
      </VirtualList>
    </div>
  );
}

const Line = memo(function Line({ row, scale, now }: { row: Row; scale: Scale; now: number }) {
  const { title, text, tone, badge } = wordsOf(row);
  const step = row.kind === "call" ? row.step : row.kind === "step" ? row : undefined;
  const indent = row.kind === "call" ? row.depth + 1 : 0;
  return (
    <div className={classes("record-row", `is-${row.kind}`, tone)} data-depth={indent}>
      <span className="when">{clockTime(row.event.at)}</span>
      <span className="what">
        {Array.from({ length: Math.min(indent, 4) }, (_, level) => (
          <i key={level} className="twig" />
        ))}
        <b className="truncate">{revealed(title.slice(0, LINE_CHARACTERS))}</b>
        <span className="truncate">{revealed(text.slice(0, LINE_CHARACTERS))}</span>
        {badge && <Badge tone={tone}>{badge}</Badge>}
      </span>
      {row.kind !== "mark" && (
        <>
          <Seq event={row.event} />
          <Seq
            event={row.kind === "call" ? row.t1 : undefined}
            absent={row.kind === "call" && row.t2 && "–"}
          />
          <Seq event={row.kind === "call" ? row.t2 : undefined} />
          <span className="track">
            {step && <Bar span={row} within={scale === "turn" ? step.turn : step.whole} now={now} />}
          </span>
          <span className="took">{formatDuration(lengthOf(row, now))}</span>
        </>
      )}
    </div>
  );
});

function Seq({ event, absent }: { event?: Event; absent?: string | false }) {
  return (
    <span className="seq" title={event && exactTime(event.at)}>
      {event?.seq ?? absent}
    </span>
  );
}

export function Bar({ span, within, now }: { span: Span; within: Span; now: number }) {
  const share = (length: number) => `${Math.min(100, (100 * length) / Math.max(1, lengthOf(within, now)))}%`;
  const segments = segmentsOf(span, now);
  return segments.map(
    ({ kind, from, length }, index) =>
      (length > 0 || index === segments.length - 1) && (
        <i
          key={index}
          className={`phase ${kind}`}
          title={`${t.phases[kind]} · ${formatDuration(length)}`}
          style={{ left: share(Math.max(0, from - within.start)), width: share(length) }}
        />
      ),
  );
}
