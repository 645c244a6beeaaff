// The media that go with the next message: picked, pasted, dropped or recorded.

import { button, byId, element, showProblem } from "./dom.js";
import { startRecording } from "./recorder.js";

const MAX_BYTES = 23 << 20; // In base64 it must fit a request's body.
const PREVIEW_HEIGHT = 448;

let pending = []; // Each has a `name`, the `part` of a message, and a `preview`.

export const hasAttachments = () => pending.length > 0;

export function takeAttachments() {
  const taken = pending;
  show([]);
  return taken;
}

export const restoreAttachments = (taken) => show([...taken, ...pending]);

function show(attachments) {
  pending = attachments;
  const item = (own) => {
    const remove = () => show(pending.filter((each) => each !== own));
    return element("li", {}, own.preview, button("×", remove, { "aria-label": `Remove ${own.name}` }));
  };
  byId("attachments").replaceChildren(...pending.map(item));
}

// A canvas, since the page's policy lets an <img> show only the server's own files.
async function previewOf(file) {
  const bitmap = await createImageBitmap(file).catch(() => null);
  if (!bitmap) return element("span", { class: "preview" }, file.name);
  const scale = Math.min(1, PREVIEW_HEIGHT / bitmap.height);
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const canvas = element("canvas", { class: "preview", role: "img", "aria-label": file.name, width, height });
  canvas.getContext("2d").drawImage(bitmap, 0, 0, width, height);
  return canvas;
}

const dataUrlOf = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });

const kindOf = (file) => file.type.split("/")[0];

async function attach(files) {
  showProblem("");
  for (const file of files) {
    try {
      if (!["image", "video", "audio"].includes(kindOf(file))) {
        throw new Error(`${file.name} is not an image, a video or audio.`);
      }
      if (file.size > MAX_BYTES) throw new Error(`${file.name} is over the limit of ${MAX_BYTES >> 20} MiB.`);
      const type = `${kindOf(file)}_url`;
      const [url, preview] = await Promise.all([dataUrlOf(file), previewOf(file)]);
      show([...pending, { name: file.name, part: { type, [type]: { url } }, preview }]);
    } catch (error) {
      showProblem(error.message);
    }
  }
  byId("draft").focus();
}

let recording = null;

async function toggleRecording({ target }) {
  const ended = recording;
  recording = null;
  target.disabled = true;
  try {
    if (ended) await attach([await ended.finish()]);
    else recording = await startRecording();
  } catch (error) {
    showProblem(`Nothing was recorded: ${error.message}`);
  }
  target.disabled = false;
  target.textContent = recording ? "Stop recording" : "Record";
}

byId("speak").addEventListener("click", toggleRecording);
byId("attach").addEventListener("click", () => byId("picker").click());
byId("picker").addEventListener("change", ({ target }) => {
  attach([...target.files]);
  target.value = "";
});
byId("draft").addEventListener("paste", (event) => {
  // An office program offers a picture of whatever text is copied from it.
  if (event.clipboardData.files.length === 0 || event.clipboardData.types.includes("text/rtf")) return;
  event.preventDefault();
  attach([...event.clipboardData.files]);
});
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (event.dataTransfer.files.length === 0) return;
  event.preventDefault();
  attach([...event.dataTransfer.files]);
});
