import { Plus } from "lucide-react";
import { useState } from "react";
import { call, type McpTarget } from "../host";
import { Button, Dialog, Field } from "../ui";
import { Checkbox, Form, Problem, useAction, VERBATIM } from "./parts";
import { t } from "./strings";

type Pair = [name: string, value: string];

const WORD = /(?:[^\s"']|"[^"]*"|'[^']*')+/g;

/** Splits at spaces outside quotes, and expands nothing. */
function words(line: string): string[] {
  if (line.replace(WORD, "").trim()) throw new Error(t.openQuote);
  return (line.match(WORD) ?? []).map((word) => word.replace(/"([^"]*)"|'([^']*)'/g, "$1$2"));
}

export function AddServer({ onClose }: { onClose(): void }) {
  const [name, setName] = useState("");
  const [line, setLine] = useState("");
  const [pairs, setPairs] = useState<Pair[]>([]);
  const [trust, setTrust] = useState(false);
  const { error, run } = useAction();
  const remote = /^\s*https?:\/\//.test(line);

  const target = (): McpTarget => {
    const filled = pairs.filter((pair) => pair[0].trim());
    const secrets = Object.fromEntries(filled.map(([name, value]) => [name.trim(), value]));
    if (remote) return { type: "url", url: line.trim(), headers: secrets };
    const [command = "", ...args] = words(line);
    return { type: "command", command, args, env: secrets };
  };
  const add = async () => {
    await call("mcp/add", { name: name.trim(), target: target(), trust });
    onClose();
  };

  return (
    <Dialog title={t.addServer} onClose={onClose}>
      <Form className="stack" onSubmit={() => run(add)}>
        <Field label={t.name}>
          <input
            {...VERBATIM}
            required
            maxLength={32}
            placeholder="files"
            value={name}
            onChange={(event) => setName(event.target.value)}
          />
        </Field>
        <Field label={t.target} hint={!remote && t.targetHint}>
          <input
            {...VERBATIM}
            required
            placeholder="https://example.com/mcp"
            value={line}
            onChange={(event) => setLine(event.target.value)}
          />
        </Field>
        {pairs.map(([name, value], index) => (
          <div key={index} className="settings-pair">
            <input
              {...VERBATIM}
              className="input"
              aria-label={remote ? t.headers : t.variables}
              placeholder={remote ? "Authorization" : "API_TOKEN"}
              value={name}
              onChange={(event) => setPairs(pairs.with(index, [event.target.value, value]))}
            />
            <input
              type="password"
              autoComplete="off"
              className="input"
              aria-label={t.value}
              placeholder={t.value}
              value={value}
              onChange={(event) => setPairs(pairs.with(index, [name, event.target.value]))}
            />
          </div>
        ))}
        <div className="row">
          <Button small icon={Plus} onClick={() => setPairs([...pairs, ["", ""]])}>
            {remote ? t.headers : t.variables}
          </Button>
          <span className="settings-note">{t.secretsHint}</span>
        </div>
        <Checkbox label={t.trustText} checked={trust} onChange={setTrust} />
        <Problem>{error}</Problem>
        <div className="row settings-end">
          <Button onClick={onClose}>{t.cancel}</Button>
          <Button type="submit" kind="primary">
            {t.add}
          </Button>
        </div>
      </Form>
    </Dialog>
  );
}
