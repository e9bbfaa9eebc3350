import { X } from "lucide-react";
import { Signal, useSignal } from "../signal";
import { Button, Callout } from "./controls";
import { t } from "./strings";

const SHOWN_MS = 12_000;
const latest = new Signal<string | undefined>(undefined);
let timer: number | undefined;
// On another page it would be out of place, and lie over the controls.
addEventListener("hashchange", () => latest.set(undefined));

/** Shows an error that has no better place: `call(...).catch(complain)`. */
export function complain(error: unknown): void {
  latest.set(error instanceof Error ? error.message : String(error));
  clearTimeout(timer);
  timer = window.setTimeout(() => latest.set(undefined), SHOWN_MS);
}

export function Toast() {
  const message = useSignal(latest);
  if (!message) return null;
  const close = <Button kind="ghost" small icon={X} label={t.close} onClick={() => latest.set(undefined)} />;
  return (
    // A popover lies above an open dialog.
    <div key={message} className="toasts" popover="manual" ref={(element) => element?.showPopover()}>
      <Callout tone="bad" action={close}>
        {message}
      </Callout>
    </div>
  );
}
