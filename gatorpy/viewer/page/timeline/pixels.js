/** The server's answers about the timeline, which are stretched to fit until a better one comes. */

import { Asker, address, Gone } from "../api.js";
import { capture, link } from "../capture.js";
import { clamp, stretch } from "../format.js";
import { notify, state } from "../state.js";
import { speak } from "../tooltip.js";
import { plot, selectTime, show, view } from "./view.js";

/** @import { Mark, Pixels } from "../types.js" */
/** @import { Row } from "./rows.js" */

const MOST_PIXELS = 4096;
const MOST_THREADS = 200;

export const pixels = {
  newest: /** @type {Pixels | null} */ (null),
  /** The last that covered everything. It fills the edges during a pan or a zoom out. */
  widest: /** @type {Pixels | null} */ (null),
  error: "",
};

let wanted = "";
let answered = "";

/** @type {Asker<Pixels>} */
const asker = new Asker(
  (answer, url) => {
    pixels.newest = answer;
    if (answer.start <= capture.start && answer.end >= capture.end) pixels.widest = answer;
    pixels.error = "";
    answered = url;
    notify();
  },
  (error) => {
    pixels.error = error instanceof Gone ? "" : error.message;
    answered = wanted;
    notify();
  },
);

/** All of the capture's marks, which a zoomed view lacks. @type {Mark[]} */
let allMarks = [];
/** @type {Asker<Pixels>} */
const marksAsker = new Asker(
  (answer) => {
    allMarks = answer.marks;
    notify();
  },
  () => {}, // the timeline shows the failure
);

export const isRefining = () => !wanted || wanted !== answered || marksAsker.isWaiting;

/** @param {Row[]} rows Those on the screen, or near it. */
export function askForPixels(rows) {
  const threads = rows.flatMap((row) => (row.kind === "thread" ? row.thread.id : []));
  wanted = address("timeline", {
    ...view(),
    width: clamp(Math.round(plot.width), 1, MOST_PIXELS),
    threads: threads.slice(0, MOST_THREADS).sort((a, b) => a - b),
    // As text, since an empty list would be left out, and that means all.
    cpus: rows.flatMap((row) => (row.kind === "cpu" ? row.cpu : [])).join(),
    tracks: rows.flatMap((row) => (row.kind === "track" ? row.track.id : [])).join(),
  });
  asker.ask(wanted, link.version);
  const { start, end } = capture;
  const whole = { start, end, width: MOST_PIXELS, cpus: "", tracks: "" };
  marksAsker.ask(state.view && start < end ? address("timeline", whole) : "", link.version);
}

/** The answers that there are, best first. */
export const answers = () => [...new Set([pixels.newest, pixels.widest])].filter((one) => !!one);

/** @returns {Mark[]} */
export function marks() {
  const [best, wide] = answers();
  if (!best) return [];
  const others = allMarks.length ? allMarks : (wide?.marks ?? []);
  const outside = others.filter((mark) => mark.end <= best.start || mark.start >= best.end);
  return [...best.marks, ...outside].sort((a, b) => a.start - b.start);
}

/** @param {number} time */
export const markAt = (time) => marks().findLast((mark) => mark.start <= time && time < mark.end);

/** @param {1 | -1} direction */
export function selectPhase(direction) {
  const phases = marks().filter((mark) => mark.kind === "mark" || mark.kind === "call");
  if (direction < 0) phases.reverse();
  const from = state.time?.start;
  const next = phases.find(({ start }) => from === undefined || (start - from) * direction > 1e-8);
  if (!next) return;
  if (next.end <= view().start || next.start >= view().end) show(next, 0.05);
  selectTime(next);
  speak([next.name, stretch(next)]);
}
