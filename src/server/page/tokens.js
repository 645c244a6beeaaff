// A reply's tokens, each shaded by its probability, with the alternatives on hover, tap or arrow keys.

import { byId, element } from "./dom.js";

const tip = byId("alternatives");
const MARGIN = 8;

const visible = (text) => text.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "⇥");

function percent(logprob) {
  const share = 100 * Math.exp(logprob);
  return share < 0.01 ? "<0.01%" : `${share.toFixed(share < 1 ? 2 : 1)}%`;
}

function row(candidate, isChosen) {
  const cells = [element("code", {}, visible(candidate.token)), element("span", {}, percent(candidate.logprob))];
  const node = element("div", { class: isChosen ? "chosen" : "" }, ...cells);
  node.style.setProperty("--share", Math.exp(candidate.logprob));
  return node;
}

function showTip(span, token) {
  const isChosen = (candidate) => candidate.logprob === token.logprob && candidate.token === token.token;
  const candidates = token.top_logprobs.some(isChosen) ? token.top_logprobs : [...token.top_logprobs, token];
  tip.replaceChildren(...candidates.map((candidate) => row(candidate, isChosen(candidate))));
  tip.hidden = false;
  const place = span.getBoundingClientRect();
  const fitsBelow = place.bottom + tip.offsetHeight + 2 * MARGIN < innerHeight;
  tip.style.left = `${Math.max(MARGIN, Math.min(place.left, innerWidth - tip.offsetWidth - MARGIN))}px`;
  tip.style.top = `${fitsBelow ? place.bottom + MARGIN : Math.max(0, place.top - tip.offsetHeight - MARGIN)}px`;
}

export class TokenView {
  #tokens;
  #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  #current = -1;
  #list = element("div", {
    class: "tokens",
    tabindex: 0,
    role: "group",
    "aria-label": "Tokens. The arrow keys move among them.",
  });
  node = element("div", {}, this.#list, element("p", { class: "scale" }, "likely", element("i"), "unlikely"));

  // `tokens` may grow.
  constructor(tokens) {
    this.#tokens = tokens;
    const list = this.#list;
    const indexOf = (event) => [...list.children].indexOf(event.target);
    list.addEventListener("pointerover", (event) => event.target !== list && this.#select(indexOf(event)));
    list.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && this.#select(-1));
    list.addEventListener("focus", () => this.#select(Math.max(this.#current, 0)));
    list.addEventListener("blur", () => this.#select(-1));
    list.addEventListener("keydown", (event) => this.#move(event));
  }

  update() {
    for (const token of this.#tokens.slice(this.#list.childElementCount)) {
      // A character of several tokens shows in the last of them.
      const text = this.#decoder.decode(Uint8Array.from(token.bytes), { stream: true });
      const span = element("span", {}, text.replaceAll("\n", "↵\n"));
      span.style.setProperty("--doubt", 1 - Math.exp(token.logprob));
      this.#list.append(span);
    }
  }

  #move(event) {
    const last = this.#list.childElementCount - 1;
    const index = { ArrowLeft: this.#current - 1, ArrowRight: this.#current + 1, Home: 0, End: last }[event.key];
    if (index === undefined) return;
    event.preventDefault();
    const next = Math.max(0, Math.min(index, last));
    this.#list.children[next]?.scrollIntoView({ block: "nearest" });
    this.#select(next);
    byId("announcer").textContent = tip.innerText;
  }

  #select(index) {
    const spans = this.#list.children;
    spans[this.#current]?.classList.remove("current");
    this.#current = index;
    tip.hidden = true;
    if (!spans[index]) return;
    spans[index].classList.add("current");
    showTip(spans[index], this.#tokens[index]);
  }
}
