import MarkdownIt from "markdown-it";
import cjkFriendly from "markdown-it-cjk-friendly";
import { createElement, memo, type ReactNode } from "react";
import { Code } from "./Code";
import { t } from "./strings";

/** Longer text is shown plain. */
const MAX_CHARACTERS = 200_000;
const MAX_DEPTH = 32;

const parser = new MarkdownIt({ linkify: true, breaks: true }).use(cjkFriendly);
// A file name such as `main.rs` is no address.
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false });

type Token = ReturnType<typeof parser.parse>[number];

function attribute(token: Token, name: string): string {
  return String(token.attrGet(name) ?? "");
}

function link(address: string, children: ReactNode, key: number): ReactNode {
  if (!/^(https?:\/\/|mailto:)/i.test(address)) return children;
  return (
    <a key={key} href={address} title={address} target="_blank" rel="noreferrer">
      {children}
    </a>
  );
}

function leaf(token: Token, key: number): ReactNode {
  switch (token.type) {
    case "inline":
      return elements(token.children ?? []);
    case "fence":
    case "code_block":
      return (
        <Code key={key} text={token.content.replace(/\n$/, "")} language={token.info.trim().split(/\s/)[0]} />
      );
    case "code_inline":
      return <code key={key}>{token.content}</code>;
    case "softbreak":
    case "hardbreak":
      return <br key={key} />;
    case "hr":
      return <hr key={key} />;
    case "image":
      // Loading it would send its address, and whatever the model put there, to a stranger.
      return link(attribute(token, "src"), `[${token.content || t.image}]`, key);
    default:
      return token.content;
  }
}

function branch(token: Token, children: ReactNode[], key: number): ReactNode {
  if (token.hidden) return children;
  if (token.tag === "a") return link(attribute(token, "href"), children, key);
  const props = {
    key,
    start: attribute(token, "start") || undefined,
    "data-align": attribute(token, "style") || undefined,
  };
  const element = createElement(token.tag, props, children);
  return token.tag === "table" ? createElement("div", { key, className: "table" }, element) : element;
}

/** Tags come from the parser's own rules, and text only ever becomes text nodes. */
function elements(tokens: Token[]): ReactNode[] {
  const open: { token: Token; siblings: ReactNode[] }[] = [];
  let nodes: ReactNode[] = [];
  let tooDeep = 0;
  tokens.forEach((token, key) => {
    if (token.nesting === 0) nodes.push(leaf(token, key));
    else if (tooDeep > 0 || (token.nesting === 1 && open.length === MAX_DEPTH)) tooDeep += token.nesting;
    else if (token.nesting === 1) {
      open.push({ token, siblings: nodes });
      nodes = [];
    } else {
      const parent = open.pop();
      parent?.siblings.push(branch(parent.token, nodes, key));
      nodes = parent?.siblings ?? nodes;
    }
  });
  return nodes;
}

/** Safe for a model's text: it makes no HTML, loads nothing, and links only to http, https and mailto. */
export const Markdown = memo(function Markdown({ text }: { text: string }) {
  if (text.length > MAX_CHARACTERS) return <div className="markdown verbatim">{text}</div>;
  return <div className="markdown">{elements(parser.parse(text, {}))}</div>;
});
