/** Draws the flame graph's boxes, with the root at the top. */

import { block, caption } from "../canvas.js";
import { state } from "../state.js";
import { color, isDark } from "../theme.js";

/** @import { Pen } from "../canvas.js" */
/** @import { Box, Code, Flame } from "../types.js" */

export const BOX_HEIGHT = 19;
const LOW_IPC = [240, 100, 70];
const MIDDLE_IPC = [250, 230, 150];
const HIGH_IPC = [110, 175, 235];
const DARK_INK = "#161b22";

/**
 * @param {Pen} pen @param {Flame} flame
 * @param {{width: number, top: number, height: number}} sight The part that is scrolled into view.
 * @param {Code | null} chosen @param {Box | undefined} cursor
 */
export function drawBoxes(pen, flame, sight, chosen, cursor) {
  const zoomDepth = flame.boxes.find(({ key }) => key === flame.zoom)?.depth ?? 0;
  const byIpc = flame.has_ipc && state.color === "ipc";
  for (const box of flame.boxes) {
    const y = box.depth * BOX_HEIGHT - sight.top;
    if (y < -BOX_HEIGHT || y > sight.height) continue;
    const [x, width] = [box.x * sight.width, box.width * sight.width];
    const outside = box.depth < zoomDepth || (flame.matched_pct !== null && !box.match);
    pen.globalAlpha = outside ? 0.3 : 1;
    block(pen, fillOf(box, byIpc), x, y, width > 2 ? width - 1 : width, BOX_HEIGHT - 1);
    pen.globalAlpha = 1;
    const ink = outside || isStandIn(box, byIpc) ? color("ink") : DARK_INK;
    caption(pen, box.label, ink, x + 4, y + BOX_HEIGHT / 2 - 0.5, width - 7);
    const isChosen = box.function === chosen?.function && box.binary === chosen.binary;
    if (!(isChosen && width > 8) && box !== cursor) continue;
    const line = box === cursor ? 2 : 1;
    pen.lineWidth = line;
    pen.strokeStyle = color(box === cursor ? "accent" : "ink");
    const [left, right] = [Math.round(x), Math.round(x + width - 1)];
    pen.strokeRect(left + line / 2, y + line / 2, right - left - line, BOX_HEIGHT - 1 - line);
  }
}

/** The root, a name such as [unsampled] that is no code, or a box with no IPC to be coloured by.
 * @param {Box} box @param {boolean} byIpc */
const isStandIn = (box, byIpc) =>
  !box.match && (byIpc ? box.ipc === null : box.parent < 0 || (!box.samples && !box.kernel));

/** Warm for user code and blue for the kernel. A function keeps its shade.
 * @param {Box} box @param {boolean} byIpc */
function fillOf(box, byIpc) {
  if (box.match) return color("match");
  if (isStandIn(box, byIpc)) return color("phase");
  if (byIpc) {
    const ipc = box.ipc ?? 0;
    const [end, part] = ipc < 1 ? [LOW_IPC, 1 - ipc] : [HIGH_IPC, Math.min(ipc - 1, 1)];
    return `rgb(${MIDDLE_IPC.map((one, n) => Math.round(one + (end[n] - one) * part)).join(" ")})`;
  }
  let hash = 0;
  for (const letter of box.function.slice(0, 64)) hash = (hash * 31 + letter.charCodeAt(0)) % 997;
  const hue = box.kernel ? 200 + (hash % 18) : 20 + (hash % 24);
  const shade = hash % 7;
  return isDark() ? `hsl(${hue} 50% ${56 + shade}%)` : `hsl(${hue} 80% ${74 + shade}%)`;
}
