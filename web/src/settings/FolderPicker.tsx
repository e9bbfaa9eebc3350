/** A dialog, mounted while it is open. With no `start` it opens at the home folder. */
export function FolderPicker(_: { start?: string; onPick(folder: string): void; onClose(): void }) {
  return null;
}
