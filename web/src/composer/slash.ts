import { callAside, type Message, type SlashCommand, useQuery } from "../host";
import { t } from "./strings";

const MAX_SUGGESTIONS = 8;
const COMPACT: SlashCommand = { name: "compact", arguments: "[focus]", summary: t.compact };

/** The commands that a draft may be the start of. */
export function useSuggestions(
  text: string,
  workspace: string | undefined,
  canCompact = false,
): SlashCommand[] {
  const typed = /^\/([^\s/]*)$/.exec(text)?.[1]?.toLowerCase();
  const request = typed !== undefined && workspace ? { workspace, caller: { directory: workspace } } : null;
  const { data = [] } = useQuery("command/list", request, { aside: true });
  if (typed === undefined) return [];
  const place = (command: SlashCommand) => command.name.toLowerCase().indexOf(typed);
  return [...data, ...(canCompact ? [COMPACT] : [])]
    .filter((command) => place(command) >= 0)
    .sort((one, other) => place(one) - place(other) || one.name.length - other.name.length)
    .slice(0, MAX_SUGGESTIONS);
}

/** What a text stands for, if it names a skill or an MCP prompt. Any other `/word` is a slip. */
export async function expand(
  text: string,
  workspace: string | undefined,
  canCompact = false,
): Promise<Message> {
  const name = /^\/([\p{L}\p{N}_:.-]+)(\s|$)/u.exec(text)?.[1];
  if (!name || !workspace) return { text };
  if (name === COMPACT.name && canCompact) return { text: text.trim(), compact: true };
  const expanded = await callAside("command/expand", { workspace, text, caller: { directory: workspace } });
  if (expanded === null) throw new Error(t.noCommand(name));
  return { text: expanded };
}
