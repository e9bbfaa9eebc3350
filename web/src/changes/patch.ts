export interface FilePatch {
  hunks: string[];
  added: number;
  removed: number;
}

/** The Host's diff by path, written as `Changes.files` has it, and its `#` notes on what a diff cannot carry. */
export function splitPatch(diff: string): { files: Map<string, FilePatch>; notes: string[] } {
  const files = new Map<string, FilePatch>();
  const notes: string[] = [];
  let file: FilePatch | undefined;
  let inHunk = false;
  for (const line of diff.split("\n")) {
    if (line.startsWith("diff --git ")) {
      // Both sides name one path, which may hold spaces.
      const sides = line.slice("diff --git ".length);
      const path = sides.slice(0, (sides.length - 1) / 2).replace(/^("?)a\//, "$1");
      file = files.get(path) ?? { hunks: [], added: 0, removed: 0 };
      files.set(path, file);
      inHunk = false;
    } else if (line.startsWith("# ")) {
      notes.push(line.slice(2));
    } else if (file && line) {
      inHunk ||= line.startsWith("@@");
      if (!inHunk) continue;
      file.hunks.push(line);
      if (line.startsWith("+")) file.added += 1;
      if (line.startsWith("-")) file.removed += 1;
    }
  }
  return { files, notes };
}
