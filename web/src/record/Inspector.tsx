import { Eye, X } from "lucide-react";
import { type ReactNode, useState } from "react";
import type { Event } from "../host";
import { Badge, Button, Code, formatCost, formatDuration, Picture, revealed } from "../ui";
import { t } from "./strings";
import { type Call, eventsOf, type Row, type Span, type Step, segmentsOf } from "./timeline";
import { Bar } from "./Waterfall";
import { exactTime, parsed, replyText, wordsOf } from "./words";

/** Longer text is cut, as a browser lays out megabytes slowly. `rutter log --json` has it all. */
const SHOWN_CHARACTERS = 100_000;

interface Props {
  row: Row;
  now: number;
  onRequest(number: number): void;
  onClose(): void;
}

export function Inspector({ row, now, onRequest, onClose }: Props) {
  const { title, text, tone, badge } = wordsOf(row);
  const step = row.kind === "call" ? row.step : row.kind === "step" ? row : undefined;
  return (
    <aside
      className="inspector"
      aria-label={t.details}
      onKeyDown={(event) => event.key === "Escape" && onClose()}
    >
      <header className="row">
        <h2 className="truncate">{revealed(title)}</h2>
        {row.kind === "call" && <code className="muted">{row.event.call}</code>}
        {badge && <Badge tone={tone}>{badge}</Badge>}
        <span className="grow" />
        <Button kind="ghost" small icon={X} label={t.close} onClick={onClose} />
      </header>
      <div className="stack" key={row.event.seq}>
        {step && (
          <Button icon={Eye} onClick={() => onRequest(step.number)}>
            {t.saw}
          </Button>
        )}
        {row.kind === "call" && <CallFacts call={row} now={now} />}
        {row.kind === "step" && <StepFacts step={row} now={now} />}
        {!step && <Text text={text} />}
        <Section title={t.events}>
          {eventsOf(row).map((event) => (
            <RawEvent key={event.seq} event={event} />
          ))}
        </Section>
      </div>
    </aside>
  );
}

function CallFacts({ call, now }: { call: Call; now: number }) {
  const { event, t1, t2, parked } = call;
  const fields = parsed(event.arguments);
  const script = fields?.code;
  return (
    <>
      <ol className="ledger">
        <Entry name={t.ledger.call} event={event} />
        <Entry name={t.ledger.t1} event={t1} />
        <Entry name={t.ledger.t2} event={t2} />
      </ol>
      {t2 && !t1 && <p className="muted">{t.neverDispatched}</p>}
      <Phases span={call} now={now} />
      {t1 && <Section title={t.afterCrash}>{t.policies[t1.recovery.policy]}</Section>}
      {event.name === "exec" && typeof script === "string" ? (
        <Text title={t.arguments} text={script} language="js" />
      ) : (
        <Text
          title={t.arguments}
          text={fields ? JSON.stringify(fields, null, 2) : event.arguments}
          language="json"
        />
      )}
      <Text title={t.evidence} text={parked?.evidence} />
      <Text title={t.result} text={t2?.text} />
      {t2?.images?.map((image, index) => (
        <Picture key={index} image={image} />
      ))}
    </>
  );
}

function StepFacts({ step, now }: { step: Step; now: number }) {
  const usage = step.reply?.usage;
  return (
    <>
      <ol className="ledger">
        <Entry name={t.ledger.request} event={step.event} />
        <Entry name={t.ledger.reply} event={step.reply ?? step.retry} />
      </ol>
      <Phases span={step} now={now} />
      {usage && (
        <dl className="facts">
          <Fact swatch="swatch tokens-cached" name={t.cached} value={usage.cached_tokens.toLocaleString()} />
          <Fact
            swatch="swatch tokens-fresh"
            name={t.fresh}
            value={(usage.input_tokens - usage.cached_tokens).toLocaleString()}
          />
          <Fact swatch="swatch tokens-output" name={t.output} value={usage.output_tokens.toLocaleString()} />
          {step.cost !== undefined && <Fact swatch="swatch" name={t.cost} value={formatCost(step.cost)} />}
        </dl>
      )}
      <Text title={t.pieces.reasoning} text={replyText(step, "reasoning")} />
      <Text title={t.ledger.reply} text={step.retry?.error ?? replyText(step, "text")} />
    </>
  );
}

function Entry({ name, event }: { name: string; event?: Event }) {
  return (
    <li className={event ? "written" : undefined}>
      <span className="grow">{name}</span>
      <code>{event ? `#${event.seq}` : "–"}</code>
      {event && <code className="muted">{exactTime(event.at)}</code>}
    </li>
  );
}

function Phases({ span, now }: { span: Span; now: number }) {
  const sums = new Map<keyof typeof t.phases, number>();
  for (const { kind, length } of segmentsOf(span, now)) sums.set(kind, (sums.get(kind) ?? 0) + length);
  return (
    <>
      <div className="track">
        <Bar span={span} within={span} now={now} />
      </div>
      <dl className="facts">
        {[...sums].map(([kind, length]) => (
          <Fact key={kind} swatch={`phase ${kind}`} name={t.phases[kind]} value={formatDuration(length)} />
        ))}
      </dl>
    </>
  );
}

function Fact({ swatch, name, value }: { swatch: string; name: string; value: string }) {
  return (
    <div>
      <dt>
        <i className={swatch} />
        {name}
      </dt>
      <dd>{value}</dd>
    </div>
  );
}

function Section({ title, children }: { title?: string; children: ReactNode }) {
  return (
    <section>
      {title && <h3>{title}</h3>}
      {children}
    </section>
  );
}

function Text({ title, text, language }: { title?: string; text?: string; language?: string }) {
  if (!text) return null;
  const shown = text.length > SHOWN_CHARACTERS ? `${text.slice(0, SHOWN_CHARACTERS)}…` : text;
  return (
    <Section title={title}>
      <Code text={revealed(shown)} language={language} />
    </Section>
  );
}

function RawEvent({ event }: { event: Event }) {
  const [open, setOpen] = useState(false);
  return (
    <details onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary className="mono">
        #{event.seq} {event.type}
      </summary>
      {open && <Text text={JSON.stringify(event, null, 2)} language="json" />}
    </details>
  );
}
