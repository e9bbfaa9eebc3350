import { X } from "lucide-react";
import { type ReactNode, useId, useLayoutEffect, useRef } from "react";
import { Button, classes } from "./controls";
import { t } from "./strings";

interface Props {
  title: string;
  onClose(): void;
  wide?: boolean;
  /** Buttons, with the main one last. */
  footer?: ReactNode;
  children: ReactNode;
}

/** Modal while it is mounted. Focus goes to its first control, and afterwards back to where it was. */
export function Dialog({ title, onClose, wide, footer, children }: Props) {
  const ref = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  useLayoutEffect(() => {
    const dialog = ref.current;
    dialog?.showModal();
    return () => dialog?.close();
  }, []);
  return (
    <dialog
      ref={ref}
      className={classes("dialog", wide && "wide")}
      aria-labelledby={titleId}
      onClose={(event) => event.target === event.currentTarget && onClose()}
      onPointerDown={(event) => event.target === event.currentTarget && onClose()}
    >
      <div className="dialog-body">{children}</div>
      {footer && <footer className="row">{footer}</footer>}
      <header className="row">
        <h2 id={titleId} className="grow truncate">
          {title}
        </h2>
        <Button kind="ghost" icon={X} label={t.close} onClick={onClose} />
      </header>
    </dialog>
  );
}
