import { Plus, X } from "lucide-react";
import { useState } from "react";
import { call, useQuery } from "../host";
import { Button, Callout, complain, Field, revealed } from "../ui";
import { Form, type PaneProps, Problem, Section, useAction, VERBATIM } from "./parts";
import { t } from "./strings";

type List = keyof typeof t.lists;
type Quota = keyof typeof t.quota;

const EXAMPLES: Record<List, string> = {
  allow_hosts: "*.example.com",
  allow_private_hosts: "localhost:5432",
  allow_read: "~/notes",
  allow_write: "~/datasets",
  hide: ".env",
  allow_commands: "git push",
  allow_tools: "mcp__github__get_issue",
  pass_env: "NPM_TOKEN",
};

export function Sandbox(pane: PaneProps) {
  return (
    <>
      <Health quotas={JSON.stringify(pane.config.quotas)} />
      <Section title={t.rules} text={t.rulesText}>
        <ul className="settings-list">
          {(Object.keys(t.lists) as List[]).map((list) => (
            <Rules key={list} list={list} {...pane} />
          ))}
        </ul>
      </Section>
      <Section title={t.quotas} text={t.quotasText}>
        <div className="settings-pair">
          {(Object.keys(t.quota) as Quota[]).map((quota) => (
            <QuotaField key={quota} quota={quota} {...pane} />
          ))}
        </div>
      </Section>
    </>
  );
}

function Health({ quotas }: { quotas: string }) {
  const { data, error, reload } = useQuery("sandbox/check", {}, { aside: true, refresh: quotas });
  const retry = error && (
    <Button small onClick={reload}>
      {t.retry}
    </Button>
  );
  return (
    <Callout tone={error ? "bad" : data ? "good" : "plain"} action={retry}>
      <p>{error ? t.sandboxFails : data ? t.sandboxWorks : t.sandboxChecking}</p>
      <p className="settings-note">{error?.message ?? data ?? "\u00a0"}</p>
    </Callout>
  );
}

function Rules({ list, config, onChanged }: PaneProps & { list: List }) {
  const [entry, setEntry] = useState("");
  const { error, run } = useAction();
  const [title, text] = t.lists[list];
  const add = async () => {
    await call("sandbox/add", { list, entry });
    setEntry("");
    onChanged();
  };
  return (
    <li className="settings-rule">
      <div>
        <h3>{title}</h3>
        <p className="settings-note">{text}</p>
      </div>
      <Form onSubmit={() => run(add)}>
        <div className="settings-entries">
          {[...new Set(config.rules[list])].map((entry) => (
            <span key={entry}>
              <code>{revealed(entry)}</code>
              <Button
                kind="ghost"
                small
                icon={X}
                label={t.removeIt(entry)}
                onClick={() => call("sandbox/remove", { list, entry }).then(onChanged, complain)}
              />
            </span>
          ))}
        </div>
        <div className="row">
          <input
            {...VERBATIM}
            className="input"
            aria-label={title}
            placeholder={t.example(EXAMPLES[list])}
            value={entry}
            onChange={(event) => setEntry(event.target.value)}
          />
          <Button type="submit" icon={Plus} label={t.add} disabled={!entry.trim()} />
        </div>
        {entry && <Problem>{error}</Problem>}
      </Form>
    </li>
  );
}

/** Saves on Enter, and when it is left. */
function QuotaField({ quota, config, onChanged }: PaneProps & { quota: Quota }) {
  const saved = String(config.quotas[quota] ?? "");
  const [typed, setTyped] = useState<string>();
  const { error, run } = useAction();
  const [label = quota, usual] = t.quota[quota];
  const save = async () => {
    const text = typed?.normalize("NFKC").trim() ?? saved;
    if (text === saved) return;
    if (!/^\d{0,9}$/.test(text)) throw new Error(t.wholeNumber);
    await call("sandbox/quota", { quota, value: text ? Number(text) : null });
    onChanged();
  };
  return (
    <Form className="stack" onSubmit={() => run(save)}>
      <Field label={label}>
        <input
          {...VERBATIM}
          inputMode="numeric"
          placeholder={usual}
          value={typed ?? saved}
          onChange={(event) => setTyped(event.target.value)}
          onBlur={() => run(save)}
        />
      </Field>
      <Problem>{error}</Problem>
    </Form>
  );
}
