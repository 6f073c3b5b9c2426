/** The stretch of time that is in view, and the ways to move it. */

import { capture, isLive } from "../capture.js";
import { clamp } from "../format.js";
import { adjust, choose, state } from "../state.js";

/** @import { Span } from "../types.js" */

const SHORTEST_S = 2e-6;
const LIVE_SHORTEST_S = 5;
const LIVE_LONGEST_S = 30;

export const plot = {
  width: 1,
  /** Where the pointer or the keyboard's cursor is, and the key of its row. */
  cursor: /** @type {{x: number, row: string} | null} */ (null),
  /** A range that is being dragged, and is not selected yet. */
  dragged: /** @type {Span | null} */ (null),
};

/** @returns {Span} */
function bounds() {
  const { start, end } = capture;
  if (capture.state === "live") return { start, end: Math.max(end, start + LIVE_SHORTEST_S) };
  return { start, end: end > start ? end : start + 1 };
}

/** @returns {Span} */
export function view() {
  if (state.view) return state.view;
  const { start, end } = bounds();
  return { start: capture.state === "live" ? Math.max(start, end - LIVE_LONGEST_S) : start, end };
}

/** @param {number} time */
export function xOf(time) {
  const { start, end } = view();
  return ((time - start) / (end - start)) * plot.width;
}

/** @param {number} x */
export function timeAt(x) {
  const { start, end } = view();
  return start + (x / plot.width) * (end - start);
}

/** @param {Span} wanted @param {number} margin On each side, as a part of its length. */
export function show(wanted, margin = 0) {
  const all = bounds();
  const longest = all.end - all.start;
  const asked = (wanted.end - wanted.start) * (1 + 2 * margin);
  const length = Math.min(longest, Math.max(SHORTEST_S, asked));
  const start = clamp((wanted.start + wanted.end - length) / 2, all.start, all.end - length);
  const everything = length >= longest * (1 - 1e-9) && capture.state !== "live";
  adjust({ view: everything ? null : { start, end: start + length } });
}

export const showAll = () => show(bounds());

/** About the cursor, or else the middle of what is recorded, which may not fill the view yet.
 * @param {number} factor Below 1 zooms in. */
export function zoom(factor) {
  const { start, end } = view();
  const last = clamp(capture.end, start, end);
  const fixed = plot.cursor ? Math.min(timeAt(plot.cursor.x), last) : (start + last) / 2;
  const scale = Math.max(factor, SHORTEST_S / (end - start));
  show({ start: fixed - (fixed - start) * scale, end: fixed + (end - fixed) * scale });
}

/** @param {number} part Of the view's length. */
export function pan(part) {
  const { start, end } = view();
  const step = part * (end - start);
  show({ start: start + step, end: end + step });
}

export function pause() {
  if (isLive() && !state.view) adjust({ view: view() });
}

export function togglePause() {
  if (isLive()) adjust({ view: state.view ? null : view() });
}

/** The part of the capture between two moments, in either order.
 * @param {number} one @param {number} other @returns {Span | null} */
export function between(one, other) {
  const start = Math.max(capture.start, Math.min(one, other));
  const end = Math.min(capture.end, Math.max(one, other));
  return start < end ? { start, end } : null;
}

/** @param {Span} span */
export function selectTime({ start, end }) {
  pause();
  choose({ time: between(start, end) });
}
