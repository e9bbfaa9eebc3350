// What a person is asked. A prompt never takes the focus, so no key meant for a message can answer it.
import { CircleHelp, type LucideIcon, ShieldAlert, TriangleAlert } from "lucide-react";
import { type MouseEvent, type ReactNode, useEffect, useLayoutEffect, useRef, useState } from "react";
import { focusComposer } from "../composer/Composer";
import {
  call,
  type Grant,
  newId,
  type ParkedCall,
  type Prompt,
  type SessionId,
  type TaskId,
  useLink,
} from "../host";
import { href } from "../route";
import { callerOf, useSession } from "../session";
import { Button, complain, Diff, isComposing, revealed } from "../ui";
import { describe } from "./describe";
import { wanted } from "./permissions";
import { t } from "./strings";
import { resume } from "./turn";

/** A click that comes sooner after a prompt was aimed at whatever lay there before. */
const UNREAD_MS = 400;

interface Asker {
  session: SessionId;
  /** Set when the session is a task of the open one. */
  task?: TaskId;
}

/** Sends one answer at a time. The prompt stays, disabled, until the state no longer lists it. */
function useAnswer(session: SessionId) {
  const [sent, setSent] = useState(false);
  const { state } = useSession(session);
  const answer = (send: () => Promise<unknown>) => {
    setSent(true);
    focusComposer();
    send().catch((error) => {
      setSent(false);
      complain(error);
    });
  };
  return { sent, answer, state, common: () => ({ session, id: newId(), caller: callerOf(state) }) };
}

interface CardProps extends Asker {
  icon: LucideIcon;
  title: string;
  detail?: ReactNode;
  sent: boolean;
  children: ReactNode;
}

/** Says when there is more than fits, since blank lines can push the end of a command out of sight. */
function Detail({ children }: { children: ReactNode }) {
  const box = useRef<HTMLDivElement>(null);
  const [goesOn, setGoesOn] = useState(false);
  useLayoutEffect(() => {
    const element = box.current;
    if (!element) return;
    const resized = new ResizeObserver(() => setGoesOn(element.scrollHeight > element.clientHeight + 1));
    resized.observe(element);
    return () => resized.disconnect();
  }, []);
  return (
    <>
      <div ref={box} className="prompt-detail" tabIndex={goesOn ? 0 : undefined}>
        {children}
      </div>
      {goesOn && <small className="doubtful">{t.goesOn}</small>}
    </>
  );
}

function Card({ session, task, icon: Icon, title, detail, sent, children }: CardProps) {
  const { canControl } = useLink();
  const [isNew, setIsNew] = useState(true);
  useEffect(() => {
    const timer = setTimeout(() => setIsNew(false), UNREAD_MS);
    return () => clearTimeout(timer);
  }, []);
  // `detail` counts clicks, and is 0 for a key. A second click would answer the next prompt unread.
  const onlyMeant = (event: MouseEvent) => event.detail > (isNew ? 0 : 1) && event.stopPropagation();
  return (
    <section className="prompt" aria-label={title}>
      <header>
        <Icon />
        <h2 className="grow verbatim">
          <span role="alert">{title}</span>
        </h2>
        {task && <a href={href({ page: "session", session })}>{t.task(task)}</a>}
      </header>
      {detail && <Detail>{detail}</Detail>}
      {canControl && (
        <fieldset disabled={sent} aria-disabled={isNew} onClickCapture={onlyMeant}>
          {children}
        </fieldset>
      )}
    </section>
  );
}

function Words({
  label,
  value,
  onChange,
  onEnter,
}: {
  label: string;
  value: string;
  onChange(text: string): void;
  onEnter(): void;
}) {
  return (
    <input
      className="input"
      aria-label={label}
      placeholder={label}
      value={value}
      onChange={(event) => onChange(event.target.value)}
      onKeyDown={(event) => {
        if (event.key !== "Enter" || isComposing(event) || !value.trim()) return;
        event.preventDefault();
        onEnter();
      }}
    />
  );
}

function Approval({ prompt, ...asker }: Asker & { prompt: Extract<Prompt, { kind: "approval" }> }) {
  const { sent, answer, common } = useAnswer(asker.session);
  const [reason, setReason] = useState("");
  const give = (grant: Grant) => {
    const note = grant === "deny" && reason.trim() ? reason : null;
    answer(() => call("prompt/approve", { ...common(), approval: prompt.id, grant, note }));
  };
  // The detail is a reason, and then a command or the lines of a change.
  const isDiff = !/^\$ /m.test(prompt.detail) && /^[+-]/m.test(prompt.detail);
  const detail = isDiff ? (
    <Diff text={prompt.detail} />
  ) : (
    <pre className="output">{revealed(prompt.detail.trim())}</pre>
  );
  return (
    <Card
      {...asker}
      icon={ShieldAlert}
      title={t.may(wanted(prompt.permissions))}
      detail={prompt.detail && detail}
      sent={sent}
    >
      {(["once", "session", "always", "deny"] as const).map((grant) => (
        <Button
          key={grant}
          kind={grant === "once" ? "primary" : grant === "deny" ? "danger" : "plain"}
          onClick={() => give(grant)}
        >
          {t.grant[grant]}
        </Button>
      ))}
      <Words label={t.reason} value={reason} onChange={setReason} onEnter={() => give("deny")} />
    </Card>
  );
}

function Question({ prompt, ...asker }: Asker & { prompt: Extract<Prompt, { kind: "question" }> }) {
  const { sent, answer, common } = useAnswer(asker.session);
  const [words, setWords] = useState("");
  const give = (text: string) =>
    answer(() => call("prompt/answer", { ...common(), call: prompt.call, text }));
  return (
    <Card {...asker} icon={CircleHelp} title={prompt.question} sent={sent}>
      {prompt.choices.map((choice, index) => (
        <Button key={index} className="answer" onClick={() => give(choice)}>
          {choice}
        </Button>
      ))}
      <div className="row own-words">
        <Words label={t.ownWords} value={words} onChange={setWords} onEnter={() => give(words)} />
        <Button kind="primary" disabled={!words.trim()} onClick={() => give(words)}>
          {t.answer}
        </Button>
      </div>
    </Card>
  );
}

function Parked({ parked, ...asker }: Asker & { parked: ParkedCall }) {
  const { session, task } = asker;
  const { sent, answer, state } = useAnswer(session);
  const { label, subject, source } = describe(parked.name, parked.arguments);
  const detail = (
    <pre className="output">{revealed(`${label} ${source?.text ?? subject}\n${parked.evidence}`)}</pre>
  );
  return (
    <Card {...asker} icon={TriangleAlert} title={t.parked} detail={detail} sent={sent}>
      {(["done", "not-done", "unknown"] as const).map((decision) => (
        <Button
          key={decision}
          onClick={() =>
            answer(async () => {
              await call("call/resolve", { session, id: newId(), call: parked.call, decision });
              // A task's supervisor resumes it.
              if (!task && state?.settings && state.parked.length === 1)
                await resume(session, callerOf(state));
            })
          }
        >
          {t.decide[decision]}
        </Button>
      ))}
    </Card>
  );
}

/** The first thing that a session asks, if it asks any. */
export function Prompts(asker: Asker) {
  const { state, loaded, events, tail } = useSession(asker.session);
  const [prompt, parked] = [state?.prompts[0], state?.parked[0]];
  if (prompt?.kind === "approval") return <Approval key={prompt.id} {...asker} prompt={prompt} />;
  if (prompt) {
    // One call may ask the same thing twice.
    const asked = (loaded ? events : tail).findLast(
      (event) => event.type === "question_asked" && event.call === prompt.call,
    );
    return <Question key={`${prompt.call} ${asked?.seq}`} {...asker} prompt={prompt} />;
  }
  return parked ? <Parked key={parked.call} {...asker} parked={parked} /> : null;
}
