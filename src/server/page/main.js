import "./chats.js";
import "./composer.js";
import { clear, isBusy, stop } from "./conversation.js";
import { byId } from "./dom.js";
import "./live.js";
import "./models.js";
import { openPanel } from "./panels.js";

byId("clear").addEventListener("click", () => {
  clear();
  byId("draft").focus();
});
addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || event.isComposing) return;
  if (isBusy()) stop();
  else openPanel(null);
});
