import { Brain, ChevronRight, CircleAlert, GitBranch, Info, TriangleAlert } from "lucide-react";
import { type SessionId, useLink } from "../host";
import { href } from "../route";
import type { SessionView } from "../session";
import { fork } from "../sessions/actions";
import { Badge, Button, CopyButton, classes, formatDuration, formatWhen, Markdown, Picture } from "../ui";
import { CallView } from "./CallView";
import { useOpened } from "./opened";
import { t } from "./strings";
import type { Entry, Sent } from "./transcript";

const FOLDED_CHARACTERS = 1500;
const NOTICE_ICONS = { info: Info, warning: TriangleAlert, error: CircleAlert };

function UserMessage({ message, undone }: { message: Sent; undone?: boolean }) {
  const [open, toggle] = useOpened(message);
  // The payload follows Rutter's warning about it.
  const payloadAt = message.wakeup === "webhook" ? message.text.indexOf("\n\n<rutter>") : -1;
  const folded = Math.min(FOLDED_CHARACTERS, payloadAt < 0 ? Infinity : payloadAt);
  const cut = !open && message.text.length > folded;
  return (
    <div className="user-message">
      {undone && <Badge>{t.undone}</Badge>}
      {message.wakeup && <Badge tone="accent">{t.sentBy[message.wakeup]}</Badge>}
      <div className="bubble">
        {message.images?.map((image, index) => (
          <Picture key={index} image={image} />
        ))}
        <p className="verbatim">{cut ? `${message.text.slice(0, folded)}…` : message.text}</p>
        {cut && (
          <Button small onClick={toggle}>
            {t.showAll}
          </Button>
        )}
      </div>
    </div>
  );
}

/** `subject` remembers whether it is unfolded. While `live`, the line shows the latest thought. */
export function Reasoning({ subject, text, live }: { subject: object; text: string; live?: boolean }) {
  const [open, toggle] = useOpened(subject);
  const line = live ? text.trim().slice(-160).split("\n").at(-1) : text.trim().slice(0, 160).split("\n")[0];
  return (
    <div className="step reasoning">
      <button type="button" className="step-line" aria-expanded={open} onClick={toggle}>
        <Brain />
        <span className="step-name">{t.reasoning}</span>
        <span className="truncate">{!open && line?.replaceAll("**", "")}</span>
        <ChevronRight className="chevron" />
      </button>
      <div className="step-body">{open && <Markdown text={text} />}</div>
    </div>
  );
}

interface Props {
  session: SessionId;
  view: SessionView;
  entry: Entry;
}

function TurnEnd({ session, view, entry: { turn }, at }: Props & { at: number }) {
  const canFork = useLink().canControl && view.loaded && !view.state?.summary.parent;
  if (!turn) return null;
  return (
    <div className="turn-end">
      <span>
        {formatWhen(at)} · {formatDuration(at - turn.startedAt)}
      </span>
      {turn.lastReply && <CopyButton text={turn.lastReply} />}
      {canFork && !turn.undone && (
        <Button
          kind="ghost"
          small
          icon={GitBranch}
          label={t.forkHere}
          onClick={() => fork(session, turn.number)}
        />
      )}
    </div>
  );
}

function Content({ session, view, entry }: Props) {
  switch (entry.kind) {
    case "user":
      return <UserMessage message={entry.message} undone={entry.turn?.undone} />;
    case "reasoning":
      return <Reasoning subject={entry} text={entry.text} />;
    case "reply":
      return <Markdown text={entry.text} />;
    case "call":
      return <CallView call={entry.call} view={view} />;
    case "end":
      return <TurnEnd session={session} view={view} entry={entry} at={entry.at} />;
    case "notice": {
      const { level, text, child } = entry;
      const Icon = NOTICE_ICONS[level];
      return (
        <div className={classes("notice", level)}>
          <Icon />
          <p className="verbatim">
            {child ? <a href={href({ page: "session", session: child })}>{text}</a> : text}
          </p>
        </div>
      );
    }
  }
}

export function EntryView(props: Props) {
  const { kind, turn } = props.entry;
  return (
    <div className={classes("entry", turn?.undone && "undone")} data-kind={kind}>
      <Content {...props} />
    </div>
  );
}
