// The side panels, of which one at most is open.

import { byId } from "./dom.js";

const toggles = [...document.querySelectorAll("nav [aria-controls]")];

// Null closes them. A panel gets a "toggle" event when it opens or closes.
export function openPanel(id) {
  for (const toggle of toggles) {
    const panel = byId(toggle.getAttribute("aria-controls"));
    const open = panel.id === id;
    if (panel.hidden !== open) continue;
    if (!open && panel.contains(document.activeElement)) toggle.focus();
    panel.hidden = !open;
    toggle.setAttribute("aria-expanded", open);
    panel.dispatchEvent(new Event("toggle"));
  }
}

for (const toggle of toggles) {
  const panel = byId(toggle.getAttribute("aria-controls"));
  toggle.addEventListener("click", () => {
    openPanel(panel.hidden ? panel.id : null);
    panel.querySelector("input")?.focus();
  });
}
