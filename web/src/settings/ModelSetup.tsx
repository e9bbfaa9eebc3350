import { RefreshCw } from "lucide-react";
import { type ReactNode, useState } from "react";
import { type Configuration, type ProviderEntry, useQuery } from "../host";
import { Button, Callout, classes } from "../ui";
import { ProviderForm } from "./ProviderForm";
import { providerTitle } from "./providerTitle";
import { t } from "./strings";

/** Chooses a provider, and then its key and model. */
export function ModelSetup({ config, onSaved }: { config: Configuration; onSaved(): void }) {
  const [chosen, setChosen] = useState<{ provider?: ProviderEntry }>();
  if (!chosen) return <ProviderChoice config={config} onChoose={(provider) => setChosen({ provider })} />;
  return (
    <ProviderForm
      config={config}
      known={chosen.provider}
      onBack={() => setChosen(undefined)}
      onSaved={onSaved}
    />
  );
}

interface ChoiceProps {
  config: Configuration;
  /** With no provider for a new one. */
  onChoose(provider?: ProviderEntry): void;
}

function ProviderChoice({ config, onChoose }: ChoiceProps) {
  const running = useQuery("provider/discover", {}, { aside: true });
  const tile = (provider: ProviderEntry) => {
    const { name, local, key, needs_key, base_url } = provider;
    const ready = local ? running.data?.includes(name) : Boolean(key);
    const note = () => {
      if (local) return ready ? t.running : running.data || running.error ? t.notFound : t.looking;
      return key ? t.keyIn[key] : needs_key ? t.needsKey : base_url;
    };
    return (
      <button key={name} type="button" className="setup-tile" onClick={() => onChoose(provider)}>
        <span className="truncate">{providerTitle(name)}</span>
        <small className={classes("truncate", ready && "ready")}>{note()}</small>
      </button>
    );
  };
  const lookAgain = (
    <Button kind="ghost" small icon={RefreshCw} label={t.lookAgain} onClick={running.reload} />
  );
  const remote = config.providers.filter((provider) => !provider.local);
  return (
    <div className="stack">
      <Tiles title={t.hosted}>{remote.filter((provider) => provider.default_model).map(tile)}</Tiles>
      <Tiles title={t.local} action={lookAgain}>
        {config.providers.filter((provider) => provider.local).map(tile)}
      </Tiles>
      <Tiles title={t.yours}>
        {remote.filter((provider) => !provider.default_model).map(tile)}
        <button type="button" className="setup-tile" onClick={() => onChoose()}>
          <span className="truncate">{t.custom}</span>
          <small>{t.customHint}</small>
        </button>
      </Tiles>
      {!config.ready && (
        <Callout>
          {t.shellKey()} {t.shellKeyPick}
        </Callout>
      )}
    </div>
  );
}

function Tiles({ title, action, children }: { title: string; action?: ReactNode; children: ReactNode }) {
  return (
    <section>
      <header className="settings-caption">
        <h3>{title}</h3>
        {action}
      </header>
      <div className="setup-tiles">{children}</div>
    </section>
  );
}
