import { type SessionId, type State, useLink, useQuery } from "../host";
import { classes, formatCost, formatCount } from "../ui";
import { t } from "./strings";

const CROWDED_PERCENT = 80;

function percent(part: number, whole = 0): number {
  return whole > 0 ? Math.floor((100 * part) / whole) : 0;
}

export function StatusLine({
  session,
  state,
  compactedAt,
}: {
  session: SessionId;
  state?: State;
  compactedAt?: number;
}) {
  const { canControl } = useLink();
  const shares = useQuery("session/context", compactedAt ? { session } : null, { refresh: compactedAt }).data;
  if (!state?.settings) return <div className="status-line" />;
  const { model, mode, context_window } = state.settings;
  const { usage, cost, unpriced, context_tokens } = state.spending;
  const tokens = shares?.reduce((sum, share) => sum + share.tokens, 0) ?? context_tokens;
  const [context, cached] = [
    percent(tokens, context_window),
    percent(usage.cached_tokens, usage.input_tokens),
  ];
  return (
    <div className="status-line">
      {/* Otherwise the composer shows them. */}
      {!canControl && <span>{`${model} · ${mode}`}</span>}
      <span
        className={classes("row", context >= CROWDED_PERCENT && "failed")}
        title={`${formatCount(tokens)} / ${formatCount(context_window)}`}
      >
        <span className="gauge" style={{ backgroundSize: `${context}%` }} />
        {t.context(context)}
      </span>
      <span className="wide-only">
        {t.tokens(formatCount(usage.input_tokens), formatCount(usage.output_tokens))}
      </span>
      {cached > 0 && <span>{t.cached(cached)}</span>}
      {cost > 0 && (
        <span title={unpriced ? t.unpriced : undefined}>{formatCost(cost) + (unpriced ? "+" : "")}</span>
      )}
    </div>
  );
}
