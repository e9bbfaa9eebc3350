import { type Language, language, setLanguage } from "../i18n";
import { useSignal } from "../signal";
import { THEMES, type Theme, theme } from "../theme";
import { Field } from "../ui";
import { Section } from "./parts";
import { t } from "./strings";

export function Appearance() {
  const chosen = useSignal(theme);
  return (
    <Section title={t.tabs.appearance} text={t.appearanceText}>
      <div className="settings-pair">
        <Field label={t.theme}>
          <select value={chosen} onChange={(event) => theme.set(event.target.value as Theme)}>
            {THEMES.map((id) => (
              <option key={id} value={id}>
                {t.themes[id]}
              </option>
            ))}
          </select>
        </Field>
        <Field label={t.language}>
          <select value={language} onChange={(event) => setLanguage(event.target.value as Language)}>
            <option value="en">English</option>
            <option value="zh-CN">简体中文</option>
          </select>
        </Field>
      </div>
    </Section>
  );
}
