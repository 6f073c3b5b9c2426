/** Puts into words what a lane shows at one moment. */

import { Asker, address } from "../api.js";
import { capture, link } from "../capture.js";
import { duration, moment, quantity, stretch } from "../format.js";
import { notify } from "../state.js";
import { answers, markAt } from "./pixels.js";
import { describeSpan } from "./waits.js";

/** @import { Named, Pixels, Shares, Span } from "../types.js" */
/** @import { Row } from "./rows.js" */

/** The best answer that covers a moment, and its pixel there. @param {number} time */
function pixelAt(time) {
  const answer = answers().find(({ start, end }) => start <= time && time < end);
  if (!answer) return null;
  const step = (answer.end - answer.start) / answer.width;
  const pixel = Math.min(answer.width - 1, Math.floor((time - answer.start) / step));
  return { answer, pixel, step };
}

/** The id of the thread that is drawn there, or -1. @param {Row} row @param {number} time */
export function threadAt(row, time) {
  if (row.kind === "thread") return row.thread.id;
  const at = pixelAt(time);
  if (row.kind !== "cpu" || !at) return -1;
  return at.answer.cpus.find(({ cpu }) => cpu === row.cpu)?.thread[at.pixel] ?? -1;
}

/** @param {number} time */
export function describePhase(time) {
  const mark = markAt(time);
  return mark ? [mark.name, `${stretch(mark)} (${duration(mark.end - mark.start)})`] : [];
}

/** A title, then details; or nothing. @param {Row} row @param {number} time */
export function describe(row, time) {
  if (row.kind === "process") return [row.title, `Process ${row.threads[0].pid}`];
  const at = pixelAt(time);
  const lines = at ? contents(row, at.answer, at.pixel) : [];
  if (!at || !lines.length) return [];
  const slice = row.kind === "cpu" ? sliceAt(row.cpu, time, at.step) : [];
  if (row.kind === "thread") slice.push(...describeSpan(row.thread.id, time, at.step));
  return [...lines, ...slice, `At ${moment(time, at.step)}, where a pixel is ${duration(at.step)}`];
}

/** @type {{cpu: number, version: number, span: Span | null}} */
let known = { cpu: -1, version: 0, span: null };

/** @type {Asker<{slice: Span | null}>} */
const slices = new Asker(
  ({ slice }, url) => {
    const cpu = Number(new URL(url, location.href).searchParams.get("cpu"));
    known = { cpu, version: link.version, span: slice };
    notify();
  },
  () => {}, // the rest of the tooltip stands without it
);

/** How long a CPU went on as it is at this moment, if that is known yet and fills the pixel.
 * @param {number} cpu @param {number} time @param {number} step */
function sliceAt(cpu, time, step) {
  const { span } = known;
  const covers = known.cpu === cpu && span && span.start <= time && time < span.end;
  if (capture.has_switches && !(covers && known.version === link.version)) {
    slices.ask(address("slice", { cpu, time }), link.version);
  }
  if (!covers || span.end - span.start < 2 * step) return [];
  return [`For ${duration(span.end - span.start)}: ${stretch(span)}`];
}

/** @param {Row} row @param {Pixels} answer @param {number} pixel @returns {string[]} */
function contents(row, answer, pixel) {
  if (row.kind === "cpu") {
    const lane = answer.cpus.find(({ cpu }) => cpu === row.cpu);
    if (!lane) return [];
    const { busy, idle, offline, lost, unknown } = lane;
    const depth = lane.idle_state?.[pixel] ?? -1;
    const resting = depth < 0 ? "idle" : `idle (state ${depth})`;
    const all = { busy, [resting]: idle, offline, "lost records": lost, "not recorded": unknown };
    const [parts, thread] = [shares(all, pixel), answer.names[lane.thread[pixel]]];
    const mixed = parts === "busy" ? [] : [parts];
    if (thread) return [`${row.title}: ${thread.name}`, identity(thread), ...mixed];
    return parts ? [`${row.title}: ${parts}`] : [];
  }
  if (row.kind === "thread") {
    const lane = answer.threads.find(({ id }) => id === row.thread.id);
    if (!lane) return [];
    const { running, runnable, quota = null, blocked, unknown } = lane;
    const all = { running, runnable, "held by a quota": quota, blocked, "not recorded": unknown };
    const parts = shares(all, pixel);
    return parts ? [`${row.title}: ${parts}`, identity(row.thread)] : [];
  }
  if (row.kind !== "track") return [];
  const { id, title, unit } = row.track;
  const lane = answer.tracks.find((track) => track.id === id);
  if (!lane) return [];
  const [mean, low, high] = [lane.mean, lane.low, lane.high].map((values) => {
    const value = (values ?? lane.mean)[pixel];
    return value === null ? "not known" : quantity(value, unit);
  });
  return [`${title}: ${mean}`, ...(low === high ? [] : [`From ${low} to ${high}`])];
}

/** @param {Named} thread */
const identity = ({ tid, process, pid }) => `Thread ${tid} of ${process} (${pid})`;

/** @param {Record<string, Shares>} all @param {number} pixel */
function shares(all, pixel) {
  return Object.entries(all)
    .filter(([, values]) => values?.[pixel])
    .map(([name, values]) => (values?.[pixel] === 100 ? name : `${values?.[pixel]}% ${name}`))
    .join(", ");
}
