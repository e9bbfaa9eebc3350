import { AlarmClock, Keyboard, Languages, Monitor, Moon, Settings2, SquarePen, Sun, X } from "lucide-react";
import { useLink } from "../host";
import { language, setLanguage } from "../i18n";
import { href, useRoute } from "../route";
import { SessionList } from "../sessions/SessionList";
import { useSignal } from "../signal";
import { THEMES, theme } from "../theme";
import { Badge, Button, Menu } from "../ui";
import { t } from "./strings";

const THEME_ICONS = { system: Monitor, light: Sun, dark: Moon };
const LANGUAGES = [
  ["en", "English"],
  ["zh-CN", "简体中文"],
] as const;

function ThemeMenu() {
  const chosen = useSignal(theme);
  const items = THEMES.map((each) => ({
    label: t.themes[each],
    icon: THEME_ICONS[each],
    checked: each === chosen,
    onSelect: () => theme.set(each),
  }));
  return <Menu icon={THEME_ICONS[chosen]} label={t.theme} items={items} />;
}

export function Sidebar({ onClose, onShortcuts }: { onClose(): void; onShortcuts(): void }) {
  const route = useRoute();
  const { status, canControl } = useLink();
  const current = (page: string) => (route.page === page ? "page" : undefined);
  const languages = LANGUAGES.map(([each, label]) => ({
    label,
    checked: each === language,
    onSelect: () => setLanguage(each),
  }));
  return (
    <aside
      className="sidebar"
      onClick={({ target }) => target instanceof Element && target.closest("a") && onClose()}
      onKeyDown={(event) => event.key === "Escape" && onClose()}
    >
      <header className="row">
        <svg className="logo" viewBox="0 0 24 24" aria-hidden="true">
          <rect width="24" height="24" rx="6" />
          <path d="M17.5 6.5l-3.4 7.6-7.6 3.4 3.4-7.6z" />
        </svg>
        <strong className="grow">Rutter</strong>
        {status === "open" && !canControl && <Badge>{t.watching}</Badge>}
        <Button
          id="close-sidebar"
          kind="ghost"
          className="phone-only"
          icon={X}
          label={t.closeSidebar}
          onClick={onClose}
        />
      </header>
      {canControl && (
        <a className="sidebar-link" href={href({ page: "new" })} aria-current={current("new")}>
          <SquarePen />
          {t.newSession}
        </a>
      )}
      <a className="sidebar-link" href={href({ page: "wakeups" })} aria-current={current("wakeups")}>
        <AlarmClock />
        {t.wakeups}
      </a>
      <SessionList current={route.page === "session" ? route.session : undefined} />
      <footer>
        {canControl && (
          <a className="sidebar-link" href={href({ page: "settings" })} aria-current={current("settings")}>
            <Settings2 />
            {t.settings}
          </a>
        )}
        <Button
          kind="ghost"
          className="wide-only"
          icon={Keyboard}
          label={t.shortcuts}
          onClick={onShortcuts}
        />
        <Menu icon={Languages} label={t.language} items={languages} />
        <ThemeMenu />
      </footer>
    </aside>
  );
}
