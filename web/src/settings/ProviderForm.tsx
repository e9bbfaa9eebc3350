import { ArrowLeft, Check } from "lucide-react";
import { useEffect, useRef, useState } from "react";
import {
  type Candidate,
  type Configuration,
  callAside,
  type Protocol,
  type ProviderEntry,
  useQuery,
} from "../host";
import { Button, Callout, Code, Field, Spinner } from "../ui";
import { Checkbox, Form, Problem, useAction, VERBATIM } from "./parts";
import { providerTitle } from "./providerTitle";
import { t } from "./strings";

const PROTOCOLS: Protocol[] = ["openai-chat", "openai-responses", "anthropic", "gemini"];
const MAX_SHOWN_MODELS = 500;

interface Props {
  config: Configuration;
  /** None for a new provider. */
  known?: ProviderEntry;
  onBack?(): void;
  onSaved(): void;
}

/** A key leaves the page only when the form is submitted, so never for a half-typed address. */
export function ProviderForm({ config, known, onBack, onSaved }: Props) {
  const [name, setName] = useState(known?.name ?? "");
  const [address, setAddress] = useState(known?.base_url ?? "");
  const [protocol, setProtocol] = useState(known?.protocol ?? "openai-chat");
  const [key, setKey] = useState("");
  const candidate: Candidate = {
    name: name.trim(),
    base_url: address.trim(),
    protocol,
    key: key.trim() || null,
  };

  const hasKey = Boolean(known?.key) && candidate.base_url === known?.base_url;
  const needsKey = Boolean(known?.needs_key) && !hasKey;
  const [asked, setAsked] = useState(known && !needsKey ? candidate : null);
  const isListed = JSON.stringify(asked) === JSON.stringify(candidate);
  const listed = useQuery("provider/models", isListed ? { provider: candidate } : null, { aside: true });

  const inUse = known && config.model?.startsWith(`${known.name}/`) ? config.model : undefined;
  const [typedModel, setModel] = useState(inUse?.slice(name.length + 1));
  const model = typedModel ?? known?.default_model ?? (listed.data?.length === 1 ? listed.data[0] : "") ?? "";
  const [makeDefault, setMakeDefault] = useState(!config.ready || Boolean(inUse));
  const [keyring, setKeyring] = useState(true);
  const { busy, error, run } = useAction();

  const taken = !known && config.providers.some((provider) => provider.name === candidate.name);
  const submit = () => {
    if (!isListed) return setAsked(candidate);
    const request = {
      provider: candidate,
      model: model.trim(),
      make_default: makeDefault,
      no_keyring: !keyring,
    };
    run(() => callAside("provider/save", request).then(onSaved));
  };
  const form = useRef<HTMLFormElement>(null);
  useEffect(() => form.current?.querySelector("input")?.focus(), []);

  return (
    <Form ref={form} className="stack" onSubmit={submit}>
      {onBack && (
        <div className="row">
          <Button kind="ghost" small icon={ArrowLeft} label={t.back} onClick={onBack} />
          <h2>{known ? providerTitle(known.name) : t.custom}</h2>
          <span className="muted truncate">{known?.base_url}</span>
        </div>
      )}
      {!known && (
        <div className="settings-pair">
          <Field label={t.name} hint={taken && t.nameTaken}>
            <input
              {...VERBATIM}
              required
              maxLength={64}
              placeholder="my-server"
              value={name}
              onChange={(event) => setName(event.target.value)}
            />
          </Field>
          <Field label={t.protocol}>
            <select value={protocol} onChange={(event) => setProtocol(event.target.value as Protocol)}>
              {PROTOCOLS.map((word) => (
                <option key={word}>{word}</option>
              ))}
            </select>
          </Field>
        </div>
      )}
      {(!known?.default_model || known.configured) && (
        <Field label={t.address} hint={t.addressHint}>
          <input
            {...VERBATIM}
            required
            inputMode="url"
            placeholder="http://127.0.0.1:8080/v1"
            value={address}
            onChange={(event) => setAddress(event.target.value)}
          />
        </Field>
      )}
      <Field label={t.key} hint={t.keyHint}>
        <input
          type="password"
          autoComplete="off"
          required={needsKey}
          placeholder={hasKey ? t.keyKept : needsKey ? undefined : t.keyOptional}
          value={key}
          onChange={(event) => setKey(event.target.value)}
        />
      </Field>
      {known?.key_variable && needsKey && !key && (
        <div className="setup-shell stack">
          <p className="muted">
            {t.shellKey(known.key_variable)} {t.shellKeyPaste}
          </p>
          <Code
            text={`printenv ${known.key_variable} |\n  rutter setup --key-stdin \\\n  --provider ${known.name}`}
          />
        </div>
      )}
      {isListed && <ModelChoice models={listed.data} value={model} onChange={setModel} />}
      {listed.error && (
        <Callout
          tone="warn"
          action={
            <Button small onClick={listed.reload}>
              {t.retry}
            </Button>
          }
        >
          {listed.error.message}
        </Callout>
      )}
      {isListed && config.ready && (
        <Checkbox label={t.makeDefault} checked={makeDefault} onChange={setMakeDefault} />
      )}
      {isListed && candidate.key && <Checkbox label={t.useKeyring} checked={keyring} onChange={setKeyring} />}
      {isListed && <Problem>{error}</Problem>}
      <div className="row settings-end">
        {busy && <span className="muted">{t.testing}</span>}
        {(busy || (isListed && !listed.data && !listed.error)) && <Spinner />}
        <Button type="submit" kind="primary" disabled={taken || (isListed && !model.trim())}>
          {isListed ? t.testAndSave : t.listModels}
        </Button>
      </div>
    </Form>
  );
}

interface ModelChoiceProps {
  models?: string[];
  value: string;
  onChange(model: string): void;
}

/** What is typed narrows the list, and counts even if it is not in it: some servers list nothing. */
function ModelChoice({ models, value, onChange }: ModelChoiceProps) {
  const [filter, setFilter] = useState("");
  const shown = models?.filter((model) => model.toLowerCase().includes(filter)).slice(0, MAX_SHOWN_MODELS);
  const type = (text: string) => {
    setFilter(text.trim().toLowerCase());
    onChange(text);
  };
  return (
    <div>
      <Field label={t.model} hint={models?.length === 0 && t.noModels}>
        <input
          {...VERBATIM}
          placeholder={t.modelHint}
          value={value}
          onChange={(event) => type(event.target.value)}
        />
      </Field>
      <div className="setup-models">
        {shown?.map((model) => (
          // The field above is the way in for a keyboard, past what may be hundreds.
          <button
            key={model}
            type="button"
            className="choice"
            tabIndex={shown.length > 12 ? -1 : 0}
            aria-pressed={model === value}
            onClick={() => onChange(model)}
          >
            <span className="grow truncate">{model}</span>
            {model === value && <Check />}
          </button>
        ))}
      </div>
    </div>
  );
}
