/** How each state looks. Each has a shape or a texture of its own, as well as a colour. */

import { color } from "../theme.js";
import { pack } from "./bitmap.js";

/** @import { Bitmap, Texture } from "./bitmap.js" */
/** @typedef {"idle" | "runnable" | "quota" | "blocked" | "offline" | "unknown" | "lost"} Look */

const TILE = 6;
const OPAQUE = 0xff << 24;

/** @param {number} one @param {number} other */
const mix = (one, other) => (((one & 0xfefefe) + (other & 0xfefefe)) >> 1) | OPAQUE;

/** @param {"lost" | "unknown"} look @returns {Texture} */
function texture(look) {
  const ink = pack(color(look));
  if (look === "unknown") {
    return (x, y, under) => (x % 3 === 1 && x % TILE === y % TILE ? ink : under);
  }
  // What is under the hatching is washed out, or some threads' colours would hide it.
  const paper = pack(color("paper"));
  return (x, y, under) => ((x + y) % TILE < 2 ? ink : mix(paper, mix(paper, under || paper)));
}

/**
 * @param {Bitmap} bitmap @param {Look} look
 * @param {number} x @param {number} y @param {number} width @param {number} height
 * @param {number} depth Of an idle state: the deeper, the thicker.
 */
export function drawState(bitmap, look, x, y, width, height, depth = -1) {
  if (look === "lost" || look === "unknown") {
    bitmap.block(texture(look), x, y, width, height);
  } else if (look === "offline") {
    bitmap.block(pack(color(look)), x, y, width, height);
    for (const at of [y, y + height - 1]) bitmap.block(pack(color("quiet")), x, at, width, 1);
  } else {
    const most = look === "blocked" ? 1 : look === "idle" ? Math.max(1, 2 + 2 * depth) : height;
    const tall = Math.min(height / 2, most);
    const ink = pack(color(look));
    /** @type {Texture} */
    const barred = (column, _, under) => (column % 3 === 2 ? under : ink);
    bitmap.block(look === "quota" ? barred : ink, x, y + height - tall, width, tall);
  }
}
