import { element } from "./dom.js";

const { Chart } = window;

const WINDOW_SECONDS = 60;
const LEAST_SECONDS = 15; // A new plot spans this, and widens as it fills.

Object.assign(Chart.defaults.font, { family: getComputedStyle(document.body).fontFamily, size: 11 });

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

// The last minute of one or two readings. `series` maps each reading's name to its unit.
export class Plot {
  #names;
  #values;
  #chart;

  constructor(parent, { title, series, most, sparse = false }) {
    this.#names = Object.keys(series);
    this.#values = this.#names.map((name) => element("b", { "data-reading": name }, "–"));
    const units = Object.values(series);
    const legend = units.map((unit, i) => element("span", { class: `series-${i}` }, this.#values[i], unit));
    const canvas = element("canvas", { role: "img", "aria-label": `${title} over the last minute` });
    const caption = element("figcaption", {}, element("h3", {}, title), ...legend);
    parent.append(element("figure", { class: "plot" }, caption, element("div", {}, canvas)));

    const line = { borderWidth: 1.75, pointRadius: sparse ? 1.75 : 0, cubicInterpolationMode: "monotone" };
    const datasets = units.map((_, i) => ({ ...line, data: [], fill: i === 0 && !sparse, spanGaps: sparse }));
    this.#chart = new Chart(canvas, {
      type: "line",
      data: { datasets },
      options: {
        animation: false,
        events: [],
        maintainAspectRatio: false,
        plugins: { legend: { display: false } },
        scales: {
          x: { type: "linear", display: false },
          y: {
            min: 0,
            max: most,
            suggestedMax: 2,
            afterFit: (scale) => (scale.width = 36),
            grid: { drawBorder: false, drawTicks: false, color: () => colour("line") },
            ticks: { maxTicksLimit: 3, padding: 6, color: () => colour("faint"), callback: (at) => short.format(at) },
          },
        },
      },
    });
  }

  add(seconds, readings) {
    this.#names.forEach((name, i) => {
      const dataset = this.#chart.data.datasets[i];
      const kept = dataset.data.filter(({ x }) => x >= seconds - WINDOW_SECONDS);
      dataset.data = [...kept, { x: seconds, y: readings[name] }];
      dataset.borderColor = dataset.pointBackgroundColor = colour(`series-${i}`);
      dataset.backgroundColor = `${dataset.borderColor}22`;
      const latest = dataset.data.findLast(({ y }) => y !== null);
      this.#values[i].textContent = latest ? short.format(latest.y) : "–";
    });
    const oldest = this.#chart.data.datasets[0].data[0].x;
    Object.assign(this.#chart.options.scales.x, { min: Math.min(oldest, seconds - LEAST_SECONDS), max: seconds });
    this.#chart.update();
  }
}
