// Keeps the page's state in its URL, so that a view can be bookmarked, shared and gone back to.

import { drawAtOnce, h } from "./dom.js";

export const NO_FILTERS = { q: "", show: "", model: "", namespace: "" };

let parameters = new URLSearchParams(location.search);

export function param(name) {
  return parameters.get(name) ?? "";
}

export function href(changes) {
  const changed = new URLSearchParams(parameters);
  for (const [name, value] of Object.entries(changes)) {
    if (value) changed.set(name, value);
    else changed.delete(name);
  }
  return changed.size ? `?${changed}` : location.pathname;
}

export function go(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", href(changes));
  follow();
}

// Describes a link that changes the state. `after` runs once the page shows the change.
export function link(selector, changes, { after, ...attributes }, ...children) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
    after?.(event);
  };
  return h(selector, { ...attributes, href: href(changes), onclick }, children);
}

// Describes links of which one is in force. Each choice is a value of the parameter, and its content.
export function choices(selector, label, name, current, entries) {
  const choice = ([value, ...content]) =>
    link("a", { [name]: value }, { key: value, "aria-current": value === current && "true" }, content);
  return h(selector, { role: "group", "aria-label": label }, entries.map(choice));
}

function follow() {
  parameters = new URLSearchParams(location.search);
  drawAtOnce();
}

addEventListener("popstate", follow);
