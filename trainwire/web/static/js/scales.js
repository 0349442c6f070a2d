// Axes: round ticks with exact labels, and a logarithmic scale for values that explode. Pure.

const LOG_FROM = 1000; // times the usual size of a line's values
const SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];
const UNITS = [[1e12, "T"], [1e9, "G"], [1e6, "M"], [1e3, "k"], [0, ""]];

const tidy = (value) => Number(value.toPrecision(14));
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
const sizes = (values) => values.filter(Boolean).map(Math.abs);
const usualSize = (values) => Math.min(median(sizes(values).slice(0, 9)), median(sizes(values)));

/** About `count` round values from `min` to `max`. */
export function ticks(min, max, count, { isWhole = false, isTime = false } = {}) {
  const least = Math.max(max / count - min / count, isWhole ? 1 : 0);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = [...(isTime ? SECONDS : []), ...[1, 2, 5, 10].map((each) => each * power)].find((each) => each >= least);
  const first = Math.ceil(min / step);
  return Array.from({ length: Math.floor(max / step) - first + 1 }, (_, i) => tidy((first + i) * step) + 0);
}

/** No label is rounded. They are abbreviated only if all then stay short. */
export function tickLabels(values) {
  const isExtreme = (value) => value !== 0 && (Math.abs(value) >= 1e15 || Math.abs(value) < 1e-3);
  const written = (plain) => values.map((value) => (isExtreme(value) ? value.toExponential().replace("+", "") : plain(value)));
  const brief = written((value) => {
    const [scale, unit] = UNITS.find(([scale]) => Math.abs(value) >= scale);
    return `${tidy(value / (scale || 1))}${unit}`;
  });
  const isShort = brief.every((label) => !/\.\d{2,}k|\.\d{4,}[MGT]/.test(label));
  return isShort ? brief : written((value) => value.toLocaleString("en", { maximumFractionDigits: 14 }));
}

export function needsLog(lines) {
  const largest = Math.max(0, ...lines.flatMap(sizes));
  return lines.some((values) => largest / LOG_FROM > usualSize(values));
}

/** `height` places a value from 0 to 1. With zeros or negative values, a logarithmic scale is linear near 0. */
export function valueScale(values, isLog) {
  let [min, max] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 1];
  if (max - min <= Math.abs(max) * 1e-11) [min, max] = [min - (Math.abs(min) / 10 || 1), max + (Math.abs(max) / 10 || 1)];
  const knee = Math.floor(Math.log10(usualSize(values) || 1));
  const signed = (value) => Math.sign(value) * (Math.log10(Math.abs(value) + 10 ** knee) - knee);
  const project = !isLog ? (value) => value / 4 : min > 0 ? Math.log10 : signed;
  const [low, high] = [project(min), project(max)];
  const height = (value) => Math.max(-99, Math.min(99, 0.05 + (0.9 * (project(value) - low)) / (high - low))) || 0;
  let found = ticks(min, max, 4);
  if (found.length < 3) found = ticks(min, max, 5.5);
  if (isLog && high - low > 1.5) {
    const powers = ticks(min > 0 ? low : knee, Math.log10(Math.max(-min, max)), 4, { isWhole: true }).map((power) => Number(`1e${power}`));
    found = [...powers.map((power) => -power).reverse(), 0, ...powers].filter((value) => value >= min && value <= max);
    if (min <= 0) found = found.filter((value) => value === 0 || Math.abs(height(value) - height(0)) > 0.13);
  }
  return { isLog, height, ticks: found, labels: tickLabels(found) };
}
