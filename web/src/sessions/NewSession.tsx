import { ChevronDown, Eye, Folder, FolderOpen } from "lucide-react";
import { useState } from "react";
import { Choices } from "../composer/Choices";
import { Composer } from "../composer/Composer";
import { draftOf, edit, giveBack } from "../composer/draft";
import { ATTENDED } from "../conversation/turn";
import {
  type Caller,
  Codes,
  call,
  type InputId,
  type Message,
  type TurnOptions,
  useLink,
  useQuery,
} from "../host";
import { href, navigate } from "../route";
import { FirstRun } from "../settings/FirstRun";
import { FolderPicker } from "../settings/FolderPicker";
import { baseName, Callout, complain, Empty, Menu } from "../ui";
import { RepositoryFields, sourceOf } from "./repository";
import { t } from "./strings";

const OWNER = "new";
const RECENT_FOLDERS = 6;

export function NewSession({ folder }: { folder?: string }) {
  const { status, canControl, onFleet } = useLink();
  if (canControl) return onFleet ? <FleetForm /> : <Form named={folder} />;
  if (status !== "open") return null;
  return (
    <Empty icon={Eye} title={t.watching}>
      {t.watchingHint}
    </Empty>
  );
}

async function open(id: InputId, message: Message, options: TurnOptions, caller: Caller): Promise<void> {
  const request = { id, message: { ...message, options: { ...options, ...ATTENDED } }, caller };
  const { session } = await call("message/submit", request);
  // Whatever was typed meanwhile is for the new session.
  giveBack(session, draftOf(OWNER).get());
  edit(OWNER, { text: "", images: [] });
  navigate({ page: "session", session });
}

function FleetForm() {
  const [chosen, setChosen] = useState<TurnOptions>({});
  const [repository, setRepository] = useState({ url: "", branch: "" });
  // Only a worker knows the model, and a message need not wait for that.
  const preview = useQuery("turn/preview", { caller: {} }, { aside: true }).data;
  const settings = preview && {
    ...preview,
    model: chosen.model ?? preview.model,
    mode: chosen.mode ?? "workspace",
    graph: chosen.graph ?? preview.graph,
  };
  const submit = async (id: InputId, message: Message) =>
    open(id, message, { ...chosen, source: sourceOf(repository) }, {});
  return (
    <div className="new-session">
      <h2>{t.heading}</h2>
      <RepositoryFields value={repository} onChange={setRepository} />
      <Composer owner={OWNER} ready onSubmit={submit}>
        {settings && (
          <Choices settings={settings} onChange={(change) => setChosen({ ...chosen, ...change })} />
        )}
      </Composer>
      <p className="muted">{t.fromFolder}</p>
    </div>
  );
}

function Form({ named }: { named?: string }) {
  const [chosen, setChosen] = useState<TurnOptions>({});
  const [browsing, setBrowsing] = useState(false);
  const latest = useQuery("session/list", { limit: 100, hide_tasks: true }).data;
  const recent = [...new Set(latest?.map((listed) => listed.workspace))]
    .filter(Boolean)
    .slice(0, RECENT_FOLDERS);
  const ready = !!(named ?? latest);
  const folder = named ?? recent[0];
  // With no folder yet, any will do to learn whether there is a model.
  const caller = { directory: folder ?? "/" };
  const preview = useQuery("turn/preview", ready ? { options: { model: chosen.model }, caller } : null);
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
    await open(id, message, chosen, caller);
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
      <Composer owner={OWNER} workspace={folder} ready={ready} onSubmit={submit}>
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
