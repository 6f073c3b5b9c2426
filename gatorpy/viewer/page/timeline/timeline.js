/** Keeps the timeline drawn. One canvas, the size of the window, scrolls over all the rows. */

import { block, caption, eachFrame, prepare } from "../canvas.js";
import { capture, isGrowing, link } from "../capture.js";
import { find, write } from "../dom.js";
import { duration } from "../format.js";
import { state, watch } from "../state.js";
import { color } from "../theme.js";
import { threads } from "../threads.js";
import { drawAxis, edges, ticks } from "./axis.js";
import { Bitmap, pack } from "./bitmap.js";
import { showLabels } from "./labels.js";
import { drawCpu, drawThread } from "./lanes.js";
import { showLegend } from "./legend.js";
import { answers, askForPixels, isRefining, pixels } from "./pixels.js";
import { refreshTip, startPointer } from "./pointer.js";
import { layOut } from "./rows.js";
import { drawTrack } from "./tracks.js";
import { plot, showAll, view, xOf, zoom } from "./view.js";
import { drawWaits, isAsking, startWaits } from "./waits.js";

/** @import { Pen } from "../canvas.js" */
/** @import { Pixels } from "../types.js" */
/** @import { Row } from "./rows.js" */

// Lanes are asked for by the page, so that a short scroll needs no new answer.
const PAGE = 100;
const PADDING = 2;

const [timeline, scroller, labels] = ["#timeline", "#scroller", "#labels"].map(find);

/** @type {Row[]} */
let rows = [];

const bitmap = new Bitmap();
/** What the bitmap was painted for, so that a hover or a drag only copies it. */
let painted = "";
/** The part of the rows that was last drawn. */
const sight = { top: 0, height: 0 };

export function startTimeline() {
  const redraw = eachFrame(draw);
  watch(() => {
    painted = "";
    rows = layOut();
    if (sight.height) ask(); // now, so that the server works while the old answer is stretched
    showLabels(rows);
    timeline.ariaBusy = "true";
    redraw();
  });
  scroller.addEventListener("scroll", redraw);
  new ResizeObserver(redraw).observe(scroller);
  addEventListener("resize", redraw); // also when the pixel density changes
  startPointer(() => rows, redraw);
  startWaits();
  find("#zoom-in").addEventListener("click", () => zoom(0.5));
  find("#zoom-out").addEventListener("click", () => zoom(2));
  find("#zoom-all").addEventListener("click", showAll);
}

/** @param {number} top @param {number} bottom */
const rowsBetween = (top, bottom) =>
  rows.filter((row) => row.top + row.height > top && row.top < bottom);

function ask() {
  const page = Math.floor(sight.top / PAGE) * PAGE;
  if (threads.busiest) askForPixels(rowsBetween(page, page + sight.height + PAGE));
}

function draw() {
  plot.width = Math.max(1, scroller.clientWidth - labels.offsetWidth);
  drawAxis();
  showLegend();
  // From the names, not from the scroller alone, which the canvas itself can be holding open.
  const height = Math.min(scroller.clientHeight, labels.offsetHeight);
  const top = scroller.scrollTop;
  Object.assign(sight, { top, height });
  ask();

  const visible = rowsBetween(top, top + height);
  const wanted = [plot.width, height, top, devicePixelRatio].join();
  if (painted !== wanted) {
    painted = wanted;
    bitmap.clear(plot.width, height);
    for (const time of ticks().times) bitmap.block(pack(color("grid")), xOf(time), 0, 1, height);
    for (const row of visible) drawRow(row, row.top - top);
  }
  const pen = prepare(find("#lanes"), plot.width, height);
  bitmap.copyTo(pen);
  for (const row of visible.filter(isLeftOut)) {
    block(pen, color("shade"), 0, row.top - top, plot.width, row.height);
  }
  for (const row of visible.filter(({ kind }) => kind === "process")) {
    caption(pen, row.title, color("quiet"), 6, row.top - top + row.height / 2, plot.width - 12);
  }
  drawSelection(pen, height);
  drawWaits(pen, rows, top);
  refreshTip();
  write(find("#span"), `${duration(view().end - view().start)} in view`);
  write(find("#timeline-note"), note());
  timeline.ariaBusy = String(isRefining() || isAsking());
}

function note() {
  if (pixels.error) return pixels.error;
  if (capture.end <= capture.start) {
    return isGrowing() && !link.gone ? "Waiting for data…" : "This capture has no events.";
  }
  if (view().end <= capture.start || view().start >= capture.end) {
    return "The capture has nothing at this time. Press 0 to see what it has.";
  }
  if (!capture.has_switches) return "No context switches here: lanes are drawn from samples.";
  return "Drag to select · W S to zoom · A D to pan";
}

/** @param {Row} row */
function isLeftOut(row) {
  if (row.kind === "cpu") return state.cpus.length && !state.cpus.includes(row.cpu);
  return row.kind === "thread" && state.threads.length && !state.threads.includes(row.thread.id);
}

/** @param {Row} row @param {number} y */
function drawRow(row, y) {
  if (row.kind === "group") {
    bitmap.block(pack(color("chrome")), 0, y, plot.width, row.height);
    if (row.top) bitmap.block(pack(color("line")), 0, y, plot.width, 1);
    return;
  }
  if (row.kind === "process") {
    bitmap.block(pack(color("grid")), 0, y, plot.width, 1);
    return;
  }
  const [best, wide] = answers();
  if (!best) return;
  const [left, right] = drawLane(row, y, best, 0, plot.width) ? edges(best) : [0, 0];
  if (wide && left > 0.5) drawLane(row, y, wide, 0, left);
  if (wide && right < plot.width - 0.5) drawLane(row, y, wide, Math.max(0, right), plot.width);
}

/** Whether the answer has this lane.
 * @param {Row} row @param {number} y @param {Pixels} answer
 * @param {number} left @param {number} right */
function drawLane(row, y, answer, left, right) {
  Object.assign(bitmap, { left, right });
  const strip = { bitmap, answer, top: y + PADDING, height: row.height - 2 * PADDING };
  if (row.kind === "cpu") {
    const lane = answer.cpus.find(({ cpu }) => cpu === row.cpu);
    if (lane) drawCpu(strip, lane);
    return Boolean(lane);
  }
  if (row.kind === "thread") {
    const lane = answer.threads.find(({ id }) => id === row.thread.id);
    if (lane) drawThread(strip, lane, row.thread);
    return Boolean(lane);
  }
  if (row.kind !== "track") return true;
  const lane = answer.tracks.find(({ id }) => id === row.track.id);
  if (lane) drawTrack(strip, lane, row.track);
  return Boolean(lane);
}

/** @param {Pen} pen @param {number} height */
function drawSelection(pen, height) {
  const span = plot.dragged ?? state.time;
  if (span) {
    const [left, right] = edges(span);
    block(pen, `${color("accent")}14`, left, 0, right - left, height);
    for (const x of [left, right - 1]) block(pen, color("accent"), x, 0, 1, height);
  }
  if (plot.cursor) block(pen, `${color("ink")}66`, plot.cursor.x, 0, 1, height);
}
