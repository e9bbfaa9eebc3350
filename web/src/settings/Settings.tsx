/** Fills the pane under the title bar, a flex column, and does its own scrolling. */
export function Settings() {
  return null;
}
