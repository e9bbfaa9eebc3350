import { useEffect, useRef, useState } from "react";
import { call, type Job, type SessionId, useLink } from "../host";

const POLL_MS = 250;
const KEPT_CHARACTERS = 100_000;

/** A line that was redrawn with `\r` keeps its last state. A `\r` at the very end waits for what follows it. */
function lastFrames(text: string): string {
  if (!text.includes("\r")) return text;
  const lines = text.split("\n").map((line) => line.split("\r").findLast(Boolean) ?? "");
  return lines.join("\n") + (text.endsWith("\r") ? "\r" : "");
}

/** The end of one job's output, which follows it while it runs. */
export function useOutput(session: SessionId, { id: job, running }: Job): { text: string; cut: boolean } {
  const open = useLink().status === "open";
  const [output, setOutput] = useState({ text: "", cut: false });
  const from = useRef(0);

  useEffect(() => {
    if (!open) return;
    let wanted = true;
    let timer: number | undefined;
    const read = async () => {
      // A job that is gone leaves the list, and takes this view with it.
      const news = await call("job/output", { session, job, from: from.current }).catch(() => undefined);
      if (!wanted) return;
      if (news && news.next !== from.current) {
        from.current = news.next;
        setOutput((old) => {
          const text = lastFrames((news.skipped > 0 ? "" : old.text) + news.text);
          const cut = old.cut || news.skipped > 0 || text.length > KEPT_CHARACTERS;
          return { text: text.slice(-KEPT_CHARACTERS), cut };
        });
      }
      if (running) timer = window.setTimeout(read, POLL_MS);
    };
    read();
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [session, job, running, open]);

  return output;
}
