import "./settings.css";
import { type ComponentProps, type ReactNode, useState } from "react";
import type { Configuration } from "../host";
import { Button, Callout, Dialog, isComposing } from "../ui";
import { t } from "./strings";

export interface PaneProps {
  config: Configuration;
  onChanged(): void;
}

/** For names, paths and addresses, which a phone must not correct. */
export const VERBATIM = {
  autoCapitalize: "none",
  autoComplete: "off",
  autoCorrect: "off",
  spellCheck: false,
} as const;

/** One request at a time, with what went wrong. */
export function useAction() {
  const [busy, setBusy] = useState(false);
  const [error, setError] = useState<string>();
  const run = async (work: () => Promise<unknown>) => {
    if (busy) return;
    setBusy(true);
    setError(undefined);
    try {
      await work();
    } catch (failure) {
      setError(failure instanceof Error ? failure.message : String(failure));
    }
    setBusy(false);
  };
  return { busy, error, run };
}

export function Problem({ children }: { children?: string }) {
  return children ? <Callout tone="bad">{children}</Callout> : null;
}

/** The Enter that ends an input method's composition does not submit it. */
export function Form({ onSubmit, ...rest }: Omit<ComponentProps<"form">, "onSubmit"> & { onSubmit(): void }) {
  return (
    <form
      onKeyDown={(event) => event.key === "Enter" && isComposing(event) && event.preventDefault()}
      onSubmit={(event) => {
        event.preventDefault();
        onSubmit();
      }}
      {...rest}
    />
  );
}

interface SectionProps {
  title: string;
  text: string;
  actions?: ReactNode;
  children: ReactNode;
}

export function Section({ title, text, actions, children }: SectionProps) {
  return (
    <section className="stack" aria-label={title}>
      <header className="settings-heading">
        <div>
          <h2>{title}</h2>
          <p className="muted">{text}</p>
        </div>
        {actions}
      </header>
      {children}
    </section>
  );
}

interface CheckboxProps {
  label: string;
  title?: string;
  checked: boolean;
  onChange(checked: boolean): void;
}

export function Checkbox({ label, title, checked, onChange }: CheckboxProps) {
  return (
    <label className="settings-check" title={title}>
      <input type="checkbox" checked={checked} onChange={(event) => onChange(event.target.checked)} />
      {label}
    </label>
  );
}

export interface Removal {
  title: string;
  text: string;
  remove(): Promise<unknown>;
}

export function ConfirmRemoval({ title, text, remove, onClose }: Removal & { onClose(): void }) {
  const { error, run } = useAction();
  const footer = (
    <>
      <Button onClick={onClose}>{t.cancel}</Button>
      <Button kind="danger" onClick={() => run(() => remove().then(onClose))}>
        {t.remove}
      </Button>
    </>
  );
  return (
    <Dialog title={title} onClose={onClose} footer={footer}>
      <div className="stack">
        <p>{text}</p>
        <Problem>{error}</Problem>
      </div>
    </Dialog>
  );
}

export function Unreadable({ error, onRetry }: { error: Error; onRetry(): void }) {
  const retry = (
    <Button small onClick={onRetry}>
      {t.retry}
    </Button>
  );
  return (
    <Callout tone="bad" action={retry}>
      <p>{t.unreadable}</p>
      <code>{error.message}</code>
    </Callout>
  );
}
