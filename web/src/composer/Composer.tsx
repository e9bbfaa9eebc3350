import "./composer.css";
import { ArrowUp, ImagePlus, Square, X } from "lucide-react";
import { type KeyboardEvent, type ReactNode, useEffect, useRef, useState } from "react";
import { type InputId, type Message, type SlashCommand, useLink } from "../host";
import { useSignal } from "../signal";
import { Button, isComposing, Picture, Spinner } from "../ui";
import { attach, draftOf, edit, sendDraft } from "./draft";
import { expand, useSuggestions } from "./slash";
import { t } from "./strings";

/** There, Enter makes a new line, and focus would raise a keyboard over half the screen. */
const touch = matchMedia("(pointer: coarse)");

export function focusComposer(): void {
  if (!touch.matches) document.getElementById("composer")?.focus();
}

interface Props {
  /** Whose draft it shows. */
  owner: string;
  workspace?: string;
  /** False until it is known where a message would go, and so what a `/command` means. */
  ready: boolean;
  hasTurn?: boolean;
  canCompact?: boolean;
  /** If it rejects, the message returns to the draft. */
  onSubmit(id: InputId, message: Message): Promise<void>;
  onCancel?(): void;
  onTakeBack?(): void;
  children: ReactNode;
}

export function Composer({
  owner,
  workspace,
  ready,
  hasTurn,
  canCompact,
  onSubmit,
  onCancel,
  onTakeBack,
  children,
}: Props) {
  const { text, images, uploads } = useSignal(draftOf(owner));
  const connected = useLink().status === "open";
  const [sending, setSending] = useState(false);
  /** The suggestion that the arrows have reached, or none once Escape has put them away. */
  const [place, setPlace] = useState<number | null>(0);
  const offered = useSuggestions(text, workspace, canCompact);
  const suggestions = place === null ? [] : offered;
  const suggested = suggestions.at((place ?? 0) % suggestions.length);
  const picker = useRef<HTMLInputElement>(null);
  const isEmpty = !text.trim();
  const canSend = connected && ready && !sending && !isEmpty && uploads === 0;
  useEffect(() => {
    if (!document.activeElement?.closest("[role=tablist], dialog")) focusComposer();
  }, []);

  const send = async (queued: boolean) => {
    if (!canSend) return;
    setSending(true);
    focusComposer();
    await sendDraft(owner, async (id, written) =>
      onSubmit(id, { ...written, ...(await expand(written.text, workspace, canCompact)), queued }),
    );
    setSending(false);
  };
  const complete = (command: SlashCommand) => {
    edit(owner, { text: `/${command.name} ` });
    focusComposer();
  };

  const actionOf = ({ key, shiftKey, altKey, ctrlKey, metaKey }: KeyboardEvent) => {
    if (shiftKey) return;
    if (suggested && !altKey) {
      if (key === "ArrowDown" || key === "ArrowUp")
        return () => setPlace((place ?? 0) + (key === "ArrowUp" ? -1 : 1));
      if (key === "Tab" || (key === "Enter" && text !== `/${suggested.name}`))
        return () => complete(suggested);
      if (key === "Escape") return () => setPlace(null);
    }
    if (key === "Enter" && (!touch.matches || ctrlKey || metaKey)) return () => send(altKey && !!hasTurn);
    if (key === "Escape" && hasTurn) return onCancel;
    if (key === "ArrowUp" && !altKey && text === "") return onTakeBack;
  };

  return (
    <div className="composer">
      {suggested && (
        <div className="suggestions" id="suggestions" role="listbox" aria-label={t.commands}>
          {suggestions.map((command) => (
            <button
              key={command.name}
              id={`suggestion-${command.name}`}
              type="button"
              className="choice"
              role="option"
              tabIndex={-1}
              aria-selected={command === suggested}
              onClick={() => complete(command)}
            >
              <code>{`/${command.name} ${command.arguments}`}</code>
              <span className="truncate muted">{command.summary}</span>
            </button>
          ))}
        </div>
      )}
      {images.length + uploads > 0 && (
        <div className="attachments row">
          {images.map((image, index) => (
            <div key={index}>
              <Picture image={image} />
              <Button
                small
                icon={X}
                label={t.remove}
                onClick={() => edit(owner, { images: images.toSpliced(index, 1) })}
              />
            </div>
          ))}
          {uploads > 0 && <Spinner />}
        </div>
      )}
      {/* A hidden copy of the text gives the field its height. */}
      <div className="draft" data-text={text.slice(0, 4000)}>
        <textarea
          id="composer"
          rows={1}
          aria-label={t.message}
          aria-controls={suggested && "suggestions"}
          aria-activedescendant={suggested && `suggestion-${suggested.name}`}
          placeholder={hasTurn ? t.busy : t.idle}
          value={text}
          onChange={(event) => {
            edit(owner, { text: event.target.value });
            setPlace(0);
          }}
          onKeyDown={(event) => {
            const action = isComposing(event) ? undefined : actionOf(event);
            if (!action) return;
            event.preventDefault();
            // A key that is still down answered a prompt, and was not meant for the draft.
            if (!event.repeat || suggested) action();
          }}
          onPaste={(event) => {
            // Office programs add a picture of the text that was copied.
            if (event.clipboardData.files.length === 0 || event.clipboardData.types.includes("text/rtf"))
              return;
            event.preventDefault();
            attach(owner, [...event.clipboardData.files]);
          }}
          onDrop={(event) => {
            if (event.dataTransfer.files.length === 0) return;
            event.preventDefault();
            attach(owner, [...event.dataTransfer.files]);
          }}
        />
      </div>
      <div className="composer-bar">
        <input
          ref={picker}
          type="file"
          accept="image/png,image/jpeg,image/gif,image/webp"
          multiple
          hidden
          onChange={({ target }) => {
            attach(owner, [...(target.files ?? [])]);
            target.value = "";
          }}
        />
        <Button
          kind="ghost"
          small
          icon={ImagePlus}
          label={t.attach}
          onClick={() => picker.current?.click()}
        />
        {children}
        <div className="composer-actions">
          {hasTurn && <Button className="stop" icon={Square} label={t.stop} onClick={onCancel} />}
          {hasTurn && !isEmpty && (
            <Button disabled={!canSend} onClick={() => send(true)}>
              {t.queue}
            </Button>
          )}
          {hasTurn && !isEmpty && (
            <Button kind="primary" disabled={!canSend} onClick={() => send(false)}>
              {t.steer}
            </Button>
          )}
          {!hasTurn && (
            <Button
              kind="primary"
              icon={ArrowUp}
              label={t.send}
              disabled={!canSend}
              onClick={() => send(false)}
            />
          )}
        </div>
      </div>
    </div>
  );
}
