/** Canvases that are sharp at any pixel density. Callers draw in CSS pixels. */

import { color } from "./theme.js";

/** @typedef {CanvasRenderingContext2D} Pen */

/** Sizes and clears it. @param {HTMLElement} element @param {number} width @param {number} height */
export function prepare(element, width, height) {
  const canvas = /** @type {HTMLCanvasElement} */ (element);
  const [across, down] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) {
    canvas.width = across;
    canvas.height = down;
  }
  canvas.style.width = `${across / devicePixelRatio}px`;
  canvas.style.height = `${down / devicePixelRatio}px`;
  const pen = /** @type {Pen} */ (canvas.getContext("2d"));
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, width + 1, height + 1);
  pen.font = `11px ${color("sans")}`;
  pen.textBaseline = "middle";
  return pen;
}

/** @param {number} at */
const snap = (at) => Math.round(at * devicePixelRatio) / devicePixelRatio;

/**
 * On whole device pixels, so that neighbours leave no seam, and never too small to see.
 * @param {Pen} pen @param {string} paint
 * @param {number} x @param {number} y @param {number} width @param {number} height
 */
export function block(pen, paint, x, y, width, height) {
  const least = 1 / devicePixelRatio;
  const tall = Math.max(least, snap(y + height) - snap(y));
  pen.fillStyle = paint;
  pen.fillRect(snap(x), snap(y + height) - tall, Math.max(least, snap(x + width) - snap(x)), tall);
}

/**
 * As much of both ends of the text as fits, or nothing.
 * @param {Pen} pen @param {string} text @param {string} ink
 * @param {number} x @param {number} y @param {number} room
 */
export function caption(pen, text, ink, x, y, room) {
  if (room < 18) return;
  let fitting = text;
  let length = Math.min(text.length, Math.ceil(room / 3));
  for (let width = pen.measureText(text).width; width > room; ) {
    length = Math.min(length - 1, Math.ceil((fitting.length * room) / width));
    if (length < 3) return;
    fitting = `${text.slice(0, length >> 1)}…${text.slice(-((length + 1) >> 1))}`;
    width = pen.measureText(fitting).width;
  }
  pen.fillStyle = ink;
  pen.fillText(fitting, x, y + 0.5);
}

/** Returns a function that has `draw` run once, before the next frame. @param {() => void} draw */
export function eachFrame(draw) {
  let due = false;
  return () => {
    if (due) return;
    due = true;
    requestAnimationFrame(() => {
      due = false;
      draw();
    });
  };
}
