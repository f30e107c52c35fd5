// How text enters the page: as text, or as Markdown that becomes only the elements listed here.
import { call } from "./client.js";

const TAGS = new Set("p h1 h2 h3 h4 h5 h6 blockquote ul ol li hr pre code em strong del table thead tbody tr th td".split(" "));
const ATTRIBUTES = ["start", "align"];
const PAUSE_MS = 60;

export function element(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

export function button(className, label, onClick) {
  return Object.assign(element("button", className, label), { type: "button", onclick: onClick });
}

// navigator.clipboard exists only under HTTPS and on localhost.
export function copyButton(textOf) {
  const node = button("copy", "Copy", () => {
    const fill = (event) => {
      event.clipboardData.setData("text/plain", textOf());
      event.preventDefault();
    };
    document.addEventListener("copy", fill);
    if (document.execCommand("copy")) node.textContent = "Copied";
    document.removeEventListener("copy", fill);
    setTimeout(() => (node.textContent = "Copy"), 1500);
  });
  return node;
}

// A target that is not a web or mail address is shown as it was written.
function link(target, children) {
  if (!/^(https?:\/\/|mailto:)/i.test(target)) return ["[", ...children, `](${target})`];
  const node = Object.assign(element("a"), { href: target, title: target, target: "_blank", rel: "noopener noreferrer" });
  node.append(...children);
  return [node];
}

// An image becomes a link: fetching it would tell its host whatever the model put in the address.
function rebuild(source) {
  if (source.nodeType === Node.TEXT_NODE) return [source.data];
  const tag = source.localName;
  const children = [...source.childNodes].flatMap(rebuild);
  if (tag === "a") return link(source.getAttribute("href"), children);
  if (tag === "img") return link(source.getAttribute("src"), [source.getAttribute("alt") || "image"]);
  if (!TAGS.has(tag)) return children;
  const node = document.createElement(tag);
  for (const name of ATTRIBUTES) if (source.hasAttribute(name)) node.setAttribute(name, source.getAttribute(name));
  for (const child of children) node.append(child);
  if (tag !== "pre") return [node];
  const block = element("div", "code");
  block.append(node, copyButton(() => node.textContent));
  return [block];
}

// The server parses the Markdown. A document from DOMParser runs no script and fetches nothing. Text that the server
// cannot format is shown plain.
async function format(text) {
  try {
    const { html } = await (await call("markdown", { text })).json();
    return rebuild(new DOMParser().parseFromString(html, "text/html").body);
  } catch {
    return [element("div", "plain", text)];
  }
}

// Shows a text that may grow, with one request at a time. `aria-busy` is set while it is behind.
export class MarkdownView {
  node = element("div", "content");
  #text = "";

  // `draw` is given each change to make.
  constructor(draw) {
    this.draw = draw;
  }

  async show(text) {
    if (text === this.#text) return;
    this.#text = text;
    if (this.node.ariaBusy) return;
    this.node.ariaBusy = "true";
    for (let shown; shown !== this.#text; ) {
      shown = this.#text;
      const nodes = await format(shown);
      this.draw(() => this.node.replaceChildren(...nodes));
      await new Promise((resume) => setTimeout(resume, PAUSE_MS));
    }
    this.node.ariaBusy = null;
  }
}
