// The settings form. The browser keeps its values, and the key only for as long as the tab lives.

import { openPanel } from "./panels.js";

const form = document.querySelector("#settings form");
const fields = form.elements;

const storageOf = (field) => (field.name === "key" ? sessionStorage : localStorage);

try {
  for (const field of fields) field.value = storageOf(field).getItem(`quire.${field.name}`) ?? field.value;
  form.addEventListener("input", ({ target }) => storageOf(target).setItem(`quire.${target.name}`, target.value));
} catch {
  // The browser blocks storage, so the settings last until the page is left.
}
form.addEventListener("submit", (event) => event.preventDefault());

export const apiKey = () => fields.key.value.trim();
export const systemPrompt = () => fields.system.value;
export const onKeyChange = (listener) => fields.key.addEventListener("change", listener);

function point(field) {
  openPanel("settings");
  field.focus();
}

export const askForKey = () => point(fields.key);

function refuse(field, reason) {
  point(field);
  throw new Error(`${field.labels[0].firstChild.textContent.trim()}: ${reason}`);
}

// What the settings add to a chat request. It throws, with the focus on the field, where one is wrong.
export function requestFields() {
  const request = {};
  for (const field of form.querySelectorAll("[type=number]")) {
    if (!field.checkValidity()) refuse(field, field.validationMessage);
    if (field.value !== "") request[field.name] = field.valueAsNumber;
  }
  if (fields.thinking.value) request.chat_template_kwargs = { enable_thinking: fields.thinking.value === "on" };
  const tools = fields.tools.value.trim();
  try {
    if (tools) request.tools = JSON.parse(tools);
  } catch (error) {
    refuse(fields.tools, error.message);
  }
  return request;
}
