// A model's Markdown as nodes. HTML in it stays text, and what the parser makes is sanitised all the same.

import { copyButton, element } from "./dom.js";

const { marked, DOMPurify } = window;

const TAGS = "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul";
const MARKDOWN = {
  ALLOWED_TAGS: TAGS.split(" "),
  ALLOWED_ATTR: ["align", "class", "href", "start", "title"],
  ALLOWED_URI_REGEXP: /^(?:https?|mailto):/i,
  ADD_URI_SAFE_ATTR: ["align", "start"],
  RETURN_DOM_FRAGMENT: true,
};
const HIGHLIGHTS = { ALLOWED_TAGS: ["span"], ALLOWED_ATTR: ["class"], RETURN_DOM_FRAGMENT: true };

marked.use({
  breaks: true,
  headerIds: false,
  mangle: false,
  tokenizer: { html() {}, tag() {} },
  renderer: {
    // Fetching an image would tell its host what the model chose to put in the address.
    image(href, title, text) {
      return this.link(href, title, text || "image");
    },
    checkbox: (checked) => (checked ? "☑ " : "☐ "),
  },
});

const languageOf = (code) => code.className.replace(/^language-/, "");

export function renderMarkdown(text) {
  const fragment = DOMPurify.sanitize(marked.parse(text), MARKDOWN);
  for (const link of fragment.querySelectorAll("a[href]")) Object.assign(link, { target: "_blank", rel: "noreferrer" });
  for (const code of fragment.querySelectorAll("pre > code")) {
    const pre = code.parentNode;
    const copy = copyButton(() => code.textContent);
    const caption = element("figcaption", {}, element("span", {}, languageOf(code)), copy);
    const figure = element("figure", { class: "code" }, caption);
    pre.replaceWith(figure);
    figure.append(pre);
  }
  return fragment;
}

// Colours the code blocks that name their language. The library is large, so it is fetched when first needed.
export async function highlightCode(root) {
  for (const code of root.querySelectorAll("pre > code[class]")) {
    await import("./highlight.min.js");
    if (!window.hljs.getLanguage(languageOf(code))) continue;
    const { value } = window.hljs.highlight(languageOf(code), code.textContent, true);
    code.replaceChildren(DOMPurify.sanitize(value, HIGHLIGHTS));
  }
}
