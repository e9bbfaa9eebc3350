import { Codes, callAside, HostError, type Image, type InputId, type Message, newId } from "../host";
import { Signal } from "../signal";
import { store, stored } from "../stored";
import { complain } from "../ui";
import { t } from "./strings";

const MAX_IMAGES = 10;
const MAX_IMAGE_MIB = 32;

export interface Draft {
  text: string;
  images: Image[];
  uploads: number;
  /** The id that it was sent with when the connection broke. The Host may have it, and will not take it twice. */
  sentAs?: InputId;
}

const drafts = new Map<string, Signal<Draft>>();

/** What is being written to `owner`, a session or "new". Its text and its id outlast the page. */
export function draftOf(owner: string): Signal<Draft> {
  const known = drafts.get(owner);
  if (known) return known;
  const [text, sentAs] = [stored(`draft.${owner}`) ?? "", stored(`sent-as.${owner}`) ?? undefined];
  const draft = new Signal<Draft>({ text, images: [], uploads: 0, sentAs });
  drafts.set(owner, draft);
  const [, id, unanswered] = /^(\S+) (.*)$/s.exec(stored(`sending.${owner}`) ?? "") ?? [];
  store(`sending.${owner}`, "");
  if (unanswered) giveBack(owner, { text: unanswered }, id);
  return draft;
}

export function edit(owner: string, change: Partial<Draft>): void {
  const draft = draftOf(owner);
  draft.set({ ...draft.get(), sentAs: undefined, ...change });
  store(`draft.${owner}`, draft.get().text);
  store(`sent-as.${owner}`, draft.get().sentAs ?? "");
}

/** Empties the draft and delivers it. It comes back if that fails, or if the page is closed before the answer. */
export async function sendDraft(
  owner: string,
  deliver: (id: InputId, message: Message) => Promise<void>,
): Promise<void> {
  const { text, images, sentAs: id = newId() } = draftOf(owner).get();
  edit(owner, { text: "", images: [] });
  store(`sending.${owner}`, `${id} ${text}`);
  try {
    await deliver(id, { text, images });
  } catch (error) {
    const inDoubt = error instanceof HostError && error.code === Codes.disconnected;
    giveBack(owner, { text, images }, inDoubt ? id : undefined);
    complain(error);
  }
  store(`sending.${owner}`, "");
}

/** Puts a message in the composer, ahead of whatever is there. */
export function giveBack(owner: string, message: Message, sentAs?: InputId): void {
  const { text, images } = draftOf(owner).get();
  edit(owner, {
    text: [message.text, text].filter(Boolean).join("\n\n"),
    images: [...(message.images ?? []), ...images],
    sentAs: text || images.length > 0 ? undefined : sentAs,
  });
}

function base64(file: File): Promise<string> {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).split(",").at(-1) ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

export async function attach(owner: string, files: File[]): Promise<void> {
  const now = draftOf(owner).get;
  edit(owner, { uploads: now().uploads + files.length });
  for (const file of files) {
    try {
      if (now().images.length >= MAX_IMAGES) throw new Error(t.tooMany(MAX_IMAGES));
      if (file.size > MAX_IMAGE_MIB << 20) throw new Error(t.tooLarge(file.name, MAX_IMAGE_MIB));
      const image = await callAside("image/put", { bytes: await base64(file) });
      edit(owner, { images: [...now().images, image] });
    } catch (error) {
      complain(error);
    }
    edit(owner, { uploads: now().uploads - 1 });
  }
}
