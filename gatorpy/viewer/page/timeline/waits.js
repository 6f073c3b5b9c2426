/** Why a thread waited: the span under the pointer, the arrows to its wakers, the critical path
 * and the slowest phases. */

import { Asker, address, get } from "../api.js";
import { block } from "../canvas.js";
import { capture, isGrowing, link } from "../capture.js";
import { find, write } from "../dom.js";
import { clamp, duration, stretch } from "../format.js";
import { choose, notify, state, watch } from "../state.js";
import { color } from "../theme.js";
import { threads } from "../threads.js";
import { speak } from "../tooltip.js";
import { pause, plot, show, view, xOf } from "./view.js";

/** @import { Pen } from "../canvas.js" */
/** @import { Mark, Span, ThreadSpan } from "../types.js" */
/** @import { Row } from "./rows.js" */

const HEAD = 5;
const [button, slowest, followButton] = ["#path", "#slowest", "#follow"].map(find);

/** @type {{version: number, span: ThreadSpan | null}} */
let hovered = { version: 0, span: null };
/** Each wait is the one before that of its waker. @type {ThreadSpan[]} */
let chain = [];
/** @type {(Span & {thread: number})[]} */
let path = [];
let nextSlowest = 0;

/** @type {Asker<{span: ThreadSpan | null}>} */
const spans = new Asker(
  ({ span }) => {
    hovered = { version: link.version, span };
    notify();
  },
  () => {}, // the rest of the tooltip stands without it
);
/** @type {Asker<{path: typeof path}>} */
const paths = new Asker(
  (answer) => {
    path = answer.path;
    notify();
  },
  () => {}, // the timeline shows the failure
);

export const isAsking = () => paths.isWaiting;

export function startWaits() {
  button.addEventListener("click", togglePath);
  slowest.addEventListener("click", selectSlowest);
  followButton.addEventListener("click", followChain);
  let hasStarted = false;
  watch(() => {
    slowest.hidden = !capture.has_phases;
    followButton.hidden = !chain.at(-1)?.waker;
    button.ariaPressed = String(state.path);
    write(find("#chain"), chain.map(sentence).at(-1) ?? "");
    if (capture.starts_at_slowest && capture.has_phases && !isGrowing() && !hasStarted) {
      hasStarted = true;
      if (!state.time) void selectSlowest();
    }
    const { start: left, end: right } = view();
    const { start, end } = state.time ?? capture;
    const width = clamp(Math.round(plot.width), 1, 4096);
    const whose = { threads: state.threads, system: state.system };
    const wanted = state.path && start < end;
    paths.ask(
      wanted ? address("path", { start, end, left, right, width, ...whose }) : "",
      link.version,
    );
  });
}

export const togglePath = () => choose({ path: !state.path });

/** Each use goes on to the next slowest. */
export async function selectSlowest() {
  /** @type {{phases: Mark[]}} */
  const { phases } = await get(address("slowest")).catch(() => ({ phases: [] }));
  const phase = phases[nextSlowest++ % phases.length];
  if (!phase) {
    nextSlowest = 0;
    return;
  }
  selectMark(phase);
  show(phase, 0.25);
  speak([phase.name, stretch(phase)]);
}

/** A call belongs to its thread. @param {Mark} mark */
export function selectMark({ start, end, thread = -1 }) {
  pause();
  const time = { start: Math.max(start, capture.start), end: Math.min(end, capture.end) };
  choose({
    time: time.start < time.end ? time : null,
    ...(thread < 0 ? {} : { threads: [thread] }),
  });
}

/** @param {ThreadSpan} span */
function sentence({ state: what, start, end, waker, source }) {
  const by = waker ? `${waker.name} (${waker.tid})` : source;
  if (what === "born") return `Started by ${by}`;
  return `Waited ${duration(end - start)}${by ? `, woken by ${by}` : ""}`;
}

/** The lines on a thread's span, if that is known yet and fills the pixel.
 * @param {number} thread @param {number} time @param {number} step */
export function describeSpan(thread, time, step) {
  const { span } = hovered;
  const covers = span?.thread === thread && span.start <= time && time < span.end;
  if (!(covers && hovered.version === link.version)) {
    spans.ask(address("span", { thread, time }), link.version);
  }
  if (!covers || span.end - span.start < step) return [];
  const lines = [`For ${duration(span.end - span.start)}: ${stretch(span)}`];
  if (span.stack)
    lines.push(`In ${span.syscall ? `${span.syscall}: ` : ""}${span.stack.join(" < ")}`);
  if (span.waker || span.source) lines.push(sentence(span));
  if (span.waker_stack) lines.push(`From ${span.waker_stack.join(" < ")}`);
  return lines;
}

/** Begins a chain at the wait that a thread was in then, or ends the one that there is.
 * @param {number} thread @param {number} time */
export async function startChain(thread, time) {
  chain = [];
  await extend(thread < 0 ? "" : address("span", { thread, time }));
}

/** Goes on to the last wait of the last waker. */
export async function followChain() {
  const last = chain.at(-1);
  if (!last?.waker) return;
  await extend(address("span", { thread: last.waker.id, time: last.woken, before: true }));
  const { woken = 0 } = chain.at(-1) ?? {};
  if (woken < view().start) show({ start: woken, end: view().end }, 0.1);
}

/** @param {string} url */
async function extend(url) {
  /** @type {{span: ThreadSpan | null}} */
  const { span } = url ? await get(url).catch(() => ({ span: null })) : { span: null };
  if (span?.waker || span?.source) chain.push(span);
  threads.wakers = chain.flatMap(({ waker }) => (waker ? { ...waker, cpu_s: null } : []));
  if (span) speak([sentence(span)]);
  notify();
}

/** @param {Pen} pen @param {Row[]} rows @param {number} top Of the rows in sight. */
export function drawWaits(pen, rows, top) {
  const lanes = new Map(
    rows.flatMap((row) => (row.kind === "thread" ? [[row.thread.id, row]] : [])),
  );
  for (const { thread, start, end } of state.path ? path : []) {
    const row = lanes.get(thread);
    if (!row) continue;
    const [left, right] = [start, end].map((time) => clamp(xOf(time), -2, plot.width + 2));
    for (const y of [row.top, row.top + row.height - 2]) {
      block(pen, color("path"), left, y - top, right - left, 2);
    }
  }
  for (const { thread, waker, woken = 0 } of chain) {
    const [to, from] = [lanes.get(thread), lanes.get(waker?.id ?? -1)];
    if (!(to && from)) continue;
    const [tail, tip] = [from, to].map((row) => row.top + row.height / 2 - top);
    const [x, back] = [Math.round(xOf(woken)), tip + Math.sign(tail - tip) * HEAD * 1.6];
    pen.fillStyle = color("ink");
    pen.fillRect(x - 1, Math.min(tail, back), 2, Math.abs(tail - back));
    pen.fill(new Path2D(`M${x} ${tip}L${x - HEAD} ${back}L${x + HEAD} ${back}Z`));
  }
}
