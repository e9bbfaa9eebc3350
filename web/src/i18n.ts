import { store, stored } from "./stored";

export type Language = "en" | "zh-CN";

/** Fixed while the page lives, so that strings are plain constants. */
export const language: Language = (stored("language") ?? navigator.language).startsWith("zh")
  ? "zh-CN"
  : "en";

export function setLanguage(chosen: Language): void {
  store("language", chosen);
  location.reload();
}

/** A feature's strings: `export const t = strings({ hi: "Hello" }, { hi: "你好" })`. Values may be functions. */
export function strings<T extends object>(english: T, chinese: NoInfer<T>): T {
  return language === "en" ? english : chinese;
}
