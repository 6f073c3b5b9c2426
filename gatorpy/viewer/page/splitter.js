/** The lines that share out the height, and the panels' width. */

import { find } from "./dom.js";
import { clamp } from "./format.js";
import { notify } from "./state.js";

const STEP = 30;
const LEAST = 10;

export function startSplitters() {
  follow(find("#splitter"), "clientY", ["ArrowUp", "ArrowDown"], (y) => {
    const { top, height } = find("main").getBoundingClientRect();
    const share = clamp((100 * (y - top)) / height, 15, 85);
    find("#timeline").style.maxHeight = `${share}%`;
    return share;
  });
  const [panels, edges] = [find(".panels"), [0, 36, 76, 100]];
  panels.querySelectorAll("hr").forEach((splitter, n) => {
    follow(splitter, "clientX", ["ArrowLeft", "ArrowRight"], (x) => {
      const { left, width } = panels.getBoundingClientRect();
      edges[n + 1] = clamp((100 * (x - left)) / width, edges[n] + LEAST, edges[n + 2] - LEAST);
      for (const k of [1, 2, 3]) panels.style.setProperty(`--${k}`, `${edges[k] - edges[k - 1]}fr`);
      return edges[n + 1] - edges[n];
    });
  });
}

/**
 * @param {HTMLElement} splitter @param {"clientX" | "clientY"} axis @param {string[]} keys
 * @param {(at: number) => number} moveTo Returns the share that lies before the splitter.
 */
function follow(splitter, axis, keys, moveTo) {
  /** @param {number} at */
  const move = (at) => {
    splitter.ariaValueNow = moveTo(at).toFixed(0);
    notify();
  };
  splitter.addEventListener("pointerdown", (event) => {
    event.preventDefault();
    splitter.setPointerCapture(event.pointerId);
  });
  splitter.addEventListener("pointermove", (event) => {
    if (splitter.hasPointerCapture(event.pointerId)) move(event[axis]);
  });
  splitter.addEventListener("keydown", ({ key }) => {
    const { x, y } = splitter.getBoundingClientRect();
    if (keys.includes(key))
      move((axis === "clientX" ? x : y) + 3 + (key === keys[0] ? -STEP : STEP));
  });
}
