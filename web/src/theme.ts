import { Signal } from "./signal";
import { store, stored } from "./stored";

export const THEMES = ["system", "light", "dark"] as const;
export type Theme = (typeof THEMES)[number];

export const theme = new Signal<Theme>(THEMES.find((known) => known === stored("theme")) ?? "system");
document.documentElement.dataset.theme = theme.get();
theme.subscribe(() => {
  document.documentElement.dataset.theme = theme.get();
  store("theme", theme.get());
});
