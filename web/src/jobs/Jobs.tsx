import "./jobs.css";
import { CornerDownLeft, ExternalLink, Square, SquareTerminal } from "lucide-react";
import { useLayoutEffect, useRef, useState } from "react";
import { call, callAside, type Job, newId, type SessionId, useLink, useQuery } from "../host";
import { Badge, Button, Callout, classes, complain, Empty, isComposing, revealed } from "../ui";
import { t } from "./strings";
import { useOutput } from "./useOutput";

const POLL_MS = 1000;
const LOOPBACK = /^(127\.0\.0\.1|localhost|\[::1\])$/;
/** So near the end, the output stays there as it grows. */
const FOLLOW_PIXELS = 24;

export function Jobs({ session }: { session: SessionId }) {
  return <SessionJobs key={session} session={session} />;
}

function SessionJobs({ session }: { session: SessionId }) {
  const { data: jobs, error, reload } = useQuery("job/list", { session }, { everyMs: POLL_MS });
  const [chosen, setChosen] = useState<string>();
  const job =
    jobs?.find(({ id }) => id === chosen) ?? jobs?.findLast(({ running }) => running) ?? jobs?.at(-1);
  // Once shown, it stays: a new job must not take the keys that were meant for this one.
  if (job && job.id !== chosen) setChosen(job.id);

  if (error) return <Callout tone="bad">{error.message}</Callout>;
  if (!jobs) return null;
  if (!job) {
    return (
      <Empty icon={SquareTerminal} title={t.empty}>
        {t.emptyHint}
      </Empty>
    );
  }
  return (
    <div className="split jobs">
      <nav aria-label={t.jobs}>
        {jobs.toReversed().map(({ id, command, running, exit }) => (
          <button
            key={id}
            type="button"
            className="choice"
            aria-current={id === job.id}
            onClick={() => setChosen(id)}
          >
            <i className={classes("job-light", running && "on")} />
            <span className="grow">
              <code className="truncate">{revealed(command)}</code>
              <small className="truncate">{`${id} · ${running ? t.running : (exit ?? t.ended)}`}</small>
            </span>
          </button>
        ))}
      </nav>
      <JobPane key={job.id} session={session} job={job} onStopped={reload} />
    </div>
  );
}

function JobPane({ session, job, onStopped }: { session: SessionId; job: Job; onStopped(): void }) {
  const { canControl } = useLink();
  const { text, cut } = useOutput(session, job);
  const [stopping, setStopping] = useState(false);
  const screen = useRef<HTMLPreElement>(null);
  const following = useRef(true);
  useLayoutEffect(() => {
    if (following.current && text) screen.current?.scrollTo(0, screen.current.scrollHeight);
  }, [text]);

  const stop = () => {
    setStopping(true);
    callAside("job/stop", { session, job: job.id })
      .then(onStopped, complain)
      .finally(() => setStopping(false));
  };
  const urls = job.running ? job.urls.filter((url) => url.startsWith("http://")) : [];
  const isRemote = !window.rutterBridge && !LOOPBACK.test(location.hostname);
  return (
    <section className="split-detail job">
      <header className="row">
        <code className="grow truncate" title={job.command}>
          {revealed(job.command)}
        </code>
        {urls.map((url) => (
          <a
            key={url}
            className="button"
            href={url}
            target="_blank"
            rel="noreferrer"
            title={isRemote ? t.remote : url}
          >
            <ExternalLink />
            {url.slice("http://".length)}
          </a>
        ))}
        {!job.running && <Badge>{job.exit ?? t.ended}</Badge>}
        {job.running && canControl && (
          <Button kind="danger" icon={Square} disabled={stopping} onClick={stop}>
            {t.stop}
          </Button>
        )}
      </header>
      <pre
        ref={screen}
        role="log"
        aria-label={t.output}
        aria-live="off"
        // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls.
        tabIndex={0}
        onScroll={({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) => {
          following.current = scrollHeight - scrollTop - clientHeight < FOLLOW_PIXELS;
        }}
      >
        {(cut || !text) && <span className="muted">{`${cut ? t.cut : t.silent}\n`}</span>}
        {text}
      </pre>
      {job.running && job.terminal && canControl && <Keyboard session={session} job={job.id} />}
    </section>
  );
}

function Keyboard({ session, job }: { session: SessionId; job: string }) {
  const [line, setLine] = useState("");
  const type = (text: string) => call("job/input", { session, job, id: newId(), text });
  const sendLine = () => {
    setLine("");
    type(`${line}\n`).catch((error) => {
      setLine((next) => next || line);
      complain(error);
    });
  };
  return (
    <footer>
      <div className="row">
        <input
          className="input mono"
          aria-label={t.type}
          placeholder={t.type}
          autoCapitalize="off"
          autoComplete="off"
          autoCorrect="off"
          spellCheck={false}
          enterKeyHint="send"
          value={line}
          onChange={({ target }) => setLine(target.value)}
          onKeyDown={(event) => event.key === "Enter" && !isComposing(event) && sendLine()}
        />
        <Button icon={CornerDownLeft} label={t.send} onClick={sendLine} />
        <Button onClick={() => type("\x03").catch(complain)}>Ctrl-C</Button>
        <Button onClick={() => type("\x04").catch(complain)}>Ctrl-D</Button>
      </div>
      <small className="muted">{t.logged}</small>
    </footer>
  );
}
