import { button, copyButton, counted, element } from "./dom.js";
import { highlightCode, renderMarkdown } from "./markdown.js";
import { TokenView } from "./tokens.js";

const ENDINGS = { length: "cut off at the token limit", stopped: "stopped", failed: "failed" };

function describe(reply) {
  const facts = [counted(reply.tokens.length, "token")];
  if (reply.tokensPerSecond) facts.push(`${reply.tokensPerSecond.toFixed(0)} tok/s`);
  facts.push(`first in ${(reply.firstTokenSeconds * 1000).toFixed(0)} ms`, `seed ${reply.seed}`);
  if (ENDINGS[reply.ending]) facts.push(ENDINGS[reply.ending]);
  return facts.join(" · ");
}

function callCard({ function: { name, arguments: given } }) {
  const caption = element("figcaption", {}, element("span", {}, "Calls ", element("b", {}, name)));
  return element("figure", { class: "code call" }, caption, element("pre", {}, given));
}

// Shows a reply while it streams and afterwards.
export class ReplyView {
  #reply;
  #tokenView;
  #thought = element("div");
  #summary = element("summary");
  #reasoning = element("details", { hidden: "" }, this.#summary, this.#thought);
  #content = element("div", { class: "markdown" });
  #calls = element("div");
  #text = element("div", {}, this.#reasoning, this.#content, this.#calls);
  #facts = element("span", { class: "facts" });
  #verdict = element("p", { class: "verdict", role: "status" });
  #tokensButton = button("Tokens", () => this.#toggleTokens(), { "aria-pressed": false });
  #footer = element("footer", { hidden: "" });

  constructor(reply, { replay, regenerate, edit }) {
    this.#reply = reply;
    this.#tokenView = new TokenView(reply.tokens);
    this.#tokenView.node.hidden = true;
    const action = (label, work) => button(label, work, { class: "needs-idle" });
    this.#footer.append(action("Edit", edit), action("Regenerate", regenerate), this.#tokensButton);
    this.#footer.append(action("Replay", replay), copyButton(() => reply.content), this.#facts);
    this.node = element("article", { class: "reply", "aria-label": "Reply", "aria-busy": true });
    this.node.append(this.#text, this.#tokenView.node, this.#footer, this.#verdict);
  }

  update() {
    const reply = this.#reply;
    this.#reasoning.hidden = !reply.reasoning;
    this.#summary.textContent = reply.ending || reply.content || reply.calls.length ? "Reasoning" : "Thinking…";
    this.#thought.textContent = reply.reasoning;
    this.#content.replaceChildren(renderMarkdown(reply.content));
    this.#calls.replaceChildren(...reply.calls.map(callCard));
    if (!this.#tokenView.node.hidden) this.#tokenView.update();
    this.#footer.hidden = reply.tokens.length === 0;
    this.#facts.textContent = describe(reply);
    this.#facts.title = `system_fingerprint ${reply.fingerprint}`;
  }

  finish() {
    this.update();
    this.node.setAttribute("aria-busy", false);
    highlightCode(this.#content);
  }

  showVerdict({ verdict, text }) {
    this.#verdict.dataset.verdict = verdict;
    this.#verdict.textContent = text;
  }

  #toggleTokens() {
    const shown = this.#tokenView.node.hidden;
    this.#tokenView.node.hidden = !shown;
    this.#text.hidden = shown;
    this.#tokensButton.setAttribute("aria-pressed", shown);
    this.#tokenView.update();
  }
}
