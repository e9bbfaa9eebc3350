import { useEffect, useEffectEvent, useState } from "react";
import { navigate } from "../route";
import { Dialog } from "../ui";
import { t } from "./strings";

const IS_MAC = /Mac|iPhone|iPad/.test(navigator.userAgent);
/** The composer handles these itself. */
const COMPOSER_KEYS = [
  ["Enter", t.keys.send],
  ["Alt Enter", t.keys.queue],
  ["Shift Enter", t.keys.newline],
  ["Esc", t.keys.cancel],
  ["↑", t.keys.takeBack],
] as const;

function chordOf({ ctrlKey, metaKey, altKey, shiftKey, key = "" }: KeyboardEvent): string {
  const name = key === "ArrowUp" ? "↑" : key === "ArrowDown" ? "↓" : key.toUpperCase();
  return [(IS_MAC ? metaKey : ctrlKey) && "Ctrl", altKey && "Alt", shiftKey && "Shift", name]
    .filter(Boolean)
    .join(" ");
}

/** Clicks the element `step` places from the marked one. */
function advance(selector: string, mark: string, step: number): void {
  const all = [...document.querySelectorAll<HTMLElement>(selector)];
  all.at((all.findIndex((element) => element.matches(mark)) + step) % all.length)?.click();
}

/** Listens for the page's shortcuts. Gives the dialog that lists them, and what opens it. */
export function useShortcuts(search: () => void) {
  const [shown, setShown] = useState(false);
  const shortcuts: [string, string, () => void][] = [
    [
      "Ctrl I",
      t.keys.focus,
      () => document.querySelector<HTMLElement>(".prompt :is(button, input), #composer")?.focus(),
    ],
    ["Ctrl K", t.keys.search, search],
    ["Ctrl Shift O", t.newSession, () => navigate({ page: "new" })],
    ["Alt ↑", t.keys.previous, () => advance(".session-row > a", "[aria-current]", -1)],
    ["Alt ↓", t.keys.next, () => advance(".session-row > a", "[aria-current]", 1)],
    ["Ctrl .", t.keys.view, () => advance(".title-bar [role=tab]", "[aria-selected=true]", 1)],
    ["Ctrl /", t.shortcuts, () => setShown(true)],
  ];
  const press = useEffectEvent((event: KeyboardEvent) => {
    if (event.defaultPrevented || event.isComposing || document.querySelector("dialog[open]")) return;
    const action = shortcuts.find(([chord]) => chord === chordOf(event))?.[2];
    if (action) event.preventDefault();
    action?.();
  });
  useEffect(() => {
    addEventListener("keydown", press);
    return () => removeEventListener("keydown", press);
  }, []);

  const dialog = shown && (
    <Dialog title={t.shortcuts} onClose={() => setShown(false)}>
      <dl className="shortcuts">
        {[...COMPOSER_KEYS, ...shortcuts].map(([chord, meaning]) => (
          <div key={chord}>
            <dt className="grow">{meaning}</dt>
            <dd>
              {chord.split(" ").map((key) => (
                <kbd key={key}>{IS_MAC ? key.replace("Ctrl", "⌘").replace("Alt", "⌥") : key}</kbd>
              ))}
            </dd>
          </div>
        ))}
      </dl>
    </Dialog>
  );
  return { dialog, show: () => setShown(true) };
}
