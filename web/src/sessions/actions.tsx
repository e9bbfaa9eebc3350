import { Archive, ArchiveRestore, Ellipsis, GitBranch, Pencil, Trash2 } from "lucide-react";
import { useState } from "react";
import { failureWords } from "../changes/RestoreDialog";
import { edit } from "../composer/draft";
import { call, callAside, newId, type SessionId, type Summary } from "../host";
import { href, navigate } from "../route";
import { Signal, useSignal } from "../signal";
import { Button, complain, Dialog, Field, isComposing, Menu } from "../ui";
import { t } from "./strings";

interface Subject {
  session: SessionId;
  title: string;
}

/** Counts what this page knows to have changed in the list, which then need not wait for its next poll. */
export const listChanges = new Signal(0);
const asking = new Signal<(Subject & { about: "rename" | "delete" }) | undefined>(undefined);
const close = () => asking.set(undefined);

export function refreshList(): void {
  listChanges.set(listChanges.get() + 1);
}

let isForking = false;

/** Opens a new session with the history through `turn`, by default the last. A double click makes one. */
export async function fork(session: SessionId, turn?: number): Promise<void> {
  if (isForking) return;
  isForking = true;
  await callAside("session/fork", { session, turn }).then(
    (forked) => navigate({ page: "session", session: forked }),
    (error) => complain(failureWords(error)),
  );
  isForking = false;
}

export function SessionMenu({
  session,
  summary: { title, archived },
}: {
  session: SessionId;
  summary: Summary;
}) {
  const archive = () =>
    call("session/archive", { session, id: newId(), archived: !archived }).then(refreshList, complain);
  const items = [
    { label: t.rename, icon: Pencil, onSelect: () => asking.set({ session, title, about: "rename" }) },
    { label: t.fork, icon: GitBranch, onSelect: () => fork(session) },
    {
      label: archived ? t.unarchive : t.archive,
      icon: archived ? ArchiveRestore : Archive,
      onSelect: archive,
    },
    {
      label: t.remove,
      icon: Trash2,
      danger: true,
      onSelect: () => asking.set({ session, title, about: "delete" }),
    },
  ];
  return <Menu small icon={Ellipsis} label={t.actions} items={items} />;
}

function RenameDialog({ session, title: before }: Subject) {
  const [title, setTitle] = useState(before);
  const save = () =>
    call("session/rename", { session, id: newId(), title }).then(close).then(refreshList, complain);
  const footer = (
    <>
      <Button onClick={close}>{t.cancel}</Button>
      <Button kind="primary" disabled={!title.trim()} onClick={save}>
        {t.rename}
      </Button>
    </>
  );
  return (
    <Dialog title={t.rename} onClose={close} footer={footer}>
      <Field label={t.title}>
        <input
          value={title}
          onFocus={(event) => event.target.select()}
          onChange={(event) => setTitle(event.target.value)}
          onKeyDown={(event) => event.key === "Enter" && !isComposing(event) && title.trim() && save()}
        />
      </Field>
    </Dialog>
  );
}

function DeleteDialog({ session, title }: Subject) {
  const remove = async () => {
    await call("session/delete", { session });
    edit(session, { text: "", images: [] });
    close();
    if (location.hash.startsWith(href({ page: "session", session }))) navigate({ page: "new" });
  };
  const footer = (
    <>
      <Button onClick={close}>{t.cancel}</Button>
      <Button kind="danger" onClick={() => remove().then(refreshList, complain)}>
        {t.remove}
      </Button>
    </>
  );
  return (
    <Dialog title={t.removeTitle} onClose={close} footer={footer}>
      {t.removeWarning(title)}
    </Dialog>
  );
}

export function SessionDialog() {
  const asked = useSignal(asking);
  if (!asked) return null;
  return asked.about === "rename" ? <RenameDialog {...asked} /> : <DeleteDialog {...asked} />;
}
