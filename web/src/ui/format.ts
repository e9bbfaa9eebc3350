import { language } from "../i18n";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** `950`, `12.3K`. */
export function formatCount(count: number): string {
  return compact.format(count);
}

/** From millionths of a US dollar. */
export function formatCost(millionths: number): string {
  if (millionths > 0 && millionths < 500) return "<$0.001";
  return `$${(millionths / 1e6).toFixed(millionths < 100_000 ? 3 : 2)}`;
}

/** `40 ms`, `2.5 s`, `3 min 20 s`. */
export function formatDuration(ms: number): string {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(ms < 10_000 ? 1 : 0)} s`;
  const minutes = Math.floor(ms / 60_000);
  if (minutes < 60) return `${minutes} min ${Math.floor(ms / 1000) % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

const clock = new Intl.DateTimeFormat(language, { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const calendar = new Intl.DateTimeFormat(language, { month: "short", day: "numeric" });

/** The time if it is today's, and otherwise the day. */
export function formatWhen(at: number): string {
  const date = new Date(at);
  if (Number.isNaN(date.getTime())) return "";
  return (date.toDateString() === new Date().toDateString() ? clock : calendar).format(date);
}

export function baseName(path: string): string {
  return path.split("/").findLast(Boolean) ?? path;
}

/** Spells out the characters that would hide or reorder text which a person must judge. */
export function revealed(text: string): string {
  return text.replace(/[^\P{Cc}\n\t]|\p{Bidi_Control}/gu, (character) =>
    character === "\r" ? "␍" : `\\u{${character.charCodeAt(0).toString(16)}}`,
  );
}
