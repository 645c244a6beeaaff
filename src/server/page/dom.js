export const byId = (id) => document.getElementById(id);

// Children that are strings become text, never markup. `attributes` may hold listeners: {onclick() {}}.
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

export const button = (label, onclick, attributes = {}) =>
  element("button", { type: "button", onclick, ...attributes }, label);

// Browsers keep the clipboard from a page that is neither local nor on HTTPS, so there the button is hidden.
export function copyButton(getText) {
  const node = button("Copy", async () => {
    await navigator.clipboard.writeText(getText());
    node.textContent = "Copied";
    setTimeout(() => (node.textContent = "Copy"), 1500);
  });
  node.hidden = !navigator.clipboard;
  return node;
}

// An empty text clears it.
export function showProblem(text) {
  byId("problem").textContent = text;
  byId("problem").hidden = !text;
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
