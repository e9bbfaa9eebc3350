import { ArrowLeft, CircleAlert, MousePointerClick } from "lucide-react";
import { useEffect } from "react";
import { Changes } from "../changes/Changes";
import { Conversation } from "../conversation/Conversation";
import { GraphView } from "../graph/GraphView";
import { type SessionId, useLink } from "../host";
import { Jobs } from "../jobs/Jobs";
import { Record } from "../record/Record";
import { navigate, TABS, type Tab } from "../route";
import { useSession } from "../session";
import { refreshList, SessionMenu } from "../sessions/actions";
import { StatusBadge } from "../sessions/SessionList";
import { Button, baseName, Empty, Tabs } from "../ui";
import { SessionWakeups } from "../wakeups/Wakeups";
import { Boundary } from "./Boundary";
import { t } from "./strings";
import { TitleBar } from "./TitleBar";

const VIEWS = {
  chat: Conversation,
  record: Record,
  graph: GraphView,
  changes: Changes,
  jobs: Jobs,
  wakeups: SessionWakeups,
};

export function SessionPage({ session, tab = "chat" }: { session: SessionId; tab?: Tab }) {
  const { state, events, problem } = useSession(session);
  const { canControl } = useLink();
  const { title = "", status, parent, workspace = "" } = state?.summary ?? {};
  useEffect(() => {
    if (title || status) refreshList();
  }, [title, status]);

  const View = VIEWS[tab];
  const hasGraph = tab === "graph" || !!state?.graph.tasks.length;
  const tabs = TABS.filter((id) => (id === "graph" ? hasGraph : id !== "wakeups" || !parent)).map((id) => ({
    id,
    label: t.tabs[id],
  }));
  const back = parent && (
    <Button
      kind="ghost"
      small
      icon={ArrowLeft}
      label={t.supervisor}
      onClick={() => navigate({ page: "session", session: parent })}
    />
  );
  return (
    <>
      <TitleBar title={title} needsPerson={status === "waiting" || status === "parked"} before={back}>
        <span className="project truncate wide-only" title={workspace}>
          {baseName(workspace)}
        </span>
        {state && <StatusBadge summary={state.summary} />}
        <Tabs
          label={t.views}
          tabs={tabs}
          value={tab}
          onChange={(tab) => navigate({ page: "session", session, tab })}
        />
        {state && canControl && <SessionMenu session={session} summary={state.summary} />}
        {state && canControl && window.rutterBridge && (
          <Button
            kind="ghost"
            icon={MousePointerClick}
            label={t.computerUse}
            onClick={() => window.rutterBridge?.askForScreen(session, title)}
          />
        )}
      </TitleBar>
      <div className="pane" role="tabpanel" aria-label={t.tabs[tab]}>
        {problem && events.length === 0 ? (
          <Empty icon={CircleAlert} title={t.unavailable}>
            {problem}
          </Empty>
        ) : (
          <Boundary key={tab}>
            <View session={session} />
          </Boundary>
        )}
      </div>
    </>
  );
}
