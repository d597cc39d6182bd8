// Describes the tabs, the search, and the map's filters and options.

import { h } from "./dom.js";
import { section } from "./feed.js";
import { CONDITIONS, filtered, fleet } from "./fleet.js";
import { number } from "./format.js";
import { focusGpu, isCompact, legend, mapView } from "./map.js";
import { namespacesView } from "./namespaces.js";
import { icon } from "./parts.js";
import { problems, problemsView } from "./problems.js";
import { NO_FILTERS, choices, go, link, param } from "./url.js";
import { arePodsKnown, countWaiting, waitingView } from "./waiting.js";

export const VIEWS = [
  { name: "", label: "Map", content: mapView, searches: "node, pod, model, UUID" },
  {
    name: "namespaces",
    label: "Namespaces",
    content: namespacesView,
    searches: "namespace",
    count: () => section("namespaces").size,
  },
  {
    name: "waiting",
    label: "Waiting",
    content: waitingView,
    searches: "pod",
    count: () => arePodsKnown() && countWaiting(),
  },
  {
    name: "problems",
    label: "Problems",
    content: problemsView,
    searches: "node, code, cause",
    count: () => problems().length,
  },
];

export const currentView = () => VIEWS.find((view) => view.name === param("view")) ?? VIEWS[0];
export const changesToOpen = (view) => ({ view: view.name, ...NO_FILTERS, open: "" });

const count = (value) => h("span.count", {}, number(value));

function tab(view) {
  const attributes = { key: view.name, "aria-current": view === currentView() && "page" };
  const total = view.count?.();
  return link("a", changesToOpen(view), attributes, view.label, total > 0 && count(total));
}

function search() {
  const input = h("input", {
    id: "search",
    type: "search",
    "aria-label": "Search",
    placeholder: `Search by ${currentView().searches}`,
    autocomplete: "off",
    spellcheck: "false",
    value: param("q"),
    oninput: (event) => go({ q: event.target.value }, { replace: true }),
    onkeydown: (event) => {
      if (["Enter", "ArrowDown"].includes(event.key) && focusGpu()) event.preventDefault();
    },
  });
  return h("label.search", {}, icon("search"), input, !param("q") && h("kbd", {}, "/"));
}

function select(name, label, values) {
  const options = [...new Set([...values, param(name)])].filter(Boolean);
  return h(
    "select",
    {
      "aria-label": label,
      class: param(name) && "set",
      value: param(name),
      onchange: (event) => go({ [name]: event.target.value }),
    },
    h("option", { value: "" }, `All ${name}s`),
    options.map((value) => h("option", { key: value, value }, value)),
  );
}

function mapControls() {
  const conditions = [["", "All"], ...Object.entries(CONDITIONS).map(([name, { label }]) => [name, label])];
  const counted = conditions.map(([name, label]) => [name, label, count(filtered().counts.get(name))]);
  return h(
    "div.controls",
    {},
    choices("div.chips", "Show", "show", param("show"), counted),
    h(
      "div.selects",
      {},
      select("model", "Model", fleet().models),
      select("namespace", "Namespace", fleet().namespaces),
    ),
  );
}

export function mapOptions() {
  return h(
    "div.options",
    {},
    legend(),
    choices("div.switch", "Fill shows", "fill", param("fill"), [
      ["", "Compute"],
      ["memory", "Memory"],
    ]),
    choices("div.switch", "Size", "size", isCompact() ? "compact" : "detailed", [
      ["detailed", "Detailed"],
      ["compact", "Compact"],
    ]),
  );
}

export function toolbar() {
  return h(
    "div.toolbar",
    {},
    h("div.tabs", {}, h("nav", { "aria-label": "Views" }, VIEWS.map(tab)), search()),
    currentView() === VIEWS[0] && mapControls(),
  );
}
