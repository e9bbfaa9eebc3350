import { useCallback, useEffect, useState } from "react";
import { Codes, type HostError, type Method, type Params, type Result } from "./connection";
import { call, callAside, useLink } from "./link";

export interface Query<T> {
  /** Kept while the same request is made again. */
  data?: T;
  error?: HostError;
  reload(): void;
}

interface Options {
  /** On a connection of its own, for a slow request. */
  aside?: boolean;
  /** Asks again whenever this changes. */
  refresh?: unknown;
  /** Asks again this long after each reply, while the page is visible. */
  everyMs?: number;
}

/** Asks the Host, and again when `params` change or it reconnects. With null `params` it asks nothing. */
export function useQuery<M extends Method>(
  method: M,
  params: Params<M> | null,
  { aside, refresh, everyMs }: Options = {},
): Query<Result<M>> {
  const request = JSON.stringify(params);
  const open = useLink().status === "open";
  const [reloads, setReloads] = useState(0);
  const [answer, setAnswer] = useState<{ request: string; data?: Result<M>; error?: HostError }>();

  // biome-ignore lint/correctness/useExhaustiveDependencies: `refresh` and `reloads` exist to ask again.
  useEffect(() => {
    if (!open || request === "null") return;
    let wanted = true;
    let timer: number | undefined;
    const later = () => {
      if (wanted && everyMs) timer = window.setTimeout(() => (document.hidden ? later() : ask()), everyMs);
    };
    const ask = () =>
      (aside ? callAside : call)(method, JSON.parse(request))
        .then(
          (data) => wanted && setAnswer({ request, data }),
          (error: HostError) => wanted && error.code !== Codes.disconnected && setAnswer({ request, error }),
        )
        .then(later);
    ask();
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [method, request, open, aside, everyMs, refresh, reloads]);

  const reload = useCallback(() => setReloads((count) => count + 1), []);
  return answer?.request === request ? { data: answer.data, error: answer.error, reload } : { reload };
}
