// The panel of plots. It scrapes the server only while it is open.

import { scrapeMetrics } from "./api.js";
import { byId } from "./dom.js";
import { parseMetrics, readingsBetween } from "./metrics.js";
import { Plot } from "./plot.js";

const PERIOD_MS = 1000;
const PLOTS = [
  { title: "Throughput, tok/s", series: { generated: " out", prompt: " in" } },
  { title: "Time to first token", series: { firstToken: " ms" }, sparse: true },
  { title: "Queue", series: { running: " running", waiting: " waiting" } },
  { title: "KV cache in use", series: { cacheUse: "%" } },
  { title: "Prefix cache hit rate", series: { hitRate: "%" }, most: 100, sparse: true },
];

const panel = byId("live");
let plots = null;
let watching = false;

async function watch() {
  watching = true;
  plots ??= PLOTS.map((plot) => new Plot(panel, plot));
  let before = null;
  while (!panel.hidden) {
    try {
      const now = parseMetrics(await scrapeMetrics(), performance.now() / 1000);
      const readings = readingsBetween(before ?? now, now);
      for (const plot of plots) plot.add(now.seconds, readings);
      before = now;
      byId("live-state").textContent = now.engines > 1 ? `The last minute, ${now.engines} engines` : "The last minute";
    } catch (error) {
      byId("live-state").textContent = error.message;
    }
    await new Promise((wake) => setTimeout(wake, PERIOD_MS));
  }
  watching = false;
}

panel.addEventListener("toggle", () => panel.hidden || watching || watch());
