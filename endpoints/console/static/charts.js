// An endpoint's charts: a line for each deployed model, read again every few seconds.

import { ask, element } from "./console.js";

const REFRESH_MS = 3000;
const HEIGHT = 150;
const section = document.getElementById("charts");
const plots = new Map();
const figure = (value) => (value ?? "–").toLocaleString("en", { maximumSignificantDigits: 3 });

/** A canvas needs the colour itself, which depends on the theme. */
function colour(name) {
  const probe = section.appendChild(element("span"));
  probe.style.color = `var(--${name})`;
  const found = getComputedStyle(probe).color;
  probe.remove();
  return found;
}

function draw(card, { times, models }) {
  const isLatency = card.dataset.measure === "latency";
  const measure = isLatency ? card.querySelector("select").value : card.dataset.measure;
  const data = [times, ...models.map((model) => model[measure])];
  const shape = JSON.stringify([models.map((model) => model.id), colour("text")]);
  if (plots.get(card)?.shape === shape) return plots.get(card).plot.setData(data);

  const isCount = measure === "replicas";
  const axis = { stroke: colour("muted"), grid: { stroke: colour("line"), width: 1 }, ticks: { show: false }, font: "11px system-ui" };
  const readOut = (plot) => {
    const at = plot.cursor.idx ?? plot.data[0].length - 1;
    const values = plot.data.slice(1).map((line, index) => [line[at], index]).filter(([value]) => value != null);
    const cells = values.map(([value, index]) => element("span", { className: `series-${index}` }, figure(value)));
    card.querySelector("output").replaceChildren(...cells);
  };
  const options = {
    width: widthIn(card),
    height: HEIGHT,
    legend: { show: false },
    padding: [10, 16, 0, 0],
    cursor: { y: false, drag: { x: false }, sync: { key: "endpoint" } },
    scales: { y: { range: (_, low, high) => [0, isCount ? (high || 0) + 1 : (high || 1) * 1.1] } },
    axes: [
      { ...axis, size: 24, space: 70, grid: { show: false }, values: (_, ticks, __, ___, step) => ticks.map((tick) => label(tick, step)) },
      { ...axis, size: 48, values: (_, ticks) => ticks.map(figure), ...(isCount && { incrs: [1, 2, 5, 10, 20, 50, 100] }) },
    ],
    series: [{}, ...models.map((_, index) => ({
      stroke: colour(`series-${index}`),
      width: 1.75,
      points: { show: isLatency, size: 3 }, // It has gaps, and a lone value makes no line.
      ...(isCount && { paths: uPlot.paths.stepped({ align: 1 }) }),
    }))],
    hooks: { setCursor: [readOut], setData: [readOut] },
  };
  plots.get(card)?.plot.destroy();
  plots.set(card, { shape, plot: new uPlot(options, data, card) });
}

function label(seconds, step) {
  const parts = step >= 86400 ? { month: "short", day: "numeric" } : { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  return new Date(seconds * 1000).toLocaleString(undefined, parts);
}

const widthIn = (card) => card.querySelector("figcaption").clientWidth;

async function refresh() {
  const range = section.querySelector("[name=range]:checked").value;
  const reply = await ask(`${section.dataset.url}?${new URLSearchParams({ range })}`).catch(() => null);
  if (!reply) return;
  const series = await reply.json();
  const keys = series.models.map((model, index) => element("span", { className: `series-${index}`, title: model.id }, model.label));
  document.getElementById("legend").replaceChildren(...keys);
  section.querySelectorAll("[data-measure]").forEach((card) => draw(card, series));
}

if (section) {
  refresh();
  setInterval(() => document.hidden || refresh(), REFRESH_MS);
  section.addEventListener("change", refresh);
  document.addEventListener("theme", refresh);
  new ResizeObserver(() =>
    plots.forEach(({ plot }, card) => plot.setSize({ width: widthIn(card), height: HEIGHT })),
  ).observe(section);
}
