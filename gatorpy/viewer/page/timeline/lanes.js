/** Draws the lanes of CPUs and of threads. A pixel's height is shared out as its time was. */

import { state } from "../state.js";
import { color, inkOn } from "../theme.js";
import { colorOf } from "../threads.js";
import { pack } from "./bitmap.js";
import { drawState } from "./states.js";
import { xOf } from "./view.js";

/** @import { Bitmap } from "./bitmap.js" */
/** @import { CpuLane, Pixels, Shares, Thread, ThreadLane } from "../types.js" */
/** @typedef {{bitmap: Bitmap, answer: Pixels, top: number, height: number}} Strip */

const FADED = 0.22;
const ROOM_FOR_A_NAME = 24;

/**
 * Visits each run of pixels in view that have the same key, unless that is 0.
 * @param {Strip} strip @param {(pixel: number) => number} keyOf
 * @param {(x: number, width: number, pixel: number) => void} visit
 */
export function eachRun({ answer, bitmap }, keyOf, visit) {
  const left = xOf(answer.start);
  const step = (xOf(answer.end) - left) / answer.width;
  const last = Math.min(answer.width, Math.ceil((bitmap.right - left) / step));
  for (
    let from = Math.max(0, Math.floor((bitmap.left - left) / step)), to = from;
    from < last;
    from = to
  ) {
    const key = keyOf(from);
    do to++;
    while (to < last && keyOf(to) === key);
    const x = Math.max(bitmap.left, left + from * step);
    if (key) visit(x, Math.min(bitmap.right, left + to * step) - x, from);
  }
}

/** Hangs from the top. @param {Strip} strip @param {"offline" | "unknown"} look
 * @param {Shares} shares */
function drawAbsence(strip, look, shares) {
  const { bitmap, top, height } = strip;
  if (!shares) return;
  eachRun(
    strip,
    (pixel) => shares[pixel],
    (x, width, pixel) => drawState(bitmap, look, x, top, width, (height * shares[pixel]) / 100),
  );
}

/** @param {Strip} strip @param {CpuLane} lane */
export function drawCpu(strip, lane) {
  const { bitmap, answer, top, height } = strip;
  const { busy, idle, idle_state, lost, offline, thread } = lane;
  const middle = top + height / 2;
  /** @param {number} id */
  const fillOf = (id) => colorOf(id, answer.names[id]);
  /** @param {number} id */
  const isFaded = (id) => state.threads.length > 0 && !state.threads.includes(id);
  /** @param {number} id */
  const paintOf = (id) => pack(fillOf(id), isFaded(id) ? FADED : 1);

  eachRun(
    strip,
    (pixel) => (idle?.[pixel] ? (idle_state?.[pixel] ?? -1) + 2 : 0),
    (x, width, pixel) => drawState(bitmap, "idle", x, top, width, height, idle_state?.[pixel]),
  );
  drawAbsence(strip, "unknown", lane.unknown);
  drawAbsence(strip, "offline", offline);
  eachRun(
    strip,
    (pixel) => Number(offline?.[pixel] === 100),
    (x, width) => bitmap.caption("offline", color("ink"), x + 4, middle, width - 8),
  );
  if (busy) {
    eachRun(
      strip,
      (pixel) => busy[pixel] && busy[pixel] + 101 * (thread[pixel] + 1),
      (x, width, pixel) => {
        const tall = (height * busy[pixel]) / 100;
        bitmap.block(paintOf(thread[pixel]), x, top + height - tall, width, tall);
      },
    );
    eachRun(
      strip,
      (pixel) => (busy[pixel] >= 75 ? thread[pixel] + 1 : 0),
      (x, width, pixel) => {
        if (width < ROOM_FOR_A_NAME) return;
        const id = thread[pixel];
        const ink = isFaded(id) ? color("quiet") : inkOn(fillOf(id));
        bitmap.caption(answer.names[id]?.name ?? "", ink, x + 3, middle, width - 5);
      },
    );
  }
  // At full height however brief, so that no loss is overlooked.
  eachRun(
    strip,
    (pixel) => Math.sign(lost?.[pixel] ?? 0),
    (x, width) => drawState(bitmap, "lost", x, top, width, height),
  );
}

/** @param {Strip} strip @param {ThreadLane} lane @param {Thread} thread */
export function drawThread(strip, { running, runnable, quota, blocked, unknown }, thread) {
  const { bitmap, top, height } = strip;
  const fill = pack(colorOf(thread.id, thread));
  eachRun(
    strip,
    (pixel) => Math.sign(blocked?.[pixel] ?? 0),
    (x, width) => drawState(bitmap, "blocked", x, top, width, height),
  );
  drawAbsence(strip, "unknown", unknown);
  eachRun(
    strip,
    (pixel) => [running, runnable, quota].reduce((key, one) => 101 * key + (one?.[pixel] ?? 0), 0),
    (x, width, pixel) => {
      const [ran, waited, held] = [running, runnable, quota].map(
        (shares) => (height * (shares?.[pixel] ?? 0)) / 100,
      );
      const y = top + height - ran - waited;
      if (held) drawState(bitmap, "quota", x, y + waited / 2 - held, width, held);
      if (waited) drawState(bitmap, "runnable", x, y, width, waited);
      if (ran) bitmap.block(fill, x, top + height - ran, width, ran);
    },
  );
}
