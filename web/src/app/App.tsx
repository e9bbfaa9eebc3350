import "./app.css";
import { KeyRound } from "lucide-react";
import { useEffect } from "react";
import { flushSync } from "react-dom";
import { useLink } from "../host";
import { useRoute } from "../route";
import { SessionDialog } from "../sessions/actions";
import { NewSession } from "../sessions/NewSession";
import { Settings } from "../settings/Settings";
import { useSignal } from "../signal";
import { classes, Empty, Toast } from "../ui";
import { Wakeups } from "../wakeups/Wakeups";
import { Boundary } from "./Boundary";
import { SessionPage } from "./SessionPage";
import { Sidebar } from "./Sidebar";
import { useShortcuts } from "./shortcuts";
import { t } from "./strings";
import { drawer, TitleBar } from "./TitleBar";

const phone = matchMedia("(max-width: 760px)");
const closeDrawer = () => drawer.set(false);
phone.addEventListener("change", closeDrawer);

function focusSearch(): void {
  flushSync(() => drawer.set(phone.matches));
  document.getElementById("search")?.focus();
}

function Page() {
  const route = useRoute();
  if (route.page === "session") return <SessionPage key={route.session} {...route} />;
  const isNew = route.page === "new";
  return (
    <>
      <TitleBar title={isNew ? t.newSession : t[route.page]} quiet={isNew} />
      <div className="pane">
        <Boundary key={route.page}>
          {isNew && <NewSession folder={route.folder} />}
          {route.page === "settings" && <Settings />}
          {route.page === "wakeups" && <Wakeups />}
        </Boundary>
      </div>
    </>
  );
}

export function App() {
  const { status } = useLink();
  const drawn = useSignal(drawer);
  const shortcuts = useShortcuts(focusSearch);
  useEffect(() => {
    if (!drawn) return;
    document.getElementById("close-sidebar")?.focus();
    return () => document.getElementById("open-sidebar")?.focus();
  }, [drawn]);

  if (status === "refused") {
    return (
      <Empty icon={KeyRound} title={t.refused}>
        {t.refusedHint}
      </Empty>
    );
  }
  return (
    <div className={classes("app", drawn && "drawn")}>
      <Sidebar onClose={closeDrawer} onShortcuts={shortcuts.show} />
      {drawn && <div className="scrim" aria-hidden onClick={closeDrawer} />}
      <main inert={drawn}>
        <Page />
      </main>
      {shortcuts.dialog}
      <SessionDialog />
      <Toast />
    </div>
  );
}
