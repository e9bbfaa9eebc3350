// Lays out a request body of any of the four protocols for reading. What it does not know stays, as JSON.

export type PieceKind = "system" | "tool" | "user" | "assistant" | "reasoning" | "call" | "result" | "other";

export interface Piece {
  kind: PieceKind;
  name: string;
  text: string;
}

type Fields = Partial<Record<string, unknown>>;

const fields = (value: unknown): Fields =>
  typeof value === "object" && value !== null ? (value as Fields) : {};
const list = (value: unknown): unknown[] => (value == null ? [] : Array.isArray(value) ? value : [value]);

/** Pictures and sealed reasoning are long runs of base64, which say nothing to a reader. */
const shorten = (_key: string, value: unknown) =>
  typeof value === "string" && value.length > 400 && /^(data:[\w/+.-]+;base64,)?[\w+/=-]+$/.test(value)
    ? `${value.slice(0, 40)}… (${value.length})`
    : value;

const written = (value: unknown): string =>
  typeof value === "string" ? value : (JSON.stringify(value, shorten, 2) ?? "");

const textOf = (value: unknown) =>
  list(value)
    .map((part) => written(fields(part).text ?? part))
    .join("\n");

const piece = (kind: PieceKind, text: string, name: unknown = ""): Piece => ({
  kind,
  name: written(name),
  text,
});

function part(role: PieceKind, value: unknown): Piece {
  const it = fields(value);
  const call =
    it.function ?? it.functionCall ?? (/^(tool_use|function_call)$/.test(String(it.type)) ? it : undefined);
  if (call) {
    const { name, arguments: text, args, input } = fields(call);
    return piece("call", written(text ?? args ?? input), name);
  }
  if (it.functionResponse) {
    const { name, response } = fields(it.functionResponse);
    return piece("result", written(fields(response).output ?? fields(response).error ?? response), name);
  }
  if (it.type === "tool_result" || it.type === "function_call_output") {
    return piece("result", textOf(it.content ?? it.output), it.tool_use_id ?? it.call_id);
  }
  if (it.type === "thinking" || it.type === "reasoning" || it.thought) {
    return piece("reasoning", textOf(it.thinking ?? it.summary ?? it.text) || written(it));
  }
  return piece(role, written(it.text ?? value));
}

function message(value: unknown): Piece[] {
  const it = fields(value);
  if (typeof it.role !== "string") return [part("other", value)];
  if (it.role === "tool") return [piece("result", textOf(it.content), it.tool_call_id)];
  const role = it.role === "user" ? "user" : /^(assistant|model)$/.test(it.role) ? "assistant" : "system";
  const reasoning = list(it.reasoning_content ?? it.reasoning).map((text) =>
    piece("reasoning", written(text)),
  );
  const parts = [...list(it.content ?? it.parts), ...list(it.tool_calls)].map((each) => part(role, each));
  return [...reasoning, ...parts].filter(({ kind, text }) => text || kind === "call");
}

function tool(value: unknown): Piece {
  const { name, description, ...rest } = fields(fields(value).function ?? value);
  return piece("tool", `${written(description)}\n\n${written(rest)}`.trim(), name ?? rest.type);
}

export function piecesOf(body: string): Piece[] {
  let parsed: Fields;
  try {
    parsed = fields(JSON.parse(body));
  } catch {
    return [piece("other", body)];
  }
  const { system, instructions, systemInstruction, tools, messages, input, contents, ...settings } = parsed;
  const systemText = textOf(system ?? instructions ?? fields(systemInstruction).parts);
  return [
    piece("other", written(settings)),
    ...list(tools).flatMap((each) => list(fields(each).functionDeclarations ?? each).map(tool)),
    ...(systemText ? [piece("system", systemText)] : []),
    ...list(messages ?? input ?? contents).flatMap(message),
  ];
}
