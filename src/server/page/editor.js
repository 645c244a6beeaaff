import { button, element } from "./dom.js";

// Puts a form in the place of a message's `bubble`. `send` gets the new text, and says whether it was taken.
export function edit(bubble, text, send) {
  if (!bubble.isConnected) return;
  const field = element("textarea", { "aria-label": "Edited text", rows: text.split("\n").length + 1 }, text);
  const close = () => form.replaceWith(bubble);
  const onsubmit = async (event) => {
    event.preventDefault();
    close();
    if (!(await send(field.value))) bubble.replaceWith(form);
  };
  const actions = element("div", {}, button("Cancel", close), element("button", { class: "primary" }, "Send again"));
  const form = element("form", { class: "editor", onsubmit }, field, actions);
  bubble.replaceWith(form);
  field.focus();
}
