import { ChevronDown, Eye, Folder, FolderOpen } from "lucide-react";
import { useState } from "react";
import { Choices } from "../composer/Choices";
import { Composer } from "../composer/Composer";
import { draftOf, edit, giveBack } from "../composer/draft";
import { ATTENDED } from "../conversation/turn";
import {
  Codes,
  call,
  type InputId,
  type Listed,
  type Message,
  type TurnOptions,
  useLink,
  useQuery,
} from "../host";
import { href, navigate } from "../route";
import { FirstRun } from "../settings/FirstRun";
import { FolderPicker } from "../settings/FolderPicker";
import { baseName, Callout, complain, Empty, Menu } from "../ui";
import { t } from "./strings";

const OWNER = "new";
const RECENT_FOLDERS = 6;

export function NewSession({ folder }: { folder?: string }) {
  const { status, canControl } = useLink();
  if (canControl) return <Form named={folder} />;
  if (status !== "open") return null;
  return (
    <Empty icon={Eye} title={t.watching}>
      {t.watchingHint}
    </Empty>
  );
}

/** Where the latest of these sessions ran. One that was imported is passed over, since a stranger named its folder. */
function useLastFolder(sessions: Listed[] | undefined): { folder?: string } | undefined {
  const [passed, setPassed] = useState<string[]>([]);
  const session = sessions?.find(({ id }) => !passed.includes(id))?.id;
  const { data, error } = useQuery("session/state", session ? { session } : null, { aside: true });
  if (!session) return sessions && {};
  if (data?.settings) return { folder: data.settings.workspace };
  if (data || error) setPassed([...passed, session]);
}

function Form({ named }: { named?: string }) {
  const [chosen, setChosen] = useState<TurnOptions>({});
  const [browsing, setBrowsing] = useState(false);
  const latest = useQuery("session/list", { limit: 100, hide_tasks: true }).data;
  const recent = [...new Set(latest?.map((listed) => listed.workspace))]
    .filter(Boolean)
    .slice(0, RECENT_FOLDERS);
  const last = useLastFolder(named ? [] : latest);
  const folder = named ?? last?.folder;
  // With no folder yet, any will do to learn whether there is a model.
  const caller = { directory: folder ?? "/" };
  const preview = useQuery("turn/preview", last ? { options: { model: chosen.model }, caller } : null);
  const config = useQuery("settings/get", preview.error ? {} : null, { refresh: preview.error }).data;
  if (preview.error?.code === Codes.noModel || config?.ready === false)
    return <FirstRun onDone={preview.reload} />;

  const choose = async (change: TurnOptions) => {
    if (change.model) await call("turn/preview", { options: change, caller });
    setChosen((before) => ({ ...before, ...change }));
  };
  const goTo = (folder: string) => {
    setBrowsing(false);
    navigate({ page: "new", folder });
  };
  const submit = async (id: InputId, message: Message) => {
    if (!folder) {
      setBrowsing(true);
      return giveBack(OWNER, message);
    }
    const options = { ...chosen, ...ATTENDED };
    const { session } = await call("message/submit", { id, message: { ...message, options }, caller });
    // Whatever was typed meanwhile is for the new session.
    giveBack(session, draftOf(OWNER).get());
    edit(OWNER, { text: "", images: [] });
    navigate({ page: "session", session });
  };
  const folders = [
    ...recent.map((each) => ({
      label: baseName(each),
      hint: each,
      icon: Folder,
      checked: each === folder,
      onSelect: () => goTo(each),
    })),
    { label: t.browse, icon: FolderOpen, onSelect: () => setBrowsing(true) },
  ];
  const settings = preview.data && {
    ...preview.data,
    mode: chosen.mode ?? (folder ? preview.data.mode : "workspace"),
    graph: chosen.graph ?? preview.data.graph,
  };

  return (
    <div className="new-session">
      <h2>{t.heading}</h2>
      <div className="row">
        <Menu kind="plain" icon={Folder} label={`${t.folder}: ${folder ?? t.chooseFolder}`} items={folders}>
          <span className="truncate">{folder ? baseName(folder) : t.chooseFolder}</span>
          <ChevronDown />
        </Menu>
        <span className="truncate muted mono">{folder}</span>
      </div>
      <Composer owner={OWNER} workspace={folder} ready={!!last} onSubmit={submit}>
        {settings && <Choices settings={settings} onChange={(change) => choose(change).catch(complain)} />}
      </Composer>
      {preview.error && (
        <Callout tone="bad" action={<a href={href({ page: "settings" })}>{t.openSettings}</a>}>
          {preview.error.message}
        </Callout>
      )}
      {browsing && <FolderPicker start={folder} onPick={goTo} onClose={() => setBrowsing(false)} />}
    </div>
  );
}
