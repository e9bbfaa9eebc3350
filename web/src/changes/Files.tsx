import { ChevronRight, FileCheck } from "lucide-react";
import { useMemo, useState } from "react";
import type { Changes, FileAction } from "../host";
import { Badge, Callout, Diff, Empty, revealed } from "../ui";
import { type FilePatch, splitPatch } from "./patch";
import { t } from "./strings";

const OPEN_FILES = 8;
/** The Host lists what an undo would do, which is the opposite of what the turn did. */
const OPPOSITE = { create: "delete", change: "change", delete: "create" } as const;
export const TONES = { create: "good", change: "plain", delete: "bad" } as const;

/** What some turns did, from the preview of undoing them. */
export function Files({ changes }: { changes: Changes }) {
  const { files, notes } = useMemo(() => splitPatch(changes.diff), [changes.diff]);
  const remarks = [
    ...notes,
    ...changes.not_restored,
    changes.more_files > 0 && t.moreFiles(changes.more_files),
    changes.diff_left_out > 0 && t.leftOut(changes.diff_left_out),
  ].filter(Boolean);
  if (changes.files.length + remarks.length === 0) return <Empty icon={FileCheck} title={t.noFiles} />;
  return (
    <>
      {changes.files.map(({ path, action }, index) => (
        <File
          key={path}
          path={path}
          action={OPPOSITE[action]}
          patch={files.get(path)}
          first={index < OPEN_FILES}
        />
      ))}
      {remarks.length > 0 && <Callout>{revealed(remarks.join("\n"))}</Callout>}
    </>
  );
}

function File({
  path,
  action,
  patch,
  first,
}: {
  path: string;
  action: FileAction;
  patch?: FilePatch;
  first: boolean;
}) {
  const [open, setOpen] = useState(first);
  return (
    <section className="changed-file" aria-label={path}>
      <button type="button" className="row" aria-expanded={open} title={path} onClick={() => setOpen(!open)}>
        <ChevronRight />
        <code className="truncate">{revealed(path)}</code>
        {action !== "change" && <Badge tone={TONES[action]}>{t.made[action]}</Badge>}
        <span className="grow" />
        {patch && patch.added > 0 && <ins>+{patch.added}</ins>}
        {patch && patch.removed > 0 && <del>−{patch.removed}</del>}
      </button>
      {open &&
        (patch?.hunks.length ? <Diff text={patch.hunks.join("\n")} /> : <p className="muted">{t.noDiff}</p>)}
    </section>
  );
}
