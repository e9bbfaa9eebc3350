import { KeyRound, Pause, Play, Plus, Trash2 } from "lucide-react";
import { useState } from "react";
import {
  call,
  type GetEndpoint,
  newId,
  type SessionId,
  useLink,
  useQuery,
  type WakeupAction,
  type WakeupEntry,
} from "../host";
import { href } from "../route";
import { useSession } from "../session";
import { refreshList } from "../sessions/actions";
import { ConfirmRemoval, Problem, Section } from "../settings/parts";
import { Badge, Button, Callout, Code, complain, Dialog } from "../ui";
import { AddWakeup } from "./AddWakeup";
import { t } from "./strings";
import { describeTrigger, formatMoment } from "./words";

/** The Host sends no news of the list, and reads each session's log to make it. */
const POLL_MS = 5000;
const SHOWN_CHARACTERS = 400;

function EndpointDialog({ webhook, onClose }: { webhook: GetEndpoint; onClose(): void }) {
  const { data, error } = useQuery("wakeup/endpoint", webhook);
  // A page from elsewhere came through the listener for remote clients, which takes webhooks too.
  const isNear = !!window.rutterBridge || location.protocol === "http:";
  return (
    <Dialog title={t.endpoint} wide onClose={onClose}>
      <div className="stack">
        <Problem>{error?.message}</Problem>
        {data && (
          <>
            <h3>{t.url}</h3>
            <Code text={(isNear && data.loopback) || location.origin + data.path} />
            <h3>{t.secret}</h3>
            <Code text={data.secret} />
            <p className="muted">{t.signHint}</p>
          </>
        )}
      </div>
    </Dialog>
  );
}

interface RowProps {
  entry: WakeupEntry;
  linked: boolean;
  onChanged(): void;
  onShow(webhook: GetEndpoint): void;
}

function Row({ entry, linked, onChanged, onShow }: RowProps) {
  const { session, id: wakeup, trigger, paused, due, fired_at, waiting, failure, obstacle } = entry;
  const { canControl } = useLink();
  const [removing, setRemoving] = useState(false);
  const change = (action: WakeupAction) =>
    call("wakeup/change", { session, id: newId(), wakeup, action }).then(onChanged);
  const facts = [
    describeTrigger(trigger),
    due && !paused && t.next(formatMoment(due)),
    fired_at && t.last(formatMoment(fired_at)),
  ];
  const prompt = entry.prompt.slice(0, SHOWN_CHARACTERS);
  return (
    <li className="stack">
      <div className="row">
        <div className="grow">
          <div className="row settings-title">
            <h3 className="truncate" title={prompt}>
              {linked ? <a href={href({ page: "session", session })}>{prompt}</a> : prompt}
            </h3>
            {paused && <Badge>{t.paused}</Badge>}
            {waiting > 0 && <Badge tone="accent">{t.waiting(waiting)}</Badge>}
          </div>
          <p className="muted">{facts.filter(Boolean).join(" · ")}</p>
        </div>
        {canControl && trigger.type === "webhook" && (
          <Button
            kind="ghost"
            icon={KeyRound}
            label={t.endpoint}
            onClick={() => onShow({ session, wakeup })}
          />
        )}
        {canControl && (
          <>
            <Button
              kind="ghost"
              icon={paused ? Play : Pause}
              label={paused ? t.resume : t.pause}
              onClick={() => change(paused ? "resume" : "pause").catch(complain)}
            />
            <Button kind="ghost" icon={Trash2} label={t.remove} onClick={() => setRemoving(true)} />
          </>
        )}
      </div>
      {failure && <Callout tone="bad">{t.failed(failure)}</Callout>}
      {obstacle && <Callout tone="warn">{obstacle}</Callout>}
      {removing && (
        <ConfirmRemoval
          title={t.removeTitle}
          text={t.removeText}
          remove={() => change("remove")}
          onClose={() => setRemoving(false)}
        />
      )}
    </li>
  );
}

/** Those of one session, or of all. They are read again when `version` changes. */
export function Wakeups({ session, version }: { session?: SessionId; version?: unknown }) {
  const { canControl, onFleet } = useLink();
  const { data, error, reload } = useQuery(
    "wakeup/list",
    { session },
    { everyMs: POLL_MS, refresh: version },
  );
  const [adding, setAdding] = useState<"schedule" | "webhook">();
  const [shown, setShown] = useState<GetEndpoint>();
  const changed = () => {
    reload();
    refreshList();
  };
  const sections = [
    ["schedule", t.schedules, t.schedulesText, t.addSchedule, t.noSchedules],
    ["webhook", t.webhooks, t.webhooksText, t.addWebhook, t.noWebhooks],
  ] as const;

  return (
    <div className="settings">
      <div className="settings-column">
        <Problem>{error?.message}</Problem>
        {sections.map(([kind, title, text, add, none]) => {
          const entries = data?.filter(
            ({ trigger }) => (trigger.type === "webhook") === (kind === "webhook"),
          );
          const actions = canControl && (
            <Button icon={Plus} onClick={() => setAdding(kind)}>
              {add}
            </Button>
          );
          return (
            <Section key={kind} title={title} text={text} actions={actions}>
              <ul className="settings-list">
                {entries?.map((entry) => (
                  <Row key={entry.id} entry={entry} linked={!session} onChanged={changed} onShow={setShown} />
                ))}
                {entries?.length === 0 && <li className="muted">{none}</li>}
              </ul>
            </Section>
          );
        })}
        {!onFleet && (
          <p className="settings-note">
            {t.localNote} <code>rutter host service install</code>
          </p>
        )}
      </div>
      {adding && (
        <AddWakeup
          session={session}
          isWebhook={adding === "webhook"}
          onClose={() => setAdding(undefined)}
          onAdded={({ session, wakeup }) => {
            setAdding(undefined);
            if (adding === "webhook") setShown({ session, wakeup });
            changed();
          }}
        />
      )}
      {shown && <EndpointDialog webhook={shown} onClose={() => setShown(undefined)} />}
    </div>
  );
}

export function SessionWakeups({ session }: { session: SessionId }) {
  const { away, status, wake_at } = useSession(session).state?.summary ?? {};
  if (away) return <Callout>{t.moved(away)}</Callout>;
  return <Wakeups session={session} version={`${status} ${wake_at}`} />;
}
