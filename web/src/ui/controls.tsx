import { Check, CircleAlert, Copy, Info, LoaderCircle, type LucideIcon, TriangleAlert } from "lucide-react";
import { type ComponentProps, type KeyboardEvent, type ReactNode, useState } from "react";
import { t } from "./strings";

export type Tone = "plain" | "accent" | "good" | "warn" | "bad";

export function classes(...names: (string | false | null | undefined)[]): string {
  return names.filter(Boolean).join(" ");
}

/** Whether an input method owns this key. Safari ends the composition first, and marks the key only by 229. */
export function isComposing(event: KeyboardEvent): boolean {
  return event.nativeEvent.isComposing || event.keyCode === 229;
}

export interface ButtonProps extends ComponentProps<"button"> {
  kind?: "plain" | "primary" | "ghost" | "danger";
  small?: boolean;
  icon?: LucideIcon;
  /** The name and tooltip of a button that shows only its icon. */
  label?: string;
}

export function Button({ kind, small, icon: Icon, label, className, children, ...rest }: ButtonProps) {
  const style = classes("button", kind, small && "small", !children && "square", className);
  return (
    <button type="button" className={style} aria-label={label} title={label} {...rest}>
      {Icon && <Icon />}
      {children}
    </button>
  );
}

export function CopyButton({ text }: { text: string }) {
  const [copied, setCopied] = useState(false);
  // Only a secure context has one.
  if (!navigator.clipboard) return null;
  return (
    <Button
      kind="ghost"
      small
      className="copy"
      icon={copied ? Check : Copy}
      label={copied ? t.copied : t.copy}
      onClick={() => navigator.clipboard.writeText(text).then(() => setCopied(true))}
      onBlur={() => setCopied(false)}
      onPointerLeave={() => setCopied(false)}
    />
  );
}

/** Labels and styles the `input`, `select` or `textarea` inside it. One with no label takes the class `input`. */
export function Field({ label, hint, children }: { label: string; hint?: ReactNode; children: ReactNode }) {
  return (
    // biome-ignore lint/a11y/noLabelWithoutControl: the control is the child.
    <label className="field">
      <span>{label}</span>
      {children}
      {hint && <small>{hint}</small>}
    </label>
  );
}

interface TabsProps<T> {
  label: string;
  tabs: readonly { id: T; label: string; badge?: ReactNode }[];
  value: T;
  onChange(id: T): void;
}

export function Tabs<T extends string>({ label, tabs, value, onChange }: TabsProps<T>) {
  const move = (event: KeyboardEvent<HTMLElement>) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    const index = (tabs.findIndex((tab) => tab.id === value) + step + tabs.length) % tabs.length;
    const button = event.currentTarget.querySelectorAll("button")[index];
    button?.focus();
    button?.click();
  };
  return (
    <div className="tabs" role="tablist" aria-label={label} onKeyDown={move}>
      {tabs.map((tab) => (
        <button
          key={tab.id}
          type="button"
          role="tab"
          aria-selected={tab.id === value}
          tabIndex={tab.id === value ? 0 : -1}
          onClick={() => onChange(tab.id)}
        >
          {tab.label}
          {tab.badge}
        </button>
      ))}
    </div>
  );
}

export function Badge({ tone, children }: { tone?: Tone; children: ReactNode }) {
  return <span className={classes("badge", tone)}>{children}</span>;
}

export function Callout({
  tone,
  action,
  children,
}: {
  tone?: Tone;
  action?: ReactNode;
  children: ReactNode;
}) {
  const Icon = { plain: Info, accent: Info, good: Check, warn: TriangleAlert, bad: CircleAlert }[
    tone ?? "plain"
  ];
  return (
    <div className={classes("callout", tone)} role={tone === "bad" ? "alert" : "status"}>
      <Icon />
      <div className="grow">{children}</div>
      {action}
    </div>
  );
}

/** Fills a pane that has nothing to show. */
export function Empty({
  icon: Icon,
  title,
  children,
}: {
  icon: LucideIcon;
  title: string;
  children?: ReactNode;
}) {
  return (
    <div className="empty">
      <Icon />
      <h2>{title}</h2>
      <div>{children}</div>
    </div>
  );
}

export function Spinner() {
  return <LoaderCircle className="spinner" role="img" aria-label={t.working} />;
}
