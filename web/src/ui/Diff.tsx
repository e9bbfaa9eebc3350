import { memo, useMemo, useState } from "react";
import { revealed } from "./format";
import { t } from "./strings";

const MORE_LINES = 2000;

interface Line {
  kind: "added" | "removed" | "same" | "note";
  number?: number;
  text: string;
}

function parse(diff: string): Line[] {
  let before: number | undefined;
  let after: number | undefined;
  return diff
    .replace(/\n$/, "")
    .split("\n")
    .map((line): Line => {
      const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
      if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
      if (line.startsWith("diff ")) [before, after] = [undefined, undefined];
      const text = line.slice(1);
      if (after === undefined && /^(---|\+\+\+) (a\/|b\/|\/dev\/null)/.test(line))
        return { kind: "note", text: line };
      if (line[0] === "+") return { kind: "added", text, number: after === undefined ? after : after++ };
      if (line[0] === "-") return { kind: "removed", text, number: before === undefined ? before : before++ };
      if (line[0] !== " ") return { kind: "note", text: line };
      if (before !== undefined) before++;
      return { kind: "same", text, number: after === undefined ? after : after++ };
    });
}

/** A unified diff, or bare lines that start with `+`, `-` or a space. It shows `lines` at first. */
export const Diff = memo(function Diff({ text, lines: first = 400 }: { text: string; lines?: number }) {
  const lines = useMemo(() => parse(revealed(text)), [text]);
  const [shown, setShown] = useState(first);
  const hidden = lines.length - shown;
  return (
    <div className="diff mono">
      {lines.slice(0, shown).map(({ kind, number, text }, index) => (
        <div key={index} className={kind} data-number={number}>
          <span>{text}</span>
        </div>
      ))}
      {hidden > 0 && (
        <button type="button" className="more" onClick={() => setShown(shown + MORE_LINES)}>
          {t.moreLines(Math.min(hidden, MORE_LINES))}
        </button>
      )}
    </div>
  );
});
