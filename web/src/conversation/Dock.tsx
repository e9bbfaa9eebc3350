// All that lies under the conversation: what waits for the person or the model, and the composer.
import { Undo2 } from "lucide-react";
import { useState } from "react";
import { Choices } from "../composer/Choices";
import { Composer, focusComposer } from "../composer/Composer";
import { call, type Message, newId, type SessionId, type TurnOptions, useLink } from "../host";
import { callerOf, type SessionView } from "../session";
import { FolderPicker } from "../settings/FolderPicker";
import { Badge, Button, Callout, complain } from "../ui";
import { Prompts } from "./Prompts";
import { StatusLine } from "./StatusLine";
import { t } from "./strings";
import { TaskBar } from "./TaskList";
import type { Transcript } from "./transcript";
import { ATTENDED, cancel, resume, takeBack } from "./turn";

interface Props {
  session: SessionId;
  view: SessionView;
  transcript: Transcript;
  onSend(): void;
}

function FolderChoice({ folder, onPick }: { folder?: string; onPick(folder: string): void }) {
  const [browsing, setBrowsing] = useState(false);
  const pick = (picked: string) => {
    setBrowsing(false);
    onPick(picked);
  };
  return (
    <>
      <Callout
        action={
          <Button small onClick={() => setBrowsing(true)}>
            {t.chooseFolder}
          </Button>
        }
      >
        {folder ?? t.imported}
      </Callout>
      {browsing && <FolderPicker start={folder} onPick={pick} onClose={() => setBrowsing(false)} />}
    </>
  );
}

export function Dock({ session, view: { state, problem, events }, transcript, onSend }: Props) {
  const { canControl: mayControl, onFleet } = useLink();
  const away = state?.summary.away;
  const canControl = mayControl && !away;
  const status = state?.summary.status ?? "idle";
  const [folder, setFolder] = useState<string>();
  const caller = { directory: callerOf(state).directory ?? folder };
  const isImported = !!state && !state.summary.workspace && !onFleet;
  const waiting = [...transcript.waiting];
  const asksItself = !!state && state.prompts.length + state.parked.length > 0;
  const needy = state?.graph.tasks.find((task) => task.state === "running" && task.needs_person);
  const isStuck = status === "interrupted" || (status === "parked" && !asksItself);

  const stop = () => {
    const seen = Math.max(state?.seq ?? 0, events.at(-1)?.seq ?? 0);
    cancel(session, transcript.waiting, seen).catch(complain);
  };
  const withdraw = ([seq, message]: [number, Message]) =>
    takeBack(session, seq, message).then(focusComposer, complain);
  const configure = (options: TurnOptions) =>
    call("turn/preview", { session, options, caller })
      .then(() => call("session/configure", { session, id: newId(), options }))
      .catch(complain);
  const submit = async (id: string, message: Message) => {
    if (isImported && !folder) throw new Error(t.imported);
    onSend();
    await call("message/submit", { session, id, message: { ...message, options: ATTENDED }, caller });
  };
  const last = waiting.at(-1);
  const unstick = (
    <>
      <Button kind="ghost" small onClick={stop}>
        {t.cancelTurn}
      </Button>
      <Button
        kind="primary"
        small
        disabled={!caller.directory}
        onClick={() => resume(session, caller).catch(complain)}
      >
        {t.resume}
      </Button>
    </>
  );

  return (
    <div className="dock">
      <div className="dock-news">
        {problem && <Callout tone="bad">{problem}</Callout>}
        {away && <Callout>{t.isAway(away)}</Callout>}
        {isImported && canControl && <FolderChoice folder={folder} onPick={setFolder} />}
        {isStuck && (
          <Callout tone="warn" action={canControl && unstick}>
            {t.interrupted}
          </Callout>
        )}
        {asksItself && <Prompts session={session} />}
        {!asksItself && needy?.child && (
          <Prompts key={needy.child} session={needy.child} task={needy.spec.id} />
        )}
        <TaskBar tasks={state?.tasks} />
        {waiting.map(([seq, message]) => (
          <div key={seq} className="unsent row">
            <Badge tone={message.queued ? "plain" : "accent"}>
              {message.queued ? t.nextTurn : t.nextStep}
            </Badge>
            <span className="grow truncate">{message.text.slice(0, 400)}</span>
            {canControl && (
              <Button
                kind="ghost"
                small
                icon={Undo2}
                label={t.takeBack}
                onClick={() => withdraw([seq, message])}
              />
            )}
          </div>
        ))}
      </div>
      {canControl && (
        <Composer
          owner={session}
          workspace={caller.directory}
          ready={!!state}
          hasTurn={status === "running" || status === "waiting"}
          canCompact
          onSubmit={submit}
          onCancel={stop}
          onTakeBack={last && (() => withdraw(last))}
        >
          {state?.settings && <Choices settings={state.settings} onChange={configure} />}
        </Composer>
      )}
      <StatusLine session={session} state={state} compactedAt={transcript.compactedAt} />
    </div>
  );
}
