import { useState } from "react";
import { useLink, useQuery } from "../host";
import { Callout, Tabs } from "../ui";
import { Appearance } from "./Appearance";
import { Models } from "./Models";
import { Unreadable } from "./parts";
import { Sandbox } from "./Sandbox";
import { Servers } from "./Servers";
import { t } from "./strings";

const PANES = { models: Models, mcp: Servers, sandbox: Sandbox };
const TABS = (["models", "mcp", "sandbox", "appearance"] as const).map((id) => ({ id, label: t.tabs[id] }));

/** Fills the pane under the title bar, a flex column, and does its own scrolling. */
export function Settings() {
  const [tab, setTab] = useState<(typeof TABS)[number]["id"]>("models");
  const { onFleet } = useLink();
  return (
    <div className="settings">
      <div className="settings-column">
        {!onFleet && <Tabs label={t.settings} tabs={TABS} value={tab} onChange={(id) => setTab(id)} />}
        {onFleet || tab === "appearance" ? <Appearance /> : <HostPane key={tab} tab={tab} />}
      </div>
    </div>
  );
}

function HostPane({ tab }: { tab: keyof typeof PANES }) {
  const { status, canControl } = useLink();
  const { data: config, error, reload } = useQuery("settings/get", canControl ? {} : null);
  if (status === "open" && !canControl) return <Callout>{t.watchOnly}</Callout>;
  if (error) return <Unreadable error={error} onRetry={reload} />;
  if (!config) return null;
  const Pane = PANES[tab];
  return (
    <>
      <Pane config={config} onChanged={reload} />
      <p className="settings-note">
        {t.savedIn} <code>{config.path}</code>
      </p>
    </>
  );
}
