// The model picker, and what the page offers for the model that it shows.

import { listModels } from "./api.js";
import { isBusy } from "./conversation.js";
import { byId, element, showProblem } from "./dom.js";
import { apiKey, askForKey, onKeyChange } from "./settings.js";
import { remembered } from "./storage.js";
import { showTranscriber } from "./transcriber.js";

const picker = byId("model");
let models = [];

const chosen = () => models.find(({ id }) => id === picker.value) ?? {};

// What a model takes is known only once it is loaded, so until then it may be sent anything.
function fitToModel() {
  const { loaded, transcribes, sees, hears } = chosen();
  if (transcribes && !hears) showTranscriber();
  else if (byId("composer").hidden) location.reload();
  byId("attach").hidden = loaded && !sees && !hears;
  byId("speak").hidden = !hears || !navigator.mediaDevices;
}

async function showModels() {
  try {
    const all = await listModels();
    models = all.every(({ pools }) => pools) ? all : all.filter(({ pools }) => !pools);
    picker.replaceChildren(...models.map(({ id }) => element("option", { value: id }, id)));
    picker.selectedIndex = Math.max(0, models.findIndex(({ id }) => id === remembered("model")));
    picker.hidden = models.length === 0;
    if (models.length === 0) showProblem("This server has no model yet; `quire pull MODEL` fetches one.");
    fitToModel();
  } catch (error) {
    if (error.status !== 401) return showProblem(error.message);
    showProblem(apiKey() ? "The server does not accept this API key." : "This server needs an API key.");
    askForKey();
  }
}

picker.addEventListener("change", () => {
  remembered("model", picker.value);
  fitToModel();
});
byId("thread").addEventListener("change", () => !isBusy() && chosen().loaded === false && showModels());
onKeyChange(() => {
  showProblem("");
  showModels();
});
showModels();
