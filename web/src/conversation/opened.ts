import { useState } from "react";

/** Kept outside the rows, which are unmounted when they scroll away. */
const opened = new WeakSet<object>();

/** Whether the person has unfolded `subject`, and what toggles that. */
export function useOpened(subject: object): [boolean, () => void] {
  const [, redraw] = useState(false);
  const toggle = () => {
    if (!opened.delete(subject)) opened.add(subject);
    redraw((flag) => !flag);
  };
  return [opened.has(subject), toggle];
}
