import type { Trigger } from "../host";
import { language } from "../i18n";
import { t } from "./strings";

/** Longest first. */
export const UNITS = [
  ["day", 86_400_000],
  ["hour", 3_600_000],
  ["minute", 60_000],
  ["second", 1000],
] as const;

export function describeTrigger(trigger: Trigger): string {
  switch (trigger.type) {
    case "once":
      return t.once;
    case "every": {
      const [unit, ms] = UNITS.find(([, ms]) => trigger.ms % ms === 0) ?? UNITS[3];
      const format = new Intl.NumberFormat(language, { style: "unit", unit, unitDisplay: "long" });
      return t.every(format.format(trigger.ms / ms));
    }
    case "cron":
      return `${trigger.expression} (${trigger.zone})`;
    case "webhook":
      return t.onCall;
  }
}

export function formatMoment(at: number): string {
  return new Date(at).toLocaleString(language, { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });
}
