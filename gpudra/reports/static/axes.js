// Chooses the ticks of a chart's axes. A tick is a value and its label.

const [MINUTE, HOUR, DAY] = [60, 3600, 86400];
const TIME_UNITS = [
  [DAY, "days"],
  [HOUR, "hours"],
  [MINUTE, "minutes"],
  [1, "seconds"],
];
const CLOCK_STEPS = [1, 5, 15, 30, 60, 180, 360, 720].map((minutes) => minutes * MINUTE);
const decimals = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });

export const decimal = (value) => decimals.format(value);

// Returns the smallest of 1, 2, 5, 10, 20 and so on that is at least this large.
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map((it) => it * power).find((step) => step >= least);
}

function multiples(step, from, to) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step + 1e-9) - first + 1 }, (_, index) => (first + index) * step);
}

// Returns an axis from 0 to a round value that is at least `highest`.
export function amountAxis(highest, { isWhole = false, unit = 1 } = {}) {
  const step = Math.max(roundStep((highest / unit || 1) / 5), isWhole ? 1 : 0);
  const top = step * Math.max(Math.ceil(highest / unit / step - 1e-9), 1);
  return { top: top * unit, ticks: multiples(step, 0, top).map((it) => [it * unit, decimal(it)]) };
}

// Returns the seconds and the name of the unit that suits a length of time.
export const timeUnit = (seconds) => TIME_UNITS.find(([unit]) => seconds >= 3 * unit) ?? TIME_UNITS.at(-1);

const dateText = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 16).replace("T", " ");

// Returns an axis of at most about `count` ticks, with its title and a function that puts a moment into words.
export function timeAxis(start, end, hasDates, count) {
  const least = (end - start || 1) / count;
  if (!hasDates) {
    const [unit, name] = timeUnit(end - start);
    const elapsed = (it) => decimal((it - start) / unit);
    const moments = multiples(roundStep(least / unit) * unit, 0, end - start).map((it) => start + it);
    return {
      ticks: moments.map((it) => [it, elapsed(it)]),
      title: `Time since the first job arrived, in ${name}`,
      words: (it) => `${elapsed(it)} ${name}`,
    };
  }
  const step = CLOCK_STEPS.find((it) => it >= least) ?? roundStep(Math.max(least / DAY, 1)) * DAY;
  const label = (it) => (step < DAY ? dateText(it).slice(5) : dateText(it).slice(0, 10));
  const ticks = multiples(step, start, end).map((it) => [it, label(it)]);
  return { ticks, title: `Time in UTC, from ${dateText(start)} to ${dateText(end)}`, words: dateText };
}
