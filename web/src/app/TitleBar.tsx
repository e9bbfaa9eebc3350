import { PanelLeft } from "lucide-react";
import { type ReactNode, useEffect } from "react";
import { awaitingWorker, useLink } from "../host";
import { Signal, useSignal } from "../signal";
import { Button, Callout, classes } from "../ui";
import { t } from "./strings";

/** Whether the sidebar lies over the page, as it does on a phone. */
export const drawer = new Signal(false);

interface Props {
  title: string;
  /** Marks the browser's tab. */
  needsPerson?: boolean;
  /** On a wide screen, the page has a heading of its own. */
  quiet?: boolean;
  before?: ReactNode;
  children?: ReactNode;
}

export function TitleBar({ title, needsPerson, quiet, before, children }: Props) {
  const { status, onFleet } = useLink();
  const waits = useSignal(awaitingWorker) > 0;
  useEffect(() => {
    document.title = `${needsPerson ? "● " : ""}${title ? `${title} · ` : ""}Rutter`;
  }, [title, needsPerson]);
  return (
    <>
      <header className={classes("title-bar", quiet && "phone-only")}>
        <Button
          id="open-sidebar"
          kind="ghost"
          className="phone-only"
          icon={PanelLeft}
          label={t.sidebar}
          onClick={() => drawer.set(true)}
        />
        {before}
        <h1 className="truncate">{title}</h1>
        {children}
      </header>
      {status === "lost" && <Callout tone="warn">{onFleet ? t.lostFleet : t.lost}</Callout>}
      {waits && <Callout>{t.awaitingWorker}</Callout>}
    </>
  );
}
