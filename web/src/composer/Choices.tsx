import { Check, ChevronDown, Eye, ShieldCheck, ShieldOff, Workflow } from "lucide-react";
import { useState } from "react";
import { type Settings, type TurnOptions, useLink, useQuery } from "../host";
import { Button, Callout, classes, Dialog, formatCount, isComposing, Menu, Spinner } from "../ui";
import { t } from "./strings";

const MODE_ICONS = { "read-only": Eye, workspace: ShieldCheck, full: ShieldOff };
const MAX_LISTED = 100;

interface Props {
  settings: Pick<Settings, "model" | "mode" | "graph" | "workspace">;
  onChange(options: TurnOptions): void;
}

function ModelDialog({ settings, onChange, onClose }: Props & { onClose(): void }) {
  const [search, setSearch] = useState("");
  const { data, error } = useQuery(
    "model/list",
    { caller: { directory: settings.workspace } },
    { aside: true },
  );
  const typed = search.trim();
  const found = (data?.models ?? []).filter(({ name }) => name.toLowerCase().includes(typed.toLowerCase()));
  // Any name works, whether or not its provider lists it.
  const unlisted = /.\/./.test(typed) && !found.some(({ name }) => name === typed);
  const choose = (model: string) => {
    onChange({ model });
    onClose();
  };
  return (
    <Dialog title={t.model} onClose={onClose}>
      <div className="stack">
        <input
          className="input"
          aria-label={t.findModel}
          placeholder={t.findModel}
          value={search}
          onChange={(event) => setSearch(event.target.value)}
          onKeyDown={(event) => {
            const first = unlisted ? typed : (found.find(({ name }) => name === typed) ?? found[0])?.name;
            if (event.key !== "Enter" || isComposing(event) || !first) return;
            event.preventDefault();
            choose(first);
          }}
        />
        <div className="model-list">
          {unlisted && (
            <button type="button" className="choice" onClick={() => choose(typed)}>
              {t.use(typed)}
            </button>
          )}
          {found.slice(0, MAX_LISTED).map(({ name, context_window }) => (
            <button key={name} type="button" className="choice" onClick={() => choose(name)}>
              <span className="grow truncate">{name}</span>
              {context_window && <small>{formatCount(context_window)}</small>}
              {name === settings.model && <Check />}
            </button>
          ))}
          {!data && !error && <Spinner />}
        </div>
        {(error ? [error.message] : data?.problems)?.map((problem) => (
          <Callout key={problem} tone="warn">
            {problem}
          </Callout>
        ))}
      </div>
    </Dialog>
  );
}

/** The model, the mode and Graph. */
export function Choices({ settings, onChange }: Props) {
  const [choosing, setChoosing] = useState(false);
  const { model, mode, graph } = settings;
  const { onFleet } = useLink();
  const offered = (["read-only", "workspace", "full"] as const).filter((each) => each !== "full" || !onFleet);
  const modes = offered.map((each) => ({
    label: t.modes[each][0],
    hint: t.modes[each][1],
    icon: MODE_ICONS[each],
    checked: each === mode,
    onSelect: () => onChange({ mode: each }),
  }));
  return (
    <>
      <Button
        kind="ghost"
        small
        className="model"
        label={`${t.model}: ${model}`}
        onClick={() => setChoosing(true)}
      >
        <span className="truncate">{model.slice(model.indexOf("/") + 1)}</span>
        <ChevronDown />
      </Button>
      <Menu
        small
        className={classes(mode === "full" && "unconfined")}
        icon={MODE_ICONS[mode]}
        label={`${t.mode}: ${t.modes[mode][0]}`}
        items={modes}
      >
        {t.modes[mode][0]}
      </Menu>
      {graph !== "denied" && (
        <Button
          kind="ghost"
          small
          icon={Workflow}
          label={t.graph}
          title={t.graphHint}
          aria-pressed={graph === "visible"}
          onClick={() => onChange({ graph: graph === "visible" ? "deferred" : "visible" })}
        >
          <span className="wide-only">{t.graph}</span>
        </Button>
      )}
      {choosing && <ModelDialog settings={settings} onChange={onChange} onClose={() => setChoosing(false)} />}
    </>
  );
}
