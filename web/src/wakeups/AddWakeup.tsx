import { FolderOpen } from "lucide-react";
import { useState } from "react";
import { type AddedWakeup, call, newId, type SessionId, useLink, type When } from "../host";
import { RepositoryFields, sourceOf } from "../sessions/repository";
import { FolderPicker } from "../settings/FolderPicker";
import { Form, Problem, useAction, VERBATIM } from "../settings/parts";
import { Button, Dialog, Field } from "../ui";
import { t } from "./strings";
import { UNITS } from "./words";

const KINDS = ["every", "at", "cron"] as const;

function whenOf(fields: Record<string, string>): When {
  const { kind, time = "", count, unit, expression = "", zone = "" } = fields;
  if (kind === "at") return { type: kind, at: Math.max(0, new Date(time).getTime()) };
  if (kind === "cron") return { type: kind, expression: expression.trim(), zone: zone.trim() };
  return { type: "every", ms: Number(count) * Number(unit) };
}

interface Props {
  /** With none, a session is made for it. */
  session?: SessionId;
  isWebhook: boolean;
  onAdded(added: AddedWakeup): void;
  onClose(): void;
}

export function AddWakeup({ session, isWebhook, onAdded, onClose }: Props) {
  const { onFleet } = useLink();
  const [fields, setFields] = useState({
    prompt: "",
    kind: "every",
    time: "",
    count: "1",
    unit: String(UNITS[1][1]),
    expression: "30 9 * * 1-5",
    zone: Intl.DateTimeFormat().resolvedOptions().timeZone,
    folder: "",
  });
  const [repository, setRepository] = useState({ url: "", branch: "" });
  const [browsing, setBrowsing] = useState(false);
  const { busy, error, run } = useAction();
  const bound = (name: keyof typeof fields) => ({
    required: true,
    value: fields[name],
    onChange: ({ target }: { target: { value: string } }) => setFields({ ...fields, [name]: target.value }),
  });
  const add = async () => {
    const when: When = isWebhook ? { type: "webhook" } : whenOf(fields);
    const options = onFleet && !session ? { source: sourceOf(repository) } : {};
    const caller = { directory: fields.folder.trim() };
    onAdded(await call("wakeup/add", { session, id: newId(), prompt: fields.prompt, when, options, caller }));
  };
  const pick = (folder: string) => {
    setFields({ ...fields, folder });
    setBrowsing(false);
  };
  const kind = !isWebhook && fields.kind;

  return (
    <>
      <Dialog title={isWebhook ? t.addWebhook : t.addSchedule} onClose={onClose}>
        <Form className="stack" onSubmit={() => run(add)}>
          <Field label={t.prompt} hint={t.promptHint}>
            <textarea rows={3} {...bound("prompt")} />
          </Field>
          {kind && (
            <Field label={t.when}>
              <select {...bound("kind")}>
                {KINDS.map((each) => (
                  <option key={each} value={each}>
                    {t.kinds[each]}
                  </option>
                ))}
              </select>
            </Field>
          )}
          {kind === "at" && (
            <Field label={t.time}>
              <input type="datetime-local" {...bound("time")} />
            </Field>
          )}
          {kind === "every" && (
            <div className="settings-pair">
              <input
                className="input"
                type="number"
                min={1}
                max={9999}
                aria-label={t.interval}
                {...bound("count")}
              />
              <select className="input" aria-label={t.unit} {...bound("unit")}>
                {UNITS.map(([unit, ms]) => (
                  <option key={unit} value={ms}>
                    {t.units[unit]}
                  </option>
                ))}
              </select>
            </div>
          )}
          {kind === "cron" && (
            <>
              <Field label={t.expression} hint={t.expressionHint}>
                <input {...VERBATIM} className="mono" {...bound("expression")} />
              </Field>
              <Field label={t.zone}>
                <input {...VERBATIM} {...bound("zone")} />
              </Field>
            </>
          )}
          {!session && onFleet && <RepositoryFields value={repository} onChange={setRepository} />}
          {!session && !onFleet && (
            <Field label={t.folder} hint={t.folderHint}>
              <span className="row">
                <input {...VERBATIM} {...bound("folder")} />
                <Button icon={FolderOpen} label={t.browse} onClick={() => setBrowsing(true)} />
              </span>
            </Field>
          )}
          <Problem>{error}</Problem>
          <div className="row settings-end">
            <Button onClick={onClose}>{t.cancel}</Button>
            <Button type="submit" kind="primary" disabled={busy}>
              {t.add}
            </Button>
          </div>
        </Form>
      </Dialog>
      {browsing && (
        <FolderPicker start={fields.folder || undefined} onPick={pick} onClose={() => setBrowsing(false)} />
      )}
    </>
  );
}
