import { ChevronRight, Circle, CircleCheck, CircleDot, ListChecks } from "lucide-react";
import { useState } from "react";
import { t } from "./strings";

interface Task {
  text: string;
  status?: unknown;
}

function tasksIn(value: unknown): Task[] {
  return Array.isArray(value) ? value.filter((task) => typeof task?.text === "string") : [];
}

export function progress(tasks: unknown): string {
  const all = tasksIn(tasks);
  return t.tasksDone(all.filter((task) => task.status === "done").length, all.length);
}

export function TaskList({ tasks }: { tasks: unknown }) {
  return (
    <ul className="task-list">
      {tasksIn(tasks).map(({ text, status }, index) => (
        <li key={index} className={status === "done" || status === "in_progress" ? status : undefined}>
          {status === "done" ? <CircleCheck /> : status === "in_progress" ? <CircleDot /> : <Circle />}
          {text}
        </li>
      ))}
    </ul>
  );
}

/** The session's task list on one line, while any of it is left to do. */
export function TaskBar({ tasks }: { tasks: unknown }) {
  const [open, setOpen] = useState(false);
  const all = tasksIn(tasks);
  const left = all.filter((task) => task.status !== "done");
  const current = left.find((task) => task.status === "in_progress") ?? left[0];
  if (!current) return null;
  return (
    <section className="task-bar" aria-label={t.tasks}>
      <button type="button" className="step-line" aria-expanded={open} onClick={() => setOpen(!open)}>
        <ListChecks />
        <span className="step-name">{progress(all)}</span>
        <span className="grow truncate">{!open && current.text}</span>
        <ChevronRight className="chevron" />
      </button>
      {open && <TaskList tasks={all} />}
    </section>
  );
}
