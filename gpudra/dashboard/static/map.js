// Describes the map of nodes and GPUs. It draws only what is in view, and the GPU that has the keyboard.

import { drawAtOnce, h, redraw } from "./dom.js";
import { filtered, fleet, memoized } from "./fleet.js";
import { joined } from "./format.js";
import { layOut, neighbour } from "./layout.js";
import { clippedName, emptyState, flag, icon } from "./parts.js";
import { layoutFlag } from "./repair.js";
import { cellContent, description, modelsOf, tileContent, warningOf } from "./tile.js";
import { NO_FILTERS, go, link, param } from "./url.js";

const MOST_GPUS_IN_DETAIL = 96;
const OVERSCAN = 300;
const NODE_STATES = { NotReady: "Not ready", NoAgent: "No agent", Idle: "No GPUs" };

const layoutOf = memoized(layOut);
const mapElement = () => document.getElementById("map");
const px = (length) => `${Math.round(length)}px`;

let layout;
let drawnWidth;
// This is the ID of the one GPU that Tab stops at.
let cursor;

export function isCompact() {
  return param("size") ? param("size") === "compact" : filtered().gpus.size > MOST_GPUS_IN_DETAIL;
}

// `overscan` is how far beyond the window it draws, in pixels.
export function mapView(overscan = OVERSCAN) {
  if (!fleet().nodes.length) {
    return emptyState(
      "No node has GPUs",
      "If some should, ",
      h("code", {}, "gpudra doctor"),
      " says why they do not show.",
    );
  }
  if (!filtered().nodes.length)
    return emptyState("No GPU matches", link("a", NO_FILTERS, {}, "Clear the filters"));
  const box = mapElement()?.getBoundingClientRect();
  const attributes = { id: "map", class: isCompact() ? "compact" : "detailed", onkeydown: move };
  drawnWidth = box?.width;
  if (!box) return h("div.map", attributes);
  layout = layoutOf(filtered(), box.width, isCompact());
  if (!layout.spots.has(cursor))
    cursor = layout.spots.has(param("gpu")) ? param("gpu") : layout.spots.keys().next().value;
  const isInView = (it) =>
    box.top + it.top < innerHeight + overscan && box.top + it.top + it.height > -overscan;
  const blocks = layout.blocks.filter((it) => isInView(it) || it.box === layout.spots.get(cursor)?.box);
  return h("div.map", { ...attributes, style: { height: px(layout.height) } }, blocks.map(nodeBlock));
}

// Says whether the map was drawn for another width than it has, as when it first appears.
export const isMapOutdated = () => mapElement() && mapElement().getBoundingClientRect().width !== drawnWidth;

function place({ left, top, width, height }, origin = { left: 0, top: 0 }) {
  const x = Math.round(left - origin.left);
  return {
    left: px(x),
    top: px(top - origin.top),
    width: px(Math.round(left - origin.left + width) - x),
    height: px(height),
  };
}

function nodeBlock(block) {
  const { node } = block;
  return h(
    "div.node",
    { key: node.name, role: "group", "aria-label": node.name, style: place(block) },
    nodeHeading(node),
    block.spots.map(gpuElement),
    !node.gpus.length && h("p.unreported", {}, node.status.problems[0]?.cause ?? "It reports no GPU"),
  );
}

function nodeWarning({ status, use }) {
  if (status.state !== "Ready") return ["fault", NODE_STATES[status.state] ?? status.state];
  return layoutFlag(status.layout) ?? (use?.problem && ["unknown", "Use unknown"]);
}

function nodeHeading(node) {
  const warning = nodeWarning(node);
  const models = joined(node.gpus.length > 0 && modelsOf(node.gpus), node.status.layout?.name);
  const warningLink = warning && { view: "problems", ...NO_FILTERS, q: node.name };
  return h(
    "div.heading",
    { title: joined(node.name, models, warning?.[1]) },
    h("h3", {}, clippedName(isCompact() ? withoutDomain(node.name) : node.name)),
    !(warning && isCompact()) && h("span.clipped.muted", {}, isCompact() ? shortModel(node) : models),
    warning && link("a", warningLink, { tabindex: -1 }, flag(...warning)),
  );
}

const withoutDomain = (name) => name.replace(/^([^.]*-[^.]*)(\.[^.]+)*\.[a-z]+$/, "$1");

function shortModel({ gpus }) {
  const models = new Set(
    gpus.map((gpu) => gpu.model.replace(/^(Tesla|GeForce) /, "").replace(/[ -](\d+GB|SXM|PCI).*/i, "")),
  );
  return [...models].join(", ");
}

function gpuElement(spot) {
  const { gpu } = spot;
  const selector = isCompact() ? "cell" : "tile";
  const content = isCompact() ? cellContent(gpu) : tileContent(gpu);
  const shared = { key: gpu.id, style: place(spot, spot.box) };
  if (!layout.spots.has(gpu.id))
    return h(`span.gpu.unmatched.${selector}`, { ...shared, "aria-hidden": "true" }, content);
  const attributes = {
    ...shared,
    class: warningOf(gpu)?.[0],
    "data-gpu": gpu.id,
    title: description(gpu),
    "aria-label": description(gpu),
    "aria-current": gpu.id === param("gpu") && "true",
    tabindex: gpu.id === cursor ? 0 : -1,
    onfocus: () => {
      cursor = gpu.id;
      redraw();
    },
    // A click that the keyboard made has no count.
    after: (event) => event.detail === 0 && document.getElementById("details")?.focus(),
  };
  return link(`a.gpu.${selector}`, { gpu: gpu.id }, attributes, content);
}

function move(event) {
  const from = layout.spots.get(cursor);
  if (!from || event.altKey || event.ctrlKey || event.metaKey) return;
  const to = neighbour(layout, from, event.key, innerHeight * 0.7);
  if (!to) return;
  event.preventDefault();
  if (param("gpu")) go({ gpu: to.gpu.id }, { replace: true });
  focusGpu(to.gpu.id);
}

// Scrolls to this GPU if the map has it, and returns its element.
export function revealGpu(id) {
  if (!mapElement() || !layout.spots.has(id)) return null;
  cursor = id;
  drawAtOnce();
  const element = mapElement().querySelector('[tabindex="0"]');
  element.scrollIntoView({ block: "nearest" });
  return element;
}

// Gives the keyboard to this GPU or else to the one that last had it, and says whether there was one.
export function focusGpu(id) {
  const element = revealGpu(id) ?? revealGpu(cursor);
  element?.focus({ preventScroll: true });
  return Boolean(element);
}

export const swatch = (kind, height) =>
  h("span.swatch", {}, h("span.segment", { class: kind }, height && h("span.fill", { style: { height } })));

export function legend() {
  const mark = (kind) => h("span.mark", { class: kind }, icon(kind));
  const entries = [
    [swatch("free"), "Free"],
    [swatch("held"), "Held"],
    [swatch("held", "60%"), param("fill") === "memory" ? "Memory used" : "Busy"],
    [swatch("held unmeasured"), "Use not measured"],
    [swatch("off"), "Not offered"],
    [mark("idle"), "Idle"],
    [mark("throttled"), "Throttled"],
    [mark("pending"), "Withdrawn"],
    [mark("fault"), "Faulty"],
  ];
  return h(
    "ul.legend",
    { "aria-label": "Legend" },
    entries.map((entry) => h("li", {}, entry)),
  );
}
