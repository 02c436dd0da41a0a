// Asks deployed models through the gateway, and shows what each says.

import { ask, complain, element } from "./console.js";

const SHOWN_FEATURES = 12;
const form = document.getElementById("try");
const figure = (number) => Number(Number(number).toPrecision(4)).toLocaleString("en", { maximumSignificantDigits: 4 });
let running = new AbortController();
let lastFromFields;

/** As JSON text, since a JavaScript number would round a long whole one. */
function valueOf({ value, dataset: { dtype } }) {
  const text = value.trim();
  if (text === "") return "null";
  if (/^(string|bytes|datetime)/.test(dtype)) return JSON.stringify(value);
  if (/^(true|false|-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?)$/i.test(text)) return text.toLowerCase();
  return JSON.stringify(Number.isFinite(Number(text)) && dtype !== "any" ? Number(text) : value);
}

function body() {
  if (!form.querySelector("#json").hidden) return form.elements.body.value;
  const inputs = [...form.querySelectorAll("[data-name]")];
  const pairs = inputs.map((input) => `${JSON.stringify(input.dataset.name)}: ${valueOf(input)}`);
  const instance = "named" in form.dataset ? `{${pairs.join(", ")}}` : `[${inputs.map(valueOf).join(", ")}]`;
  return `{"instances": [${instance}]}`;
}

function flatten(value, name) {
  if (Array.isArray(value)) return value.flatMap((item, at) => flatten(item, `${name}[${at}]`));
  if (value === null || typeof value !== "object") return [[name, Number(value)]];
  return Object.entries(value).flatMap(([key, item]) => flatten(item, name ? `${name}.${key}` : key));
}

function waterfall(attribution) {
  const all = flatten(attribution.featureAttributions, "").sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  const largest = Math.abs(all[0]?.[1] ?? 0);
  if (!largest) {
    return element("p", { className: "muted" }, "It answers this as it does its baseline. Change a value to see what moves it.");
  }
  all.forEach((pair) => Math.abs(pair[1]) < largest * 1e-6 && (pair[1] = 0)); // Rounding's own.
  const rest = all.length > SHOWN_FEATURES + 1 ? all.splice(SHOWN_FEATURES) : [];
  if (rest.length) all.push([`${rest.length} others`, rest.reduce((sum, [, value]) => sum + value, 0)]);
  const edges = [Number(attribution.baselineOutputValue)];
  all.forEach(([, value]) => edges.push(edges.at(-1) + value));
  const low = Math.min(...edges);
  const span = Math.max(...edges) - low || 1;

  function row(label, text, from, to, kind) {
    const bar = element("span", { className: kind });
    bar.style.left = `${(100 * (Math.min(from, to) - low)) / span}%`;
    bar.style.width = `${(100 * Math.abs(to - from)) / span}%`;
    const cells = [element("th", { scope: "row" }, label), element("td", { className: "n" }, text)];
    return element("tr", {}, ...cells, element("td", { className: "track" }, element("div", {}, bar)));
  }

  const which = attribution.outputDisplayName ?? attribution.outputIndex?.join(", ");
  const error = Number(attribution.approximationError);
  const how = error ? `within about ${figure(100 * error)}%` : "exact";
  return element(
    "table",
    { className: "waterfall" },
    element("caption", {}, `What moved ${attribution.outputName}${which ? ` of ${which}` : ""} (${how})`),
    row("Baseline", figure(edges[0]), edges[0], edges[0], "mark"),
    ...all.map(([name, value], at) =>
      row(name, (value > 0 ? "+" : "") + figure(value), edges[at], edges[at + 1], value < 0 ? "down" : "up"),
    ),
    row("This instance", figure(attribution.instanceOutputValue), edges.at(-1), edges.at(-1), "mark"),
  );
}

/** Keeps each number as the model spelled it. */
const exactly = (_, value, { source } = {}) => (typeof value === "number" && source ? JSON.rawJSON(source) : value);

async function showWhole(reply, card) {
  const text = await reply.text();
  const found = JSON.parse(text, exactly).predictions;
  const shown = found?.length === 1 ? found[0] : found;
  const short = typeof shown === "string" ? shown : JSON.stringify(shown);
  const className = short.length < 40 ? "prediction large" : "prediction";
  card.append(element("pre", { className, tabIndex: 0 }, short.length < 200 || short === shown ? short : JSON.stringify(shown, null, 1)));
  card.append(...(JSON.parse(text).explanations?.[0].attributions ?? []).map(waterfall));
}

async function showStream(reply, card) {
  const text = card.appendChild(element("pre", { className: "prediction", tabIndex: 0 }));
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let part; !(part = await reader.read()).done; ) text.append(part.value);
}

async function call(verb, { value: id, text: name }, pass, signal) {
  const timing = element("span", { className: "muted" }, "Asking…");
  const card = element("figure", { className: "card" }, element("figcaption", {}, element("strong", {}, name), timing));
  document.getElementById("answers").append(card);
  const headers = { Authorization: `Bearer ${pass}`, "Content-Type": "application/json", "X-Vertex-AI-Deployed-Model-Id": id };
  if (form.elements.method) headers["X-Roost-Method"] = form.elements.method.value;
  try {
    const started = performance.now();
    const reply = await fetch(`${form.dataset.url}:${verb}`, { method: "POST", headers, body: body(), signal });
    if (!reply.ok) {
      const { error } = await reply.json();
      throw new Error(error.message ?? error);
    }
    await (verb === "streamRawPredict" ? showStream : showWhole)(reply, card);
    const stages = [...(reply.headers.get("Server-Timing") ?? "").matchAll(/dur=([\d.]+)/g)];
    const inside = stages.reduce((sum, [, ms]) => sum + Number(ms), 0);
    timing.textContent = `${(inside || performance.now() - started).toFixed(2)} ms`;
  } catch (error) {
    timing.textContent = "";
    card.append(element("p", { className: "notice bad", role: "alert" }, error.message));
  }
}

form?.addEventListener("submit", async (event) => {
  event.preventDefault();
  running.abort();
  const { signal } = (running = new AbortController());
  const pass = await ask(location.pathname, { do: "pass" }).then((r) => r.text(), (e) => complain(e.message));
  if (!pass || signal.aborted) return;
  const chosen = [form.elements.model, form.elements.beside].filter((select) => select?.value);
  document.getElementById("answers").replaceChildren();
  chosen.forEach((select) => call(event.submitter.value, select.selectedOptions[0], pass, signal));
});

form?.elements.model.addEventListener("change", ({ target }) => {
  if ("otherForm" in target.selectedOptions[0].dataset) location.search = `model=${target.value}`;
});

document.getElementById("as-json")?.addEventListener("click", ({ target }) => {
  const [json, fields] = ["json", "fields"].map((id) => document.getElementById(id));
  if (json.hidden && body() !== lastFromFields) form.elements.body.value = lastFromFields = body();
  [json.hidden, fields.hidden] = [fields.hidden, json.hidden];
  target.textContent = json.hidden ? "Edit as JSON" : "Use the form";
});
