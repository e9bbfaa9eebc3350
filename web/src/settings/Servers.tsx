import { Plus, RefreshCw, Trash2 } from "lucide-react";
import { useState } from "react";
import { call, type McpHealth, useQuery } from "../host";
import { Badge, Button, Code, complain, Spinner } from "../ui";
import { AddServer } from "./AddServer";
import { Checkbox, ConfirmRemoval, type PaneProps, Problem, Section } from "./parts";
import { t } from "./strings";

const TONES = { ready: "good", login: "warn", silent: "warn", failed: "bad" } as const;

export function Servers({ config, onChanged }: PaneProps) {
  const [adding, setAdding] = useState(false);
  const [removing, setRemoving] = useState<string>();
  const close = () => {
    setAdding(false);
    setRemoving(undefined);
    onChanged();
  };
  // A new round starts with no answer, so that no stale state passes for a fresh one.
  const [round, setRound] = useState(0);
  const names = config.mcp.map((server) => server.name).join();
  const actions = (
    <div className="row">
      {names && <Button icon={RefreshCw} label={t.check} onClick={() => setRound(round + 1)} />}
      <Button icon={Plus} onClick={() => setAdding(true)}>
        {t.addServer}
      </Button>
    </div>
  );
  return (
    <Section title={t.servers} text={t.serversText} actions={actions}>
      <ServerList key={`${round} ${names}`} config={config} onChanged={onChanged} onRemove={setRemoving} />
      <p className="settings-note">
        {t.projectServers} <code>rutter trust</code>
      </p>
      {adding && <AddServer onClose={close} />}
      {removing && (
        <ConfirmRemoval
          title={t.removeIt(removing)}
          text={t.removeServerText}
          remove={() => call("mcp/remove", { name: removing })}
          onClose={close}
        />
      )}
    </Section>
  );
}

function ServerList({ config, onChanged, onRemove }: PaneProps & { onRemove(name: string): void }) {
  const checked = useQuery("mcp/check", config.mcp.length ? {} : null, { aside: true });
  const states = new Map(Object.entries(checked.data ?? {}));
  return (
    <>
      <ul className="settings-list">
        {config.mcp.map(({ name, target, secrets, trust }) => {
          const health = states.get(name);
          return (
            <li key={name} className="stack">
              <div className="row">
                <div className="grow">
                  <div className="row settings-title">
                    <h3 className="truncate">{name}</h3>
                    {health && <Badge tone={TONES[health.state]}>{t.health[health.state]}</Badge>}
                    {health?.state === "ready" && <Badge>{t.offers(health.tools)}</Badge>}
                    {!checked.data && !checked.error && <Spinner />}
                  </div>
                  <p className="muted mono truncate">{[target, ...secrets].filter(Boolean).join(" · ")}</p>
                </div>
                <Checkbox
                  label={t.trust}
                  title={t.trustText}
                  checked={trust}
                  onChange={(trust) => call("mcp/trust", { name, trust }).then(onChanged, complain)}
                />
                <Button kind="ghost" icon={Trash2} label={t.removeIt(name)} onClick={() => onRemove(name)} />
              </div>
              {health && <Advice name={name} health={health} />}
            </li>
          );
        })}
        {config.mcp.length === 0 && <li className="muted">{t.noServers}</li>}
      </ul>
      <Problem>{checked.error?.message}</Problem>
    </>
  );
}

function Advice({ name, health }: { name: string; health: McpHealth }) {
  if (health.state === "failed") return <Problem>{health.problem}</Problem>;
  if (health.state !== "login") return null;
  return (
    <>
      <p className="muted">{t.signIn}</p>
      <Code text={`rutter mcp login ${name}`} />
    </>
  );
}
