import "./conversation.css";
import { ArrowDown } from "lucide-react";
import { useDeferredValue, useEffect, useMemo, useState } from "react";
import { Virtualizer } from "virtua";
import { type SessionId, useLink } from "../host";
import { useSession } from "../session";
import { Button, formatDuration, Markdown, Spinner } from "../ui";
import { Dock } from "./Dock";
import { EntryView, Reasoning } from "./EntryView";
import { useFollowing } from "./follow";
import { t } from "./strings";
import { Transcript } from "./transcript";

function Activity({ transcript }: { transcript: Transcript }) {
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), 1000);
    return () => clearInterval(timer);
  }, []);
  const seconds = Math.floor((now - (transcript.turn?.startedAt ?? now)) / 1000);
  return (
    <div className="activity row">
      <Spinner />
      <span role="status">{t[transcript.cancelling ? "cancelling" : transcript.activity]}</span>
      {seconds > 0 && <span>{seconds < 60 ? `${seconds} s` : formatDuration(seconds * 1000)}</span>}
    </div>
  );
}

/** A long reply is drawn again with every word, which must not hold up typing. */
function Arriving({ text }: { text: string }) {
  return <Markdown text={useDeferredValue(text)} />;
}

export function Conversation({ session }: { session: SessionId }) {
  const view = useSession(session);
  const { events, loaded, tail, reply, state } = view;
  const connected = useLink().status === "open";
  const { scroller, away, follow } = useFollowing();
  const [whole] = useState(() => new Transcript());
  const ending = useMemo(() => new Transcript().catchUp(tail), [tail]);
  const transcript = loaded ? whole.catchUp(events) : ending;

  // The whole log takes the place of its end, and the reader's place in that means nothing now.
  useEffect(() => {
    if (loaded) follow();
  }, [loaded, follow]);

  return (
    <>
      <div className="conversation">
        <section
          ref={scroller}
          className="scroller"
          // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls by keyboard.
          tabIndex={0}
          aria-label={t.conversation}
          aria-busy={!loaded}
        >
          <div className="column">
            <Virtualizer key={String(loaded)} scrollRef={scroller} data={transcript.entries} bufferSize={600}>
              {(entry, index) => <EntryView key={index} session={session} view={view} entry={entry} />}
            </Virtualizer>
            {reply?.reasoning && (
              <div className="entry">
                <Reasoning subject={transcript} text={reply.reasoning} live={!reply.text} />
              </div>
            )}
            {reply?.text && (
              <div className="entry" data-kind="reply" aria-busy>
                <Arriving text={reply.text} />
              </div>
            )}
            {connected && state?.summary.status === "running" && <Activity transcript={transcript} />}
          </div>
        </section>
        {!loaded && tail.length > 0 && <span className="loading badge">{t.loadingEarlier}</span>}
        {away && <Button className="to-latest" icon={ArrowDown} label={t.latest} onClick={follow} />}
      </div>
      <Dock session={session} view={view} transcript={transcript} onSend={follow} />
    </>
  );
}
