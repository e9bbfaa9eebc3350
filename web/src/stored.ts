/** What this browser remembers. A browser may refuse storage, and then nothing is remembered. */
export function stored(key: string): string | null {
  try {
    return localStorage.getItem(`rutter.${key}`);
  } catch {
    return null;
  }
}

/** An empty value forgets the key. */
export function store(key: string, value: string): void {
  try {
    if (value) localStorage.setItem(`rutter.${key}`, value);
    else localStorage.removeItem(`rutter.${key}`);
  } catch {
    // Refused or full.
  }
}
