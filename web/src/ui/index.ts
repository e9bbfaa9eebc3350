// Icons come straight from "lucide-react". Colours and sizes are the variables in base.css.
import "./base.css";
import "./controls.css";
import "./split.css";
import "./text.css";

export { VList as VirtualList, type VListHandle as VirtualListHandle } from "virtua";
export { Code } from "./Code";
export * from "./controls";
export { Dialog } from "./Dialog";
export { Diff } from "./Diff";
export * from "./format";
export { Markdown } from "./Markdown";
export { Menu, type MenuItem } from "./Menu";
export { Picture } from "./Picture";
export { complain, Toast } from "./toast";
