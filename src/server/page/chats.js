// The panel that lists the kept chats.

import { clear, resume, shownChatId } from "./conversation.js";
import { button, byId, element, showProblem } from "./dom.js";
import { openPanel } from "./panels.js";
import { forgetChat, keptChats } from "./storage.js";

function item({ id, title }) {
  const open = () => {
    openPanel(null);
    resume(id);
  };
  const remove = async () => {
    if (id === shownChatId()) clear();
    await forgetChat(id);
    list();
  };
  const attributes = id === shownChatId() ? { "aria-current": true } : {};
  return element("li", {}, button(title, open, attributes), button("×", remove, { "aria-label": `Delete ${title}` }));
}

async function list() {
  try {
    const chats = (await keptChats()).sort((first, second) => second.updated - first.updated);
    byId("chats").querySelector("ul").replaceChildren(...chats.map(item));
  } catch (error) {
    showProblem(`The browser gives no chats: ${error.message}`);
  }
}

byId("chats").addEventListener("toggle", () => byId("chats").hidden || list());
byId("thread").addEventListener("kept", () => byId("chats").hidden || list());
