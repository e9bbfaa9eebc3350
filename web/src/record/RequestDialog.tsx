import { ChevronLeft, ChevronRight } from "lucide-react";
import { useEffect, useMemo, useRef, useState } from "react";
import { type SessionId, useQuery } from "../host";
import {
  Badge,
  Button,
  Callout,
  CopyButton,
  Dialog,
  revealed,
  Spinner,
  Tabs,
  type Tone,
  VirtualList,
  type VirtualListHandle,
} from "../ui";
import { type PieceKind, piecesOf } from "./request";
import { t } from "./strings";

const TONES: Partial<Record<PieceKind, Tone>> = { user: "accent", assistant: "good", call: "warn" };
const VIEWS = [
  { id: "readable", label: t.readable },
  { id: "raw", label: t.raw },
] as const;

interface Props {
  session: SessionId;
  number: number;
  last: number;
  onChange(number: number | undefined): void;
}

/** One request to the model, as the Host rebuilds it from the log. */
export function RequestDialog({ session, number, last, onChange }: Props) {
  const { data: body, error } = useQuery("session/request", { session, number }, { aside: true });
  const [view, setView] = useState<"readable" | "raw">("readable");
  const bytes = useMemo(() => new Blob([body ?? ""]).size, [body]);
  return (
    <Dialog wide title={t.sawAt(number)} onClose={() => onChange(undefined)}>
      <div className="request">
        <div className="row">
          <Tabs label={t.saw} tabs={VIEWS} value={view} onChange={(id) => setView(id)} />
          <span className="grow truncate muted">{body && t.bytes(bytes.toLocaleString())}</span>
          {body && <CopyButton text={body} />}
          <Button
            small
            icon={ChevronLeft}
            label={t.previous}
            disabled={number <= 1}
            onClick={() => onChange(number - 1)}
          />
          <Button
            small
            icon={ChevronRight}
            label={t.next}
            disabled={number >= last}
            onClick={() => onChange(number + 1)}
          />
        </div>
        {error && <Callout tone="bad">{error.message}</Callout>}
        {body === undefined && !error && <Spinner />}
        {body !== undefined && (view === "raw" ? <Raw body={body} /> : <Readable key={number} body={body} />)}
      </div>
    </Dialog>
  );
}

function Raw({ body }: { body: string }) {
  const blocks = useMemo(() => body.match(/.{1,20000}/gsu) ?? [], [body]);
  return (
    <VirtualList className="request-body" data={blocks} tabIndex={0}>
      {(block, index) => <pre key={index}>{block}</pre>}
    </VirtualList>
  );
}

/** Opens at the end, where a request differs from the one before. */
function Readable({ body }: { body: string }) {
  const pieces = useMemo(() => piecesOf(body), [body]);
  const [opened, setOpened] = useState<ReadonlySet<number>>(new Set([pieces.length - 1]));
  const list = useRef<VirtualListHandle>(null);
  useEffect(() => {
    list.current?.scrollToIndex(pieces.length - 1, { align: "end" });
  }, [pieces]);
  const toggle = (index: number) =>
    setOpened(
      new Set(opened.has(index) ? [...opened].filter((other) => other !== index) : [...opened, index]),
    );
  return (
    <VirtualList ref={list} className="request-body" data={pieces}>
      {({ kind, name, text }, index) => (
        <div key={index} className="request-piece">
          <button
            type="button"
            className="row"
            aria-expanded={opened.has(index)}
            onClick={() => toggle(index)}
          >
            <ChevronRight />
            <Badge tone={TONES[kind]}>{t.pieces[kind]}</Badge>
            {name && <code>{revealed(name.slice(0, 40))}</code>}
            <span className="truncate muted">{!opened.has(index) && revealed(text.slice(0, 200))}</span>
          </button>
          {opened.has(index) && <pre>{revealed(text)}</pre>}
        </div>
      )}
    </VirtualList>
  );
}
