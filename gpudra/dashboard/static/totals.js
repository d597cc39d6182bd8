// Describes the fleet's totals, in all and for each model of GPU.

import { h } from "./dom.js";
import { section } from "./feed.js";
import { fleet, memoized } from "./fleet.js";
import { UNKNOWN, counted, figure, joined, number, percent, size } from "./format.js";
import { amount, meter } from "./parts.js";
import { NO_FILTERS, link } from "./url.js";

const AVAILABILITIES = ["held", "free", "unavailable", "unknown"];

// Returns how many of the GPUs have each availability, for those that any has.
function tally(gpus) {
  const groups = Map.groupBy(gpus, (gpu) => gpu.status.availability);
  return new Map(AVAILABILITIES.filter((it) => groups.has(it)).map((it) => [it, groups.get(it).length]));
}

const tallied = memoized(({ gpus, models }) => {
  const byModel = Map.groupBy(gpus, (gpu) => gpu.model);
  return {
    counts: tally(gpus),
    models: models.map((model) => ({
      model,
      gpus: byModel.get(model).length,
      counts: tally(byModel.get(model)),
    })),
    memoryBytes: gpus.reduce((sum, gpu) => sum + (gpu.status.memoryBytes ?? 0), 0),
  };
});

function stack(counts) {
  const parts = [...counts].map(([availability, count]) =>
    h("span", { class: availability, style: { "flex-grow": count } }),
  );
  return h("span.meter.stack", { "aria-hidden": "true" }, parts);
}

export function total(label, value, unit, drawn, note) {
  const figures = h(
    "dd",
    {},
    h("b", {}, value),
    " ",
    h("span.unit", {}, unit),
    drawn,
    h("span.small", {}, note),
  );
  return h("div.total", {}, h("dt", {}, label), figures);
}

// Describes how much of what is held is used. `keys` name those two sums, and `whole` is all that there is.
function usedOfHeld(label, keys, whole, format, unit, heldUnit = "held") {
  const use = section("poll").get("totals");
  if (!use) return total(label, UNKNOWN, "", meter(0, 0, whole), "Asking the agents…");
  const [used, held] = keys.map((key) => use[key]);
  const [isUsedPartial, isHeldPartial] = keys.map((key) => use.partial.includes(key));
  const hasRatio = used != null && held > 0 && !isHeldPartial;
  const ratio = hasRatio ? `${isUsedPartial ? "≥ " : ""}${percent((100 * used) / held)} of ` : "";
  const note = joined(
    `${ratio}${amount(use, keys[1], format)} ${heldUnit}`,
    use.nodesWithoutUse && `not known on ${counted(use.nodesWithoutUse, "node")}`,
  );
  return total(label, amount(use, keys[0], format), unit, meter(used, held, whole), note);
}

export function totals() {
  const { gpus, nodes } = fleet();
  const { counts, memoryBytes } = tallied(fleet());
  const countsText = joined(
    ...[...counts].map(([availability, count]) => `${number(count)} ${availability}`),
  );
  const use = section("poll").get("totals");
  const busy = figure(use?.busyGpus) === "1" ? "GPU busy" : "GPUs busy";
  const held = figure(use?.heldGpus) === "1" ? "GPU's worth held" : "GPUs' worth held";
  return h(
    "dl.totals",
    {},
    total("GPUs", number(gpus.length), `on ${counted(nodes.length, "node")}`, stack(counts), countsText),
    usedOfHeld("Compute", ["busyGpus", "heldGpus"], gpus.length, figure, busy, held),
    usedOfHeld("Memory", ["memoryUsedBytes", "memoryHeldBytes"], memoryBytes, size, "used"),
  );
}

export function modelsInBrief() {
  const { models } = tallied(fleet());
  const row = ({ model, gpus, counts }) =>
    link(
      "a.measure",
      { view: "", ...NO_FILTERS, model },
      { key: model, title: model },
      h("span.clipped", {}, model),
      stack(counts),
      h("span", {}, `${counts.has("unknown") ? UNKNOWN : number(counts.get("free") ?? 0)} / ${number(gpus)}`),
    );
  return (
    models.length > 1 &&
    h("section", { key: "models" }, h("h3", {}, "Models", h("span", {}, "GPUs free / all")), models.map(row))
  );
}
