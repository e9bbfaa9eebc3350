import { Check, type LucideIcon } from "lucide-react";
import { type KeyboardEvent, useId, useRef, useState } from "react";
import { flushSync } from "react-dom";
import { Button, type ButtonProps, classes } from "./controls";

const GAP = 6;

export interface MenuItem {
  label: string;
  hint?: string;
  icon?: LucideIcon;
  checked?: boolean;
  danger?: boolean;
  onSelect(): void;
}

/** A button that opens a list of actions. The browser closes it on Escape or a click outside. */
export function Menu({ items, ...button }: ButtonProps & { items: MenuItem[] }) {
  const id = useId();
  const anchor = useRef<HTMLButtonElement>(null);
  const menu = useRef<HTMLDivElement>(null);
  const [open, setOpen] = useState(false);

  const toggled = (shown: boolean) => {
    flushSync(() => setOpen(shown));
    if (!shown || !anchor.current || !menu.current) return;
    const { left, top, bottom } = anchor.current.getBoundingClientRect();
    const { offsetWidth, offsetHeight, style } = menu.current;
    const fitsBelow = bottom + offsetHeight + 2 * GAP < innerHeight;
    style.left = `${Math.max(GAP, Math.min(left, innerWidth - offsetWidth - GAP))}px`;
    style.top = `${fitsBelow ? bottom + GAP : Math.max(GAP, top - offsetHeight - GAP)}px`;
    menu.current.querySelector("button")?.focus();
  };
  const move = (event: KeyboardEvent<HTMLElement>) => {
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const buttons = [...event.currentTarget.querySelectorAll("button")];
    buttons.at((buttons.indexOf(event.target as HTMLButtonElement) + step) % buttons.length)?.focus();
  };

  return (
    <>
      <Button
        ref={anchor}
        kind="ghost"
        popoverTarget={id}
        aria-haspopup="menu"
        aria-expanded={open}
        {...button}
      />
      <div
        ref={menu}
        id={id}
        className="menu"
        style={{ visibility: open ? "visible" : "hidden" }}
        role="menu"
        popover="auto"
        onToggle={(event) => toggled(event.newState === "open")}
        onKeyDown={move}
      >
        {open &&
          items.map(({ label, hint, icon: Icon, checked, danger, onSelect }) => (
            <button
              key={`${label} ${hint}`}
              type="button"
              className={classes("choice", danger && "danger")}
              {...(checked === undefined
                ? { role: "menuitem" }
                : { role: "menuitemradio", "aria-checked": checked })}
              onClick={() => {
                menu.current?.hidePopover();
                onSelect();
              }}
            >
              {Icon && <Icon />}
              <span className="grow">
                {label}
                {hint && <small>{hint}</small>}
              </span>
              {checked && <Check />}
            </button>
          ))}
      </div>
    </>
  );
}
