/** Numbers as people read them. */

/** @import { Span, Total } from "./types.js" */

/** @param {number} value @param {number} low @param {number} high */
export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

/** @param {number} value */
export const whole = (value) => Math.round(value).toLocaleString("en-US");

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number | null} value */
export function percent(value) {
  if (value === null) return "–";
  return value > 0 && value < 0.05 ? "<0.1%" : `${value.toFixed(1)}%`;
}

const PREFIXES = ["n", "µ", "m", "", "k", "M", "G", "T"];
const PREFIXED = ["Hz", "W", "J", "V", "A", "s"];

/** To three figures, as in "1.8 GHz". @param {number} exact @param {string} unit
 * @returns {string} */
export function quantity(exact, unit) {
  if (unit === "kHz") return quantity(exact * 1000, "Hz");
  const value = Number(exact.toPrecision(3));
  const lowest = PREFIXED.includes(unit) ? -3 : 0;
  const highest = unit !== "s" && [...PREFIXED, "", "/s", "B", "B/s"].includes(unit) ? 4 : 0;
  const power = value ? clamp(Math.floor(Math.log10(Math.abs(value)) / 3), lowest, highest) : 0;
  return `${Number((value / 1000 ** power).toPrecision(3))} ${PREFIXES[power + 3]}${unit}`.trim();
}

/** @param {string} path */
export const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);

/** @param {number} seconds */
export const duration = (seconds) => quantity(seconds, "s");

/** A weight, in the unit of the selection's total. @param {number} weight @param {Total} total */
export function amount(weight, { unit, name }) {
  if (unit === "nanoseconds") return duration(weight / 1e9);
  return unit === "joules" ? quantity(weight, "J") : `${quantity(weight, "")} ${name}`;
}

/** With enough decimals to tell moments `step` apart. @param {number} time @param {number} step */
export function moment(time, step) {
  return `${time.toFixed(clamp(Math.ceil(-Math.log10(step) - 1e-9), 0, 9))} s`;
}

/** @param {Span} span */
export function stretch({ start, end }) {
  const step = (end - start) / 100 || 1;
  return `${moment(start, step)} – ${moment(end, step)}`;
}
