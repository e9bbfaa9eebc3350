import { ArrowUp, Folder, FolderGit2, History, House } from "lucide-react";
import { type KeyboardEvent, useEffect, useRef, useState } from "react";
import { call, useQuery } from "../host";
import { Button, baseName, Dialog, isComposing } from "../ui";
import { Form, Problem, useAction, VERBATIM } from "./parts";
import { t } from "./strings";

const MAX_RECENT = 4;

interface Props {
  start?: string;
  onPick(folder: string): void;
  onClose(): void;
}

function inside(folder: string): string {
  return folder.endsWith("/") ? folder : `${folder}/`;
}

/** The arrows walk from the field through the choices. */
function walk(event: KeyboardEvent<HTMLElement>): void {
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (!step || isComposing(event)) return;
  event.preventDefault();
  const stops = [...event.currentTarget.querySelectorAll<HTMLElement>("input, .choice")];
  stops.at((stops.indexOf(event.target as HTMLElement) + step) % stops.length)?.focus();
}

/** A dialog, mounted while it is open. With no `start` it opens at the home folder. */
export function FolderPicker({ start, onPick, onClose }: Props) {
  const [text, setText] = useState(inside(start || "~"));
  const slash = text.lastIndexOf("/") + 1;
  const place = slash ? { path: text.slice(0, slash), starting: text.slice(slash) } : { path: text || "~" };
  const { data: listing, error: unlisted } = useQuery("folder/list", place);
  const sessions = useQuery("session/list", { limit: 200, hide_tasks: true }).data ?? [];
  const recent = [...new Set(sessions.map((session) => session.workspace))]
    .filter(Boolean)
    .slice(0, MAX_RECENT);

  const { error, run } = useAction();
  const [tried, setTried] = useState<string>();
  const pick = (path: string) => {
    setTried(text);
    run(async () => onPick((await call("folder/list", { path })).path));
  };
  const field = useRef<HTMLInputElement>(null);
  // The end of a long path says the most.
  useEffect(() => {
    if (text.endsWith("/")) field.current?.scrollTo({ left: field.current.scrollWidth });
  }, [text]);
  const enter = (folder: string) => {
    setText(inside(folder));
    // The choice that had the focus is about to go. On a phone, the field would bring up the keyboard.
    if (matchMedia("(pointer: fine)").matches) field.current?.focus();
  };
  const footer = (
    <>
      <Button onClick={onClose}>{t.cancel}</Button>
      <Button kind="primary" onClick={() => pick(text)}>
        {t.choose}
      </Button>
    </>
  );

  return (
    <Dialog title={t.pickFolder} onClose={onClose} footer={footer}>
      {/* biome-ignore lint/a11y/noStaticElementInteractions: it only moves the focus among its controls. */}
      <div className="folder-picker" onKeyDown={walk}>
        <Form className="row" onSubmit={() => pick(text)}>
          <input
            {...VERBATIM}
            ref={field}
            className="input mono"
            aria-label={t.folder}
            value={text}
            onFocus={({ target }) => target.setSelectionRange(text.length, text.length)}
            onChange={(event) => setText(event.target.value)}
          />
          <Button
            icon={ArrowUp}
            label={t.up}
            disabled={!listing}
            onClick={() => listing && enter(listing.path.replace(/[^/]*$/, ""))}
          />
          <Button icon={House} label={t.home} onClick={() => enter("~")} />
        </Form>
        <Problem>{(tried === text && error) || unlisted?.message}</Problem>
        <section className="folder-list" aria-label={t.folders}>
          {listing?.folders.map(({ name, repository }) => (
            <button
              key={name}
              type="button"
              className="choice"
              tabIndex={-1}
              onClick={() => enter(inside(listing.path) + name)}
            >
              {repository ? <FolderGit2 className="repository" /> : <Folder />}
              <span className="truncate">{name}</span>
            </button>
          ))}
          {listing?.cut && <p className="settings-note">{t.moreFolders}</p>}
          {listing?.folders.length === 0 && !listing.cut && <p className="settings-note">{t.noFolders}</p>}
        </section>
        {recent.length > 0 && (
          <section aria-label={t.recent}>
            <h3 className="settings-caption">{t.recent}</h3>
            {recent.map((folder) => (
              <button
                key={folder}
                type="button"
                className="choice"
                title={folder}
                onClick={() => pick(folder)}
              >
                <History />
                <span className="truncate">
                  {baseName(folder)} <span className="settings-note">{folder}</span>
                </span>
              </button>
            ))}
          </section>
        )}
      </div>
    </Dialog>
  );
}
