/** A key to the lanes, drawn as they are. */

import { prepare } from "../canvas.js";
import { capture } from "../capture.js";
import { find, make, refill } from "../dom.js";
import { HUES, isDark } from "../theme.js";
import { Bitmap, pack } from "./bitmap.js";
import { drawState } from "./states.js";

/** @import { Look } from "./states.js" */

const WIDTH = 18;
const HEIGHT = 12;

/** @type {[Look | "running", string][]} */
const ENTRIES = [
  ["running", "Running, by thread"],
  ["runnable", "Runnable"],
  ["quota", "Held by a quota"],
  ["blocked", "Blocked"],
  ["idle", "Idle, thicker if deeper"],
  ["offline", "Offline"],
  ["unknown", "Not recorded"],
  ["lost", "Lost records"],
];

export function showLegend() {
  const shown = ENTRIES.filter(([look]) => look !== "quota" || capture.has_quotas);
  refill(find("#legend"), [isDark(), devicePixelRatio, shown.length], () =>
    shown.map(([look, text]) => make("li", {}, sample(look), text)),
  );
}

/** @param {Look | "running"} look */
function sample(look) {
  const canvas = make("canvas");
  const bitmap = new Bitmap();
  bitmap.clear(WIDTH, HEIGHT);
  const third = WIDTH / 3;
  for (const n of [0, 1, 2]) {
    if (look === "running") bitmap.block(pack(HUES[n]), n * third, 0, third, HEIGHT);
    else drawState(bitmap, look, n * third, 0, third, HEIGHT, n - 1);
  }
  bitmap.copyTo(prepare(canvas, WIDTH, HEIGHT));
  return canvas;
}
