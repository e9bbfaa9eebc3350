import { useEffect, useState } from "react";
import { useQuery } from "../host";
import { ModelSetup } from "./ModelSetup";
import { Unreadable } from "./parts";
import { t } from "./strings";

/** Takes the place of the new-session page while there is no model that the GUI can use. */
export function FirstRun({ onDone }: { onDone(): void }) {
  // It keeps asking, because `rutter setup` in a terminal may settle the matter.
  const { data: config, error, reload } = useQuery("settings/get", {}, { everyMs: 3000 });
  const [told, setTold] = useState(false);
  useEffect(() => {
    if (!config?.ready || told) return;
    setTold(true);
    onDone();
  }, [config?.ready, told, onDone]);
  return (
    <div className="settings">
      <div className="settings-column first-run">
        <header>
          <h1>{t.welcome}</h1>
          <p className="muted">{t.welcomeText}</p>
        </header>
        {error && <Unreadable error={error} onRetry={reload} />}
        {config && <ModelSetup config={config} onSaved={onDone} />}
      </div>
    </div>
  );
}
