// Calls to the server.

import { byId } from "./dom.js";
import { apiKey } from "./settings.js";

// An error has the reply's `status`, where there was one.
async function call(route, options = {}) {
  const headers = new Headers(options.body instanceof FormData ? {} : { "Content-Type": "application/json" });
  if (apiKey()) headers.set("Authorization", `Bearer ${apiKey()}`);
  const response = await fetch(route, { ...options, headers }).catch((error) => {
    throw options.signal?.aborted ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const error = new Error(body?.error?.message ?? `The server answered ${response.status}.`);
  throw Object.assign(error, { status: response.status });
}

export const listModels = async () => (await (await call("v1/models")).json()).data;

export const scrapeMetrics = async () => (await call("metrics")).text();

export function streamTranscript(file, translate, signal) {
  const body = new FormData();
  const fields = { model: byId("model").value, file, stream: true, response_format: "verbose_json" };
  for (const [name, value] of Object.entries(fields)) body.set(name, value);
  return stream(translate ? "v1/audio/translations" : "v1/audio/transcriptions", body, signal);
}

export function streamChat(request, signal) {
  const body = JSON.stringify({ ...request, stream: true, stream_options: { include_usage: true } });
  return stream("v1/chat/completions", body, signal);
}

// Yields each chunk of the streamed reply.
async function* stream(route, body, signal) {
  const response = await call(route, { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let read; !(read = await reader.read()).done; ) {
    const lines = (pending + read.value).split("\n");
    pending = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The connection closed before the reply ended.");
}
