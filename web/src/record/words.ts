// What each row of the record says.

import type { Event } from "../host";
import { language } from "../i18n";
import type { Tone } from "../ui";
import { t } from "./strings";
import type { Call, Row, Step } from "./timeline";

const SUBJECTS = ["command", "code", "query", "url", "pattern", "path", "question", "action"];

export interface Words {
  title: string;
  text: string;
  tone?: Tone;
  badge?: string;
}

export function parsed(text: string): Partial<Record<string, unknown>> | undefined {
  try {
    const value = JSON.parse(text);
    return typeof value === "object" && value !== null ? value : undefined;
  } catch {
    return undefined;
  }
}

export function replyText({ reply }: Step, kind: "text" | "reasoning"): string {
  if (reply?.type !== "model_response") return "";
  return reply.blocks.map((block) => (block.kind === kind ? block.text : "")).join("");
}

function callWords({ event, t2, parked }: Call): Words {
  const fields = parsed(event.arguments);
  const subject = SUBJECTS.map((name) => fields?.[name]).find((value) => typeof value === "string");
  const words = { title: event.name, text: subject ?? event.arguments };
  if (parked) return { ...words, tone: "warn", badge: t.parked };
  if (!t2 || t2.status === "ok") return words;
  return { ...words, tone: t2.status === "error" ? "bad" : "warn", badge: t.statuses[t2.status] };
}

function stepWords(step: Step): Words {
  const title = t.step(step.number);
  if (step.retry) return { title, text: step.retry.error, tone: "warn", badge: t.retried };
  if (step.event.type === "summary_request") return { title, text: t.summary };
  return { title, text: replyText(step, "text") || replyText(step, "reasoning") };
}

function markWords(event: Event): Words {
  // A newer Host may log a type that has no name here.
  const title = (t.marks as Partial<Record<string, string>>)[event.type] ?? event.type;
  switch (event.type) {
    case "run_interrupted":
      return {
        title: t.interruptions[event.cause],
        text: "",
        tone: event.cause === "crash" ? "bad" : "warn",
      };
    case "run_resumed":
      return { title, text: t.resumedFrom(event.from.seq, event.from.digest.slice(0, 12)), tone: "good" };
    case "turn_ended":
      return {
        title,
        text: event.reason ?? t.outcomes[event.outcome],
        tone: event.outcome === "failed" ? "bad" : "warn",
      };
    case "compacted":
      return { title, text: event.text, tone: "accent" };
    case "context_repaired":
      return { title, text: event.drop, tone: "accent" };
    case "restore_started":
      return { title: t.directions[event.direction], text: "", tone: "accent" };
    case "call_parked":
      return { title, text: `${event.call} · ${event.evidence}`, tone: "warn" };
    case "warning":
      return { title, text: event.text, tone: "warn" };
    case "resume_blocked":
    case "input_ignored":
      return { title, text: event.reason, tone: "warn" };
    case "prefix":
      return { title, text: `${event.origin.provider}/${event.origin.model}` };
    case "briefed":
      return { title, text: event.topic };
    case "session_sent":
      return { title, text: event.to };
    case "wakeup_set":
      return { title, text: `${event.id} · ${event.prompt}` };
    case "wakeup_removed":
    case "wakeup_paused":
    case "wakeup_resumed":
    case "wakeup_fired":
      return { title, text: event.wakeup };
    case "session_renamed":
      return { title, text: event.title };
    case "session_configured":
      return { title, text: [event.mode, event.model, event.graph].filter(Boolean).join(" · ") };
    case "approval_requested":
      return { title, text: event.permissions.flatMap(Object.values).join(" "), tone: "warn" };
    case "approval_answered":
      return { title, text: event.grant };
    case "state_changed":
      return { title, text: event.key };
    case "task_changed":
      return { title, text: `${event.task} · ${event.change === "ended" ? event.state : event.change}` };
    case "notice":
    case "wake":
      return { title, text: event.text.replace(/^<rutter>|<\/rutter>$/g, "") };
    default:
      return { title, text: "text" in event ? event.text : "" };
  }
}

export function wordsOf(row: Row): Words {
  switch (row.kind) {
    case "turn": {
      const words = { title: t.turn(row.number), text: row.prompt };
      if (row.undone) return { ...words, badge: t.undone };
      const outcome = row.ended?.outcome ?? "completed";
      if (outcome === "completed") return words;
      return { ...words, badge: t.outcomes[outcome], tone: outcome === "failed" ? "bad" : "warn" };
    }
    case "step":
      return stepWords(row);
    case "call":
      return callWords(row);
    case "mark":
      return markWords(row.event);
  }
}

const parts = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" } as const;
const seconds = new Intl.DateTimeFormat(language, parts);
const exact = new Intl.DateTimeFormat(language, { ...parts, fractionalSecondDigits: 3 });

/** An imported log may hold a time that no date can. */
const safely = (format: Intl.DateTimeFormat) => (at: number) =>
  Number.isNaN(+new Date(at)) ? "" : format.format(at);
export const clockTime = safely(seconds);
export const exactTime = safely(exact);
