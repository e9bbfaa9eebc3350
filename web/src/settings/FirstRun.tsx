/** Takes the place of the new-session page while `turn/preview` says that there is no model. */
export function FirstRun(_: { onDone(): void }) {
  return null;
}
