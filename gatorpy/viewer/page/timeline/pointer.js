/** The mouse and the trackpad on the timeline, and the arrow keys that stand in for them. */

import { find } from "../dom.js";
import { clamp } from "../format.js";
import { adjust, choose, state, toggle } from "../state.js";
import { hideTip, showTip, speak } from "../tooltip.js";
import { AXIS_HEIGHT, isSelected } from "./axis.js";
import { describe, describePhase, threadAt } from "./describe.js";
import { markAt } from "./pixels.js";
import { between, pan, pause, plot, selectTime, timeAt, xOf, zoom } from "./view.js";
import { selectMark, startChain } from "./waits.js";

/** @import { Row } from "./rows.js" */

const GRIP = 4;
const LINE_PIXELS = 16;
const CURSOR_STEPS = 100;
const PHASES = "phases";

const [axis, lanes, scroller] = ["#axis", "#lanes", "#scroller"].map(find);

/** @type {() => Row[]} */
let rows = () => [];
let tipY = 0;

/** @param {() => Row[]} currentRows @param {() => void} redraw */
export function startPointer(currentRows, redraw) {
  rows = currentRows;
  for (const canvas of [axis, lanes]) {
    listenForDrags(canvas, redraw);
    canvas.addEventListener("wheel", onWheel, { passive: false });
    canvas.addEventListener("pointerleave", () => leave(redraw));
  }
  listenForArrows(find("#labels"), redraw);
}

/** Says what is at the cursor now, which a zoom or a new answer may have changed. */
export function refreshTip() {
  if (!plot.cursor) return [];
  const time = timeAt(plot.cursor.x);
  const row = cursorRow();
  const lines = row ? describe(row, time) : plot.cursor.row === PHASES ? describePhase(time) : [];
  showTip(plot.dragged ? [] : lines, lanes.getBoundingClientRect().left + plot.cursor.x, tipY);
  return lines;
}

const cursorRow = () => rows().find(({ key }) => key === plot.cursor?.row);

/** @param {() => void} redraw */
function leave(redraw) {
  plot.cursor = null;
  hideTip();
  redraw();
}

/** Puts the cursor under the pointer. @param {MouseEvent} event */
function follow(event) {
  const canvas = event.currentTarget === axis ? axis : lanes;
  const { left, top } = canvas.getBoundingClientRect();
  const y = event.clientY - top + (canvas === lanes ? scroller.scrollTop : 0);
  const row =
    canvas === lanes
      ? rows().find((one) => y < one.top + one.height)?.key
      : y >= AXIS_HEIGHT && PHASES;
  tipY = event.clientY;
  plot.cursor = { x: clamp(event.clientX - left, 0, plot.width), row: row || "" };
  return plot.cursor.x;
}

/** If `x` is on an edge of the selected time, the other edge. @param {number} x */
function oppositeEdge(x) {
  if (!state.time) return undefined;
  if (Math.abs(xOf(state.time.end) - x) <= GRIP) return state.time.start;
  return Math.abs(xOf(state.time.start) - x) <= GRIP ? state.time.end : undefined;
}

/** @param {HTMLElement} canvas @param {() => void} redraw */
function listenForDrags(canvas, redraw) {
  /** @type {{x: number, anchor: number, pans: boolean, moved: boolean} | null} */
  let drag = null;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button > 1) return;
    const x = follow(event);
    const pans = event.shiftKey || event.button === 1;
    drag = { x, anchor: oppositeEdge(x) ?? timeAt(x), pans, moved: false };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const x = follow(event);
    if (drag && (drag.moved || Math.abs(x - drag.x) >= GRIP)) {
      drag.moved = true;
      pause();
      if (drag.pans) pan((drag.x - x) / plot.width);
      else plot.dragged = between(drag.anchor, timeAt(x));
      drag.x = x;
    }
    const onPhase = plot.cursor?.row === PHASES && markAt(timeAt(x));
    const resting = oppositeEdge(x) !== undefined ? "ew-resize" : onPhase ? "pointer" : "";
    canvas.style.cursor = drag?.pans ? "grabbing" : resting;
    redraw();
  });
  canvas.addEventListener("pointerup", (event) => {
    if (plot.dragged) selectTime(plot.dragged);
    else if (drag && !drag.moved && event.button === 0) click(event);
  });
  canvas.addEventListener("lostpointercapture", () => {
    drag = plot.dragged = null;
    redraw();
  });
}

/** Selects a phase or a thread. A click on nothing clears the time. @param {MouseEvent} event */
function click(event) {
  const time = timeAt(follow(event));
  const row = cursorRow();
  const mark = plot.cursor?.row === PHASES && markAt(time);
  const thread = row ? threadAt(row, time) : -1;
  void startChain(row?.kind === "thread" ? thread : -1, time);
  if (mark && !isSelected(mark)) selectMark(mark);
  else if (thread >= 0) toggle("threads", [thread], event);
  else choose({ time: null });
}

/** A pinch arrives as a wheel with Ctrl. @param {WheelEvent} event */
function onWheel(event) {
  const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : LINE_PIXELS;
  const [across, down] = [event.deltaX * unit, event.deltaY * unit];
  follow(event);
  if (event.shiftKey || Math.abs(across) > Math.abs(down)) pan((across || down) / plot.width);
  else if (event.ctrlKey || event.metaKey || event.currentTarget === axis) {
    zoom(Math.exp(clamp(down, -30, 30) / 100));
  } else return;
  event.preventDefault();
}

/** Left and Right move a cursor along the lane whose name has the focus.
 * @param {HTMLElement} labels @param {() => void} redraw */
function listenForArrows(labels, redraw) {
  let x = -1;
  /** @type {number | null} */
  let anchor = null;
  labels.addEventListener("focusout", () => leave(redraw));
  labels.addEventListener("keydown", (event) => {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!direction || event.altKey || !(event.target instanceof HTMLButtonElement)) return;
    event.preventDefault();
    if (x < 0) x = plot.width / 2;
    const extending = anchor !== null && state.time !== null;
    anchor = event.shiftKey ? (extending ? anchor : timeAt(x)) : null;
    x = clamp(x + (direction * plot.width) / CURSOR_STEPS, 0, plot.width);
    if (anchor !== null) {
      pause();
      (extending ? adjust : choose)({ time: between(anchor, timeAt(x)) });
    }
    plot.cursor = { x, row: event.target.dataset.focus ?? "" };
    tipY = event.target.getBoundingClientRect().bottom - GRIP;
    speak(refreshTip());
    redraw();
  });
}
