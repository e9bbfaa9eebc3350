import type { Source } from "../host";
import { VERBATIM } from "../settings/parts";
import { Field } from "../ui";
import { t } from "./strings";

export interface Repository {
  url: string;
  branch: string;
}

export function sourceOf({ url, branch }: Repository): Source {
  if (!url.trim()) throw new Error(t.noRepository);
  return { type: "git", url: url.trim(), branch: branch.trim() || null };
}

/** On a fleet, what a new session starts from. */
export function RepositoryFields({
  value,
  onChange,
}: {
  value: Repository;
  onChange(value: Repository): void;
}) {
  return (
    <div className="repository">
      <Field label={t.repository}>
        <input
          {...VERBATIM}
          inputMode="url"
          placeholder="https://example.com/team/project.git"
          value={value.url}
          onChange={(event) => onChange({ ...value, url: event.target.value })}
        />
      </Field>
      <Field label={t.branch}>
        <input
          {...VERBATIM}
          placeholder={t.defaultBranch}
          value={value.branch}
          onChange={(event) => onChange({ ...value, branch: event.target.value })}
        />
      </Field>
    </div>
  );
}
