/** Draws the time axis, with the phases under it. */

import { block, caption, prepare } from "../canvas.js";
import { capture } from "../capture.js";
import { find } from "../dom.js";
import { clamp, duration, moment } from "../format.js";
import { state } from "../state.js";
import { color } from "../theme.js";
import { marks } from "./pixels.js";
import { plot, view, xOf } from "./view.js";

/** @import { Pen } from "../canvas.js" */
/** @import { Span } from "../types.js" */

export const AXIS_HEIGHT = 24;
const PHASE_HEIGHT = 20;
const TICK_SPACING = 100;

/** Round moments in view. */
export function ticks() {
  const { start, end } = view();
  const least = ((end - start) * TICK_SPACING) / plot.width;
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  const first = Math.ceil(start / step);
  const length = clamp(Math.floor(end / step) - first + 1, 0, 100);
  return { step, times: Array.from({ length }, (_, index) => (first + index) * step) };
}

/** Where a span is, cut off just outside the view. @param {Span} span */
export const edges = ({ start, end }) =>
  [start, end].map((time) => clamp(xOf(time), -2, plot.width + 2));

export function drawAxis() {
  const phases = marks();
  const pen = prepare(find("#axis"), plot.width, AXIS_HEIGHT + (phases.length && PHASE_HEIGHT));
  const { step, times } = ticks();
  const [from, to] = drawSelected(pen);
  for (const time of times) {
    const [x, text] = [xOf(time), moment(time, step)];
    const right = x + 4 + pen.measureText(text).width;
    if (right > from && x < to) continue;
    block(pen, color("line"), x, 7, 1, AXIS_HEIGHT - 7);
    if (right <= plot.width) caption(pen, text, color("quiet"), x + 4, 13, TICK_SPACING);
  }
  for (const mark of phases) {
    const [left, right] = edges(mark);
    const selected = isSelected(mark);
    const width = Math.max(1, right - left - 1);
    const isPhase = mark.kind === "mark" || mark.kind === "call";
    const fill = color(selected ? "accent" : isPhase ? "phase" : "notice");
    block(pen, fill, left, AXIS_HEIGHT, width, PHASE_HEIGHT - 3);
    const x = Math.max(0, left) + 5;
    caption(pen, mark.name, color(selected ? "paper" : "ink"), x, AXIS_HEIGHT + 8.5, right - x - 4);
  }
  drawPlace(pen);
}

/** @param {Span} span */
export const isSelected = ({ start, end }) =>
  state.time !== null && Math.abs(state.time.start - start) + Math.abs(state.time.end - end) < 1e-8;

/** Returns the edges of its label, which ticks keep clear of. @param {Pen} pen */
function drawSelected(pen) {
  const span = plot.dragged ?? state.time;
  if (!span) return [];
  const [left, right] = edges(span);
  block(pen, `${color("accent")}26`, left, 3, right - left, AXIS_HEIGHT - 3);
  for (const x of [left, right - 2]) block(pen, color("accent"), x, 3, 2, AXIS_HEIGHT - 3);
  const text = duration(span.end - span.start);
  const width = pen.measureText(text).width + 12;
  if (width + 8 > right - left) return [];
  const x = (left + right - width) / 2;
  block(pen, color("accent"), x, 6, width, 15);
  caption(pen, text, color("paper"), x + 6, 13, width);
  return [x, x + width];
}

/** A bar along the top, like a scroll bar: where the view is in the capture. @param {Pen} pen */
function drawPlace(pen) {
  const { start, end } = view();
  const scale = plot.width / (capture.end - capture.start);
  if (!Number.isFinite(scale) || (start <= capture.start && end >= capture.end)) return;
  const width = clamp((end - start) * scale, 6, plot.width);
  const x = clamp((start - capture.start) * scale, 0, plot.width - width);
  block(pen, color("line"), 0, 0, plot.width, 3);
  block(pen, color("quiet"), x, 0, width, 3);
}
