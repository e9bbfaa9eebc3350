// Places tasks in columns, each to the right of all that it comes after.

import type { Task } from "../host";

export const NODE = { width: 232, height: 68 };
const GAP = { x: 64, y: 14 };
const MARGIN = 24;

export interface Node {
  task: Task;
  column: number;
  x: number;
  y: number;
}

export interface Edge {
  from: Node;
  to: Node;
  path: string;
}

export interface Layout {
  nodes: Node[];
  edges: Edge[];
  width: number;
  height: number;
}

/** An edge that passes a column runs in the gap between two rows, and so behind no task. */
function route(from: Node, to: Node): string {
  const [x1, y1] = [from.x + NODE.width, from.y + NODE.height / 2];
  const [x2, y2] = [to.x, to.y + NODE.height / 2];
  const bend = (x: number, a: number, b: number) =>
    `C${x + GAP.x / 2} ${a} ${x + GAP.x / 2} ${b} ${x + GAP.x} ${b}`;
  if (to.column === from.column + 1) return `M${x1} ${y1}${bend(x1, y1, y2)}`;
  const lane = from.y + NODE.height + GAP.y / 2;
  return `M${x1} ${y1}${bend(x1, y1, lane)}H${x2 - GAP.x}${bend(x2 - GAP.x, lane, y2)}`;
}

/** `tasks` has each task after all that it depends on. Only the plan decides a place, so nothing moves as they run. */
export function layOut(tasks: readonly Task[]): Layout {
  const byId = new Map<string, Node>();
  const before = (task: Task) => task.spec.after.flatMap((id) => byId.get(id) ?? []);
  const columns: Node[][] = [];
  for (const task of tasks) {
    const column = Math.max(-1, ...before(task).map((node) => node.column)) + 1;
    const node = { task, column, x: MARGIN + column * (NODE.width + GAP.x), y: 0 };
    byId.set(task.spec.id, node);
    columns[column] ??= [];
    columns[column].push(node);
  }
  const pitch = NODE.height + GAP.y;
  for (const column of columns) {
    // Level with the middle of what it follows, if there is room, which keeps edges short and mostly uncrossed.
    const wishes = column.map((node) => {
      const rows = before(node.task).map(({ y }) => (y - MARGIN) / pitch);
      return { node, row: rows.reduce((sum, row) => sum + row, 0) / Math.max(1, rows.length) };
    });
    let free = 0;
    for (const { node, row } of wishes.sort((a, b) => a.row - b.row)) {
      free = Math.max(free, Math.floor(row));
      node.y = MARGIN + pitch * free++;
    }
    column.sort((a, b) => a.y - b.y);
  }
  const nodes = columns.flat();
  return {
    nodes,
    edges: nodes.flatMap((to) => before(to.task).map((from) => ({ from, to, path: route(from, to) }))),
    width: Math.max(0, ...nodes.map(({ x }) => x)) + NODE.width + MARGIN,
    height: Math.max(0, ...nodes.map(({ y }) => y)) + NODE.height + MARGIN,
  };
}

/** The task that an arrow key leads to. */
export function neighbour({ nodes }: Layout, from: Node, key: string): Node | undefined {
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: 0, ArrowDown: 0 }[key];
  if (step === undefined) return undefined;
  const isAhead = ({ y }: Node) => step !== 0 || (key === "ArrowUp" ? y < from.y : y > from.y);
  const ahead = nodes.filter((node) => node.column === from.column + step && isAhead(node));
  return ahead.sort((a, b) => Math.abs(a.y - from.y) - Math.abs(b.y - from.y))[0];
}
