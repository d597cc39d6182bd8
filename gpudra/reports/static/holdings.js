// Describes the dashboard's map with its controls, and the panel of one GPU. A report knows what is held, but
// not what is used.

import { h } from "./dom.js";
import { showNodes } from "./feed.js";
import { CONDITIONS, devicesOf, filtered, fleet, memoized, namesOf } from "./fleet.js";
import { joined, number, percent, size, sizeOf } from "./format.js";
import { focusGpu, isCompact, mapView, swatch } from "./map.js";
import { callout, icon, meter, problemText } from "./parts.js";
import { bar, partHeld, sharingOf } from "./tile.js";
import { choices, go, param } from "./url.js";

// A map up to this size is drawn whole, so that it can be printed. A larger one is drawn as it is scrolled.
const MOST_GPUS_AT_ONCE = 1000;

const sum = (values) => values.reduce((total, it) => total + it, 0);
const holdersOf = (device) => device.holders.filter((holder) => !holder.adminAccess);
const fractionHeld = (device) => sum(holdersOf(device).map((holder) => partHeld(device, holder)));

function caption(gpu) {
  if (!gpu.memoryBytes) return `${percent(100 * fractionHeld(gpu))} held`;
  const bytes = sum(devicesOf(gpu).map((device) => fractionHeld(device) * (device.memoryBytes ?? 0)));
  return `${sizeOf(bytes, gpu.memoryBytes)} held`;
}

const nodesByName = memoized(({ nodes }) => {
  const captioned = (node) => ({ ...node, gpus: node.gpus.map((gpu) => ({ ...gpu, caption: caption(gpu) })) });
  return new Map(nodes.map((node) => [node.name, captioned(node)]));
});

export function mapsBlock({ maps }) {
  const chosen = maps[param("map")]?.nodes ? maps[param("map")] : maps[0];
  showNodes(nodesByName(chosen));
  const labels = maps.map((it, index) => [String(index), it.label]);
  return [
    maps.length > 1 && choices("div.chips.fleets", "Fleet", "map", String(maps.indexOf(chosen)), labels),
    chosen.notes.map((note) => h("p", {}, note)),
    controls(),
    options(),
    mapView(filtered().gpus.size <= MOST_GPUS_AT_ONCE ? Infinity : undefined),
  ];
}

function controls() {
  const conditions = [["", "All"], ...["held", "free"].map((name) => [name, CONDITIONS[name].label])];
  const counted = conditions.map((it) => [...it, h("span.count", {}, number(filtered().counts.get(it[0])))]);
  const input = h("input", {
    type: "search",
    "aria-label": "Search",
    placeholder: "Search by node, holder, model",
    spellcheck: "false",
    value: param("q"),
    oninput: (event) => go({ q: event.target.value }, { replace: true }),
  });
  return h(
    "div.controls",
    {},
    choices("div.chips", "Show", "show", param("show"), counted),
    h("label.search", {}, icon("search"), input),
  );
}

function options() {
  const legend = Object.entries({ free: "Free", held: "Held", off: "Not offered" });
  return h(
    "div.options",
    {},
    h(
      "ul.legend",
      { "aria-label": "Legend" },
      legend.map(([kind, words]) => h("li", {}, swatch(kind), words)),
    ),
    choices("div.switch", "Size", "size", isCompact() ? "compact" : "detailed", [
      ["detailed", "Detailed"],
      ["compact", "Compact"],
    ]),
  );
}

export function closePanel() {
  const id = param("gpu");
  if (!id) return;
  go({ gpu: "" });
  focusGpu(id);
}

export function holdingsPanel() {
  const gpu = fleet().byId.get(param("gpu"));
  if (!gpu) return null;
  const rows = devicesOf(gpu.status).flatMap((device) => device.holders.map((it) => holderRow(device, it)));
  const about = joined(gpu.model, sharingOf(gpu), gpu.status.caption);
  const close = h("button.plain", { "aria-label": "Close", onclick: closePanel }, icon("close"));
  return h(
    "aside.card.open",
    {},
    h(
      "section.details",
      { id: "details", tabindex: -1, "aria-label": `GPU ${gpu.id}` },
      h("div.title", {}, h("div", {}, h("h2", {}, gpu.id), h("p.muted", {}, about)), close),
      bar(gpu),
      gpu.problem && callout("fault", gpu.problem.code, problemText(gpu.problem)),
      h("h3", {}, "Holders"),
      rows.length ? h("ul.holders", {}, rows) : h("p.muted", {}, "Nobody holds it."),
    ),
  );
}

function holderRow(device, holder) {
  const part = holder.adminAccess ? 0 : partHeld(device, holder);
  const tags = [device.profile, holder.adminAccess && "admin access"].filter(Boolean);
  return h(
    "li",
    {},
    h(
      "div.who",
      {},
      h("b", {}, namesOf(holder).join(", ")),
      tags.map((it) => h("span.tag", {}, it)),
    ),
    h(
      "div.measure",
      {},
      h("span.muted", {}, "Holds"),
      meter(part, 0, 1),
      h("span", {}, joined(percent(100 * part), device.memoryBytes && size(part * device.memoryBytes))),
    ),
  );
}
