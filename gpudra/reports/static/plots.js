// Describes the charts that have axes. Labels are HTML around the drawing, so that they keep their size.

import { amountAxis, decimal, timeAxis, timeUnit } from "./axes.js";
import { h } from "./dom.js";
import { memoized } from "./fleet.js";
import { joined } from "./format.js";

// The drawing is a square of this side, stretched to the chart's box.
const SIDE = 1000;
// Against a capacity this many times the peak, the use would be a flat line.
const MOST_HEADROOM = 5;
const PIXELS_PER_TICK = { date: 150, number: 70 };
const LONGEST_CENTRED_LABEL = 6;

const at = (fraction) => `${(100 * fraction).toFixed(2)}%`;

function plot(tone, title, keys, ...content) {
  const entries = keys
    .filter(Boolean)
    .map(([kind, words]) => h("li", {}, h("span.key", { class: kind }), words));
  return h(
    "figure.card.plot",
    { class: tone, "aria-label": title },
    h("figcaption", {}, h("h3", {}, title), h("ul.legend", {}, entries)),
    content,
  );
}

function horizontalAxis(ticks, fractionOf, title) {
  // A long label at the far end would leave the chart, so it ends at its tick.
  const isAtEnd = (value, label) => fractionOf(value) > 0.9 && label.length > LONGEST_CENTRED_LABEL;
  const labels = ticks.map(([value, label]) =>
    h("span", { class: isAtEnd(value, label) && "last", style: { left: at(fractionOf(value)) } }, label),
  );
  return [h("div.ticks.across", {}, labels), h("div.axis.across", {}, title)];
}

const timelines = new WeakMap();

export function timelineBlock(block) {
  if (!timelines.has(block)) timelines.set(block, memoized(timeline));
  return timelines.get(block)(block, document.body.clientWidth);
}

function timeline(block, pageWidth) {
  const { title, unit, edges, peaks, capacity, waits, hasDates } = block;
  const peak = Math.max(...peaks);
  const showsCapacity = capacity > 0 && (capacity <= MOST_HEADROOM * peak || !peak);
  const amounts = amountAxis(showsCapacity ? capacity * 1.08 : peak, { isWhole: peak >= 1 });
  const tickCount = Math.max(2, (pageWidth - 100) / PIXELS_PER_TICK[hasDates ? "date" : "number"]);
  const times = timeAxis(edges[0], edges.at(-1), hasDates, tickCount);
  const across = (seconds) => (seconds - edges[0]) / (edges.at(-1) - edges[0] || 1);
  const keys = [
    ["mean", "Mean"],
    ["peak", `Peak: ${decimal(peak)}`],
    showsCapacity && ["capacity", `Capacity: ${decimal(capacity)}`],
    capacity > 0 && !showsCapacity && ["none", `Capacity: ${decimal(capacity)}, far above the chart`],
    waits?.includes(true) && ["waits", "Jobs were waiting"],
  ];
  const up = amounts.ticks.map(([value, label]) =>
    h("span", { style: { bottom: at(value / amounts.top) } }, label),
  );
  return plot(
    block.tone,
    title,
    keys,
    h(
      "div.frame",
      {},
      h("div.axis.up", {}, unit),
      h("div.ticks.up", {}, up),
      drawing(block, { amounts, times, across, showsCapacity }),
      horizontalAxis(times.ticks, across, times.title),
    ),
  );
}

function drawing({ title, edges, means, peaks, capacity, waits }, { amounts, times, across, showsCapacity }) {
  const x = (index) => (SIDE * across(edges[index])).toFixed(1);
  const y = (value) => (SIDE * (1 - value / amounts.top)).toFixed(1);
  const steps = (values) => values.map((value, index) => `V${y(value)}H${x(index + 1)}`).join("");
  const level = (value) => `M0 ${y(value)}H${SIDE}`;
  const column = (index) => `M${x(index)} 0H${x(index + 1)}V${SIDE}H${x(index)}z`;
  const figures = (index) =>
    joined(times.words(edges[index]), `mean ${decimal(means[index])}`, `peak ${decimal(peaks[index])}`);
  return h(
    "svg",
    {
      viewBox: `0 0 ${SIDE} ${SIDE}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title}: ${decimal(Math.max(...peaks))} at the peak`,
    },
    waits?.includes(true) &&
      h("path.waits", { d: waits.map((it, index) => (it ? column(index) : "")).join("") }),
    h("path.grid", { d: amounts.ticks.map(([value]) => level(value)).join("") }),
    h("path.mean", { d: `M0 ${SIDE}${steps(means)}V${SIDE}z` }),
    h("path.peak", { d: `M0 ${y(peaks[0])}${steps(peaks)}` }),
    showsCapacity && h("path.capacity", { d: level(capacity) }),
    peaks.map((_, index) => h("path.period", { d: column(index) }, h("title", {}, figures(index)))),
  );
}

// Describes a bar for each row. A row's second value, which is the larger, lies behind its first.
export function barsBlock({ title, axis, series, bars, tone, isTime }) {
  const highest = Math.max(...bars.flatMap((it) => it.values));
  const [unit, unitName] = isTime ? timeUnit(highest) : [1];
  const { top, ticks } = amountAxis(highest, { unit, isWhole: !isTime && highest >= 1 });
  const kinds = ["first", "second"];
  const row = ({ label, values, text }) => [
    h("span.label", {}, label),
    h(
      "span.track",
      {},
      values
        .map((value, index) => h("span", { class: kinds[index], style: { width: at(value / top) } }))
        .reverse(),
    ),
    h("span.value", {}, text),
  ];
  const axisTitle = isTime ? `${axis}, in ${unitName}` : axis;
  return plot(
    tone,
    title,
    series.map((name, index) => [kinds[index], name]),
    h(
      "div.bars",
      {},
      bars.map(row),
      horizontalAxis(ticks, (value) => value / top, axisTitle),
    ),
  );
}
