import { common, createLowlight } from "lowlight";
import { memo, type ReactNode } from "react";
import { CopyButton } from "./controls";

/** Longer code is shown plain, since some grammars take quadratic time. */
const MAX_HIGHLIGHTED = 20_000;
const lowlight = createLowlight(common);

type Node = ReturnType<typeof lowlight.highlight>["children"][number];

function spans(node: Node, key: number): ReactNode {
  if (node.type !== "element") return "value" in node ? node.value : null;
  return (
    <span key={key} className={[node.properties.className].flat().join(" ")}>
      {node.children.map(spans)}
    </span>
  );
}

/** A block of code. `language` is a name or a file extension. */
export const Code = memo(function Code({ text, language = "" }: { text: string; language?: string }) {
  const known = text.length <= MAX_HIGHLIGHTED && /^[\w+#-]+$/.test(language) && !(language in {});
  return (
    <div className="code">
      <pre>
        {known && lowlight.registered(language)
          ? lowlight.highlight(language, text).children.map(spans)
          : text}
      </pre>
      <CopyButton text={text} />
    </div>
  );
});
