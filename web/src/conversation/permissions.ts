import type { Permission } from "../host";
import { language } from "../i18n";
import { revealed } from "../ui";
import { t } from "./strings";

const list = new Intl.ListFormat(language);

function describe(permission: Permission): string {
  if ("read" in permission) return t.read(permission.read);
  if ("write" in permission) return t.write(permission.write);
  if ("host" in permission) return t.connect(permission.host);
  if ("private_host" in permission) return t.connectPrivate(permission.private_host);
  if ("command" in permission) return t.command(permission.command.join(" "));
  return "tool" in permission ? t.tool(permission.tool) : t.script;
}

/** Completes "May Rutter …?". */
export function wanted(permissions: Permission[]): string {
  return revealed(list.format(permissions.map(describe))).replaceAll("\n", "\\n");
}
