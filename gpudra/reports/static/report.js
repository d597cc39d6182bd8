// Draws the page that page.py describes: the answer, its totals, and sections of blocks.

import { drawWith, h, patch, redraw } from "./dom.js";
import { number } from "./format.js";
import { closePanel, holdingsPanel, mapsBlock } from "./holdings.js";
import { isMapOutdated } from "./map.js";
import { icon, meter, paged, prose } from "./parts.js";
import { barsBlock, timelineBlock } from "./plots.js";
import { total } from "./totals.js";

const PAGE_SIZE = 12;

const page = JSON.parse(document.getElementById("page").textContent);

// Describes a list that shows a few items at a time, and says how many the page does not have.
function listing(describe) {
  return (block) => {
    const [shown, more] = paged(block, block.items, PAGE_SIZE);
    const omitted = block.omitted > 0 && `${number(block.omitted)} more are left out. -o json has them all.`;
    return [describe(shown, block), more, omitted && h("p.note", {}, omitted)];
  };
}

function table(rows, { headings, words }) {
  const cells = (tag, row) => row.map((text, index) => h(tag, { class: index < words && "words" }, text));
  const head = h("thead", {}, h("tr", {}, cells("th", headings)));
  const body = rows.map((row) => h("tbody", {}, h("tr", {}, cells("td", row))));
  return h("div.card.scrolls", { tabindex: 0 }, h("table.use", {}, head, body));
}

const paragraph = (text) => h("p", {}, prose(text));
const entry = ([title, texts]) => h("div.card.entry", {}, h("h3", {}, title), texts.map(paragraph));
const command = ([text, line]) => h("div", {}, paragraph(text), h("code.command", {}, line));

const BLOCKS = {
  paragraphs: listing((texts) => texts.map(paragraph)),
  entries: listing((items) => items.map(entry)),
  commands: listing((items) => items.map(command)),
  table: listing(table),
  timeline: timelineBlock,
  bars: barsBlock,
  maps: mapsBlock,
};

function answer() {
  const [headline, ...more] = page.answers;
  return h(
    "div.callout.answer",
    { class: page.tone },
    icon(page.tone),
    h("div", {}, h("h2", {}, headline), more.map(paragraph)),
  );
}

const figure = (it) =>
  total(it.label, it.value, it.unit, it.meter && meter(it.meter[0], 0, it.meter[1]), it.note);

function section({ title, blocks }) {
  const content = blocks.map((block) => BLOCKS[block.kind](block));
  return h("section.part", { "aria-label": title }, h("h2", {}, title), content);
}

function content() {
  return [
    h("header", {}, h("h1", {}, `gpudra ${page.command}`), h("span.clipped.muted", {}, page.subtitle)),
    h(
      "main",
      {},
      answer(),
      page.totals.length > 0 && h("dl.totals", {}, page.totals.map(figure)),
      page.sections.map(section),
    ),
    holdingsPanel(),
  ].filter(Boolean);
}

function draw() {
  const update = () => patch(document.getElementById("app"), content());
  update();
  // The map is laid out for its width, which it has only once it is drawn, and which a scroll bar changes.
  for (let tries = 0; tries < 2 && isMapOutdated(); tries += 1) update();
}

drawWith(draw);
addEventListener("keydown", (event) => event.key === "Escape" && closePanel());
addEventListener("resize", redraw);
addEventListener("scroll", redraw, { passive: true });
draw();
