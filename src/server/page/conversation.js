// The thread: its messages, and the one request that may be open.

import { byId, element, showProblem } from "./dom.js";
import { edit } from "./editor.js";
import { replay } from "./replay.js";
import { Reply } from "./reply.js";
import { ReplyView } from "./reply_view.js";
import { askForKey, requestFields, systemPrompt } from "./settings.js";
import { keepChat, keptChat, remembered } from "./storage.js";

const thread = byId("thread");
const scroller = byId("scroller");
const NEAR_END = 80;
const TITLE_LENGTH = 80;

// A turn is what the user `said`, and the `reply`. Each thing said has its `message`, its `text` and the names of its
// `files`. A chat's `results` have been said in answer to the last reply's calls, and not yet sent.
const newChat = () => ({ id: null, turns: [], results: [], saving: Promise.resolve() });

let chat = newChat();
let open = null; // The open request's AbortController.

export const isBusy = () => open !== null;
export const shownChatId = () => chat.id;
export const stop = () => open?.abort();

// The call whose result the next message is.
export function awaitedCall() {
  return chat.turns.at(-1)?.reply.message.tool_calls?.[chat.results.length];
}

// The thread gets a "change" event when either of those may have changed.
const notify = () => thread.dispatchEvent(new Event("change"));

async function whileBusy(work) {
  open = new AbortController();
  notify();
  try {
    return await work(open.signal);
  } finally {
    open = null;
    notify();
  }
}

// Keeps the end in view, unless the reader has scrolled up.
function following(change) {
  const wasAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END;
  change();
  if (wasAtEnd) scroller.scrollTop = scroller.scrollHeight;
}

async function showReplay(reply, view) {
  if (isBusy()) return;
  const show = (result) => following(() => view.showVerdict(result));
  const progress = (done) => show({ verdict: "running", text: `Replaying: ${done} of ${reply.tokens.length}` });
  progress(0);
  show(await whileBusy((signal) => replay(reply, signal, progress)));
}

async function stream(reply, view, signal) {
  let frame = null;
  await reply.fetch(signal, () => {
    frame ??= requestAnimationFrame(() => {
      frame = null;
      following(() => view.update());
    });
  });
  cancelAnimationFrame(frame);
  following(() => view.finish());
}

// One write follows another, since the first gives the chat its id.
function keep(own) {
  const turns = own.turns.map(({ said, reply }) => ({ said, reply: { ...reply, error: null } }));
  const [{ text, files }] = turns[0].said;
  const record = { title: (text || files[0]).slice(0, TITLE_LENGTH), updated: Date.now(), turns };
  own.saving = own.saving.then(async () => {
    try {
      own.id = await keepChat(own.id === null ? record : { ...record, id: own.id });
      if (own === chat) remembered("chat", own.id);
      thread.dispatchEvent(new Event("kept"));
    } catch (error) {
      showProblem(`The browser does not keep this chat: ${error.message}`);
    }
  });
}

function bubbleOf({ message, text, files }, previews = files.map((name) => element("span", { class: "preview" }, name))) {
  return element("div", { class: message.role === "tool" ? "said result" : "said" }, ...previews, text);
}

function withText(said, text) {
  const media = said.files.length > 0 ? said.message.content.slice(0, said.files.length) : null;
  const content = media ? [...media, ...(text ? [{ type: "text", text }] : [])] : text;
  return { ...said, text, message: { ...said.message, content } };
}

// Adds the turn to the screen. Its last bubble is the one that can be edited.
function showTurn(turn, bubbles) {
  const { said, reply } = turn;
  const view = new ReplyView(reply, {
    replay: () => showReplay(reply, view),
    regenerate: () => redo(turn, said),
    edit: () => edit(bubbles.at(-1), said.at(-1).text, (text) => redo(turn, said.with(-1, withText(said.at(-1), text)))),
  });
  turn.node = element("div", { class: "turn" }, ...bubbles, view.node);
  thread.append(turn.node);
  return view;
}

// Asks after the chat's first `count` turns, and drops the others. Says whether the turn was taken. One that was not
// changes nothing.
async function ask(count, said, bubbles) {
  const own = chat;
  const system = systemPrompt() ? [{ role: "system", content: systemPrompt() }] : [];
  const messagesOf = (all) => all.map(({ message }) => message);
  const earlier = own.turns.slice(0, count).flatMap((turn) => messagesOf([...turn.said, turn.reply]));
  const messages = [...system, ...earlier, ...messagesOf(said)];
  const reply = new Reply({ ...requestFields(), model: byId("model").value, messages });
  const turn = { said, reply };
  const replaced = [...own.turns.slice(count).map(({ node }) => node), ...own.results.map(({ bubble }) => bubble)];
  for (const node of replaced) node.hidden = true;
  const view = showTurn(turn, bubbles);
  scroller.scrollTop = scroller.scrollHeight;
  await whileBusy((signal) => stream(reply, view, signal));
  if (own === chat && reply.error?.status === 401) askForKey();
  if (own === chat && reply.error) showProblem(reply.error.message);

  if (reply.tokens.length === 0) {
    turn.node.remove();
    for (const node of replaced) node.hidden = false;
    return own !== chat; // Another chat is shown by now, which the message is no part of.
  }
  for (const node of replaced) node.remove();
  own.turns.splice(count, Infinity, turn);
  own.results = [];
  if (own === chat) byId("announcer").textContent = reply.content;
  if (own === chat || own.id === null) keep(own); // One that was left may have been deleted.
  return true;
}

async function attempt(work) {
  showProblem("");
  try {
    return await work();
  } catch (error) {
    showProblem(error.message);
    return false;
  } finally {
    notify();
  }
}

async function redo(turn, said) {
  const index = chat.turns.indexOf(turn);
  return !isBusy() && index >= 0 && attempt(() => ask(index, said, said.map((each) => bubbleOf(each))));
}

// Sends the user's message, or takes it as the awaited call's result. False: it was not taken.
export function say(text, attachments = []) {
  const call = awaitedCall();
  const speaker = call ? { role: "tool", tool_call_id: call.id } : { role: "user" };
  const message = { ...speaker, content: attachments.map(({ part }) => part) };
  const said = withText({ message, files: attachments.map(({ name }) => name) }, text);
  const bubble = bubbleOf(said, attachments.map(({ preview }) => preview));
  return attempt(() => {
    if (call && call !== chat.turns.at(-1).reply.calls.at(-1)) {
      chat.results.push({ said, bubble });
      following(() => thread.append(bubble));
      return true;
    }
    const results = chat.results.map((result) => result.said);
    return ask(chat.turns.length, [...results, said], [...results.map((each) => bubbleOf(each)), bubble]);
  });
}

// Starts a new chat. The one that was shown stays in the list.
export function clear() {
  stop();
  chat = newChat();
  remembered("chat", "");
  thread.replaceChildren();
  showProblem("");
  notify();
}

export async function resume(id) {
  const kept = await keptChat(id).catch(() => null);
  if (!kept) return;
  clear();
  chat.id = id;
  remembered("chat", id);
  for (const { said, reply } of kept.turns) {
    const turn = { said, reply: Object.assign(new Reply({}), reply) };
    chat.turns.push(turn);
    showTurn(turn, said.map((each) => bubbleOf(each))).finish();
  }
  scroller.scrollTop = scroller.scrollHeight;
  notify();
}

if (remembered("chat")) resume(Number(remembered("chat")));
