/** Draws the flame graph's boxes, with the root at the top. */

import { block, caption } from "../canvas.js";
import { color, isDark } from "../theme.js";

/** @import { Pen } from "../canvas.js" */
/** @import { Box, Code, Flame } from "../types.js" */

export const BOX_HEIGHT = 19;
const DARK_INK = "#161b22";

/**
 * @param {Pen} pen @param {Flame} flame
 * @param {{width: number, top: number, height: number}} sight The part that is scrolled into view.
 * @param {Code | null} chosen @param {Box | undefined} cursor
 */
export function drawBoxes(pen, flame, sight, chosen, cursor) {
  const zoomDepth = flame.boxes.find(({ key }) => key === flame.zoom)?.depth ?? 0;
  for (const box of flame.boxes) {
    const y = box.depth * BOX_HEIGHT - sight.top;
    if (y < -BOX_HEIGHT || y > sight.height) continue;
    const [x, width] = [box.x * sight.width, box.width * sight.width];
    const outside = box.depth < zoomDepth || (flame.matched_pct !== null && !box.match);
    pen.globalAlpha = outside ? 0.3 : 1;
    block(pen, fillOf(box), x, y, width > 2 ? width - 1 : width, BOX_HEIGHT - 1);
    pen.globalAlpha = 1;
    const ink = outside || isStandIn(box) ? color("ink") : DARK_INK;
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

/** The root, or a name such as [unsampled] that is no code. @param {Box} box */
const isStandIn = (box) => !box.match && (box.parent < 0 || (!box.samples && !box.kernel));

/** Warm for user code and blue for the kernel. A function keeps its shade. @param {Box} box */
function fillOf(box) {
  if (box.match) return color("match");
  if (isStandIn(box)) return color("phase");
  let hash = 0;
  for (const letter of box.function.slice(0, 64)) hash = (hash * 31 + letter.charCodeAt(0)) % 997;
  const hue = box.kernel ? 200 + (hash % 18) : 20 + (hash % 24);
  const shade = hash % 7;
  return isDark() ? `hsl(${hue} 50% ${56 + shade}%)` : `hsl(${hue} 80% ${74 + shade}%)`;
}
