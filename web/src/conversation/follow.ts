import { useCallback, useLayoutEffect, useRef, useState } from "react";

const NEAR_PIXELS = 8;

/** Keeps a scroller at its end as its content grows, until the person scrolls away or unfolds something. */
export function useFollowing() {
  const scroller = useRef<HTMLDivElement>(null);
  const [away, setAway] = useState(false);
  const following = useRef(true);

  const follow = useCallback(() => {
    following.current = true;
    setAway(false);
    scroller.current?.scrollTo({ top: scroller.current.scrollHeight });
  }, []);

  useLayoutEffect(() => {
    const element = scroller.current;
    if (!element?.firstElementChild) return;
    const room = () => element.scrollHeight - element.clientHeight;
    const atEnd = () => room() - element.scrollTop <= NEAR_PIXELS;
    let knownRoom = -1;
    const settle = () => {
      following.current ||= atEnd();
      setAway(!following.current);
    };
    const resized = new ResizeObserver(() => {
      if (following.current) element.scrollTop = knownRoom = room();
      settle();
    });
    resized.observe(element);
    resized.observe(element.firstElementChild);

    const listening = new AbortController();
    const options = { signal: listening.signal, passive: true };
    const scrolled = () => {
      // The list also scrolls itself as it measures rows, but then the room has changed.
      if (room() === knownRoom) following.current = false;
      settle();
    };
    const wheeled = ({ deltaY }: WheelEvent) => {
      if (deltaY < -NEAR_PIXELS && room() > 0) following.current = false;
    };
    const clicked = ({ target }: MouseEvent) => {
      if (target instanceof Element && target.closest("[aria-expanded]")) following.current = false;
    };
    element.addEventListener("scroll", scrolled, options);
    element.addEventListener("wheel", wheeled, options);
    element.addEventListener("click", clicked, options);
    return () => {
      resized.disconnect();
      listening.abort();
    };
  }, []);

  return { scroller, away, follow };
}
