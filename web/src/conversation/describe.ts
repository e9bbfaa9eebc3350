// What a call's one line says. Its arguments come from a model, so they may hold anything.
import { diffLines } from "diff";
import { t } from "./strings";
import type { Call } from "./transcript";

/** A larger change is shown as all removed and all added. */
const MAX_EDITS = 400;
const MAX_SUBJECT = 400;

const SUBJECTS = new Map([
  ["Read", ["path"]],
  ["Write", ["path"]],
  ["Edit", ["path"]],
  ["Glob", ["pattern", "path"]],
  ["Grep", ["pattern", "path", "glob"]],
  ["Bash", ["command"]],
  ["Job", ["action", "id", "text"]],
  ["Ask", ["question"]],
  ["WebFetch", ["url"]],
  ["tool_search", ["query"]],
  ["History", ["query", "call"]],
  ["graph_task", ["task", "action"]],
  ["graph_submit", ["tasks"]],
  ["graph_wait", ["tasks"]],
  ["graph_apply", ["tasks"]],
  ["Tasks", []],
  ["exec", []],
  ["Python", ["code"]],
  ["BrowserNavigate", ["url"]],
  ["BrowserSnapshot", []],
  ["BrowserClick", ["ref"]],
  ["BrowserType", ["ref", "text"]],
  ["BrowserKey", ["key", "ref"]],
  ["BrowserScreenshot", []],
  ["BrowserConsole", []],
]);

export interface Description {
  label: string;
  subject: string;
  /** The arguments, as they are best read in full. */
  source?: { text: string; language: string };
  diff?: string;
  tasks?: unknown;
}

function parse(json: string): Record<string, unknown> | undefined {
  try {
    const value = JSON.parse(json);
    return typeof value === "object" && value !== null ? value : undefined;
  } catch {
    return undefined;
  }
}

function words(value: unknown): string {
  const each = Array.isArray(value) ? value.map((task) => task?.id ?? task) : [value];
  return each.filter((word) => typeof word === "string").join(", ");
}

function patch(before: string, after: string): string {
  const ended = (text: string) => (text === "" || text.endsWith("\n") ? text : `${text}\n`);
  const marked = (mark: string, text: string) => ended(text).replace(/[^\n]*\n/g, (line) => mark + line);
  const parts = diffLines(ended(before), ended(after), { maxEditLength: MAX_EDITS });
  if (!parts) return marked("-", before) + marked("+", after);
  return parts.map((part) => marked(part.added ? "+" : part.removed ? "-" : " ", part.value)).join("");
}

export function describe(name: string, json: string): Description {
  const label = new Map(Object.entries(t.tools)).get(name) ?? name.replace(/^mcp__/, "").replace("__", " › ");
  const [fields, keys] = [parse(json), SUBJECTS.get(name)];
  const whole =
    fields && keys
      ? keys
          .map((key) => words(fields[key]))
          .filter(Boolean)
          .join("  ")
      : json;
  const line = { label, subject: whole.trim().slice(0, MAX_SUBJECT).replaceAll("\n", " ↵ ") };
  const source = (text: string, language: string) => ({ ...line, source: { text: text.trim(), language } });
  if (!fields) return source(json, "json");
  switch (name) {
    case "Edit":
      return { ...line, diff: patch(words(fields.old_string), words(fields.new_string)) };
    case "Write":
      return { ...line, diff: patch("", words(fields.content)) };
    case "Bash":
      return source(words(fields.command), "bash");
    case "exec":
      return source(words(fields.code), "js");
    case "Python":
      return source(words(fields.code), "python");
    case "Tasks":
      return { ...line, tasks: fields.tasks };
    default:
      return source(json, "json");
  }
}

export function hasFailed(call: Call): boolean {
  return call.result !== undefined && call.result.status !== "ok";
}

/** As a terminal would leave it: no escape sequences, and only the last of lines that overwrite each other. */
export function plain(output: string): string {
  // biome-ignore lint/suspicious/noControlCharactersInRegex: they are what it removes.
  const lines = output.replace(/\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))/g, "").split("\n");
  return lines
    .map((line) => line.trimEnd().split("\r").at(-1))
    .join("\n")
    .trimEnd();
}
