import { Ellipsis, KeyRound, Pencil, Plus, Trash2 } from "lucide-react";
import { useState } from "react";
import { call, type ProviderEntry, useQuery } from "../host";
import { Badge, Button, Callout, complain, Dialog, Menu, type MenuItem } from "../ui";
import { ModelSetup } from "./ModelSetup";
import { ProviderForm } from "./ProviderForm";
import { ConfirmRemoval, type PaneProps, type Removal, Section } from "./parts";
import { providerTitle } from "./providerTitle";
import { t } from "./strings";

export function Models({ config, onChanged }: PaneProps) {
  const [editing, setEditing] = useState<{ provider?: ProviderEntry }>();
  const [removal, setRemoval] = useState<Removal>();
  const close = () => {
    setEditing(undefined);
    setRemoval(undefined);
    onChanged();
  };
  const isDefault = ({ name }: ProviderEntry) => config.model?.startsWith(`${name}/`);
  const providers = config.providers.filter(
    (it) => it.configured || it.key || it.key_stored || isDefault(it),
  );

  const actions = (provider: ProviderEntry): MenuItem[] => {
    const { name, key_stored, configured } = provider;
    const removing = (method: "key/remove" | "provider/remove", title: string, text: string) => ({
      label: title,
      danger: true,
      onSelect: () => setRemoval({ title, text, remove: () => call(method, { provider: name }) }),
    });
    return [
      { label: t.change, icon: Pencil, onSelect: () => setEditing({ provider }) },
      key_stored && { icon: KeyRound, ...removing("key/remove", t.removeKey, t.removeKeyText(name)) },
      configured && { icon: Trash2, ...removing("provider/remove", t.removeIt(name), t.removeProviderText) },
    ].filter((item) => item !== false);
  };

  return (
    <>
      <DefaultModel config={config} onChanged={onChanged} />
      <Section
        title={t.providers}
        text={t.providersText}
        actions={
          <Button icon={Plus} onClick={() => setEditing({})}>
            {t.addProvider}
          </Button>
        }
      >
        <ul className="settings-list">
          {providers.map((provider) => (
            <li key={provider.name} className="row">
              <div className="grow">
                <div className="row settings-title">
                  <h3 className="truncate">{providerTitle(provider.name)}</h3>
                  {isDefault(provider) && <Badge tone="accent">{t.isDefault}</Badge>}
                  <KeyBadge provider={provider} />
                </div>
                <p className="muted mono truncate">{provider.base_url}</p>
              </div>
              <Menu icon={Ellipsis} label={t.actionsFor(provider.name)} items={actions(provider)} />
            </li>
          ))}
          {providers.length === 0 && <li className="muted">{t.noProviders}</li>}
        </ul>
        {providers.every((provider) => provider.key || !provider.needs_key) && config.ready ? null : (
          <Callout>
            {t.shellKey()} {t.shellKeyPick}
          </Callout>
        )}
      </Section>
      {editing && (
        <Dialog
          title={editing.provider ? providerTitle(editing.provider.name) : t.addProvider}
          onClose={close}
        >
          {editing.provider ? (
            <ProviderForm config={config} known={editing.provider} onSaved={close} />
          ) : (
            <ModelSetup config={config} onSaved={close} />
          )}
        </Dialog>
      )}
      {removal && <ConfirmRemoval {...removal} onClose={close} />}
    </>
  );
}

function KeyBadge({ provider: { key, key_stored, needs_key } }: { provider: ProviderEntry }) {
  if (key) return <Badge>{t.keyIn[key]}</Badge>;
  if (key_stored) return <Badge tone="warn">{t.keyElsewhere}</Badge>;
  return needs_key ? <Badge tone="warn">{t.needsKey}</Badge> : null;
}

function DefaultModel({ config, onChanged }: PaneProps) {
  const refresh = JSON.stringify(config.providers);
  const { data: listed } = useQuery("model/list", { caller: {} }, { aside: true, refresh });
  const current = config.model ?? "";
  const names = new Set([current, ...(listed?.models ?? []).map((model) => model.name)]);
  return (
    <Section title={t.defaultModel} text={t.defaultModelText}>
      <select
        className="input"
        aria-label={t.defaultModel}
        value={current}
        onChange={(event) => call("model/default", { model: event.target.value }).then(onChanged, complain)}
      >
        {[...names].sort().map((name) => (
          <option key={name} value={name}>
            {name || t.noModel}
          </option>
        ))}
      </select>
      {listed?.problems.map((problem) => (
        <p key={problem} className="settings-note">
          {problem}
        </p>
      ))}
    </Section>
  );
}
