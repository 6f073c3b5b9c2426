/** The flame graph's panel: zoom, hover and keys. */

import { eachFrame, prepare } from "../canvas.js";
import { capture } from "../capture.js";
import { find, segments, write } from "../dom.js";
import { amount, counted, percent } from "../format.js";
import { choose, notify, state, watch } from "../state.js";
import { isDark } from "../theme.js";
import { hideTip, showTip, speak } from "../tooltip.js";
import { BOX_HEIGHT, drawBoxes } from "./boxes.js";
import { chosenFunction } from "./functions.js";
import { Panel } from "./panel.js";

/** @import { Box, Flame } from "../types.js" */

// The width that is asked for goes up in steps, so that a resize is not a query for each pixel.
const WIDTH_STEP = 100;
const MOST_WIDTH = 4000;

const [canvas, scroller] = ["#boxes", "#flame-scroller"].map(find);
const redraw = eachFrame(draw);

/** @type {Flame | null} */
let flame = null;
/** The key of the box under the pointer or the keyboard's cursor. */
let cursor = "";
let scrolledFor = "";

const cursorBox = () => flame?.boxes.find(({ key }) => key === cursor);

export function startFlame() {
  const panel = new Panel("#flame", show);
  const showDirection = segments(find("#direction"), (direction) =>
    choose({ inverted: direction === "inverted", zoom: "" }),
  );
  const showColor = segments(find("#colors"), (color) => choose({ color }));
  let drawnFor = "";
  watch(() => {
    showDirection(state.inverted ? "inverted" : "down");
    showColor(state.color);
    panel.ask("flame", {
      inverted: state.inverted,
      search: state.search.trim() || undefined,
      zoom: state.zoom || undefined,
      width: Math.min(MOST_WIDTH, Math.ceil((scroller.clientWidth + 1) / WIDTH_STEP) * WIDTH_STEP),
    });
    // Not at every step of a zoom of the timeline.
    const now = JSON.stringify([isDark(), devicePixelRatio, chosenFunction(), state.color]);
    if (now !== drawnFor) redraw();
    drawnFor = now;
  });
  new ResizeObserver(() => {
    redraw();
    notify();
  }).observe(scroller);
  addEventListener("resize", notify);
  scroller.addEventListener("scroll", redraw);
  find("#unzoom").addEventListener("click", () => choose({ zoom: "" }));
  canvas.addEventListener("pointermove", (event) => point(boxAt(event), event.x, event.y));
  canvas.addEventListener("click", (event) => zoomTo(boxAt(event)));
  canvas.addEventListener("keydown", onKey);
  for (const type of ["pointerleave", "blur"]) {
    canvas.addEventListener(type, () => point(undefined, 0, 0));
  }
}

/** @param {Flame | null} answer */
function show(answer) {
  flame = answer;
  find("#flame-height").style.height = `${((answer?.depth ?? 0) + 1) * BOX_HEIGHT}px`;
  find("#unzoom").hidden = !answer?.zoom;
  find("#colors").hidden = !answer?.has_ipc;
  const shape = JSON.stringify([state.inverted, answer?.zoom]);
  if (answer && shape !== scrolledFor) {
    const y = (answer.boxes.find(({ key }) => key === answer.zoom)?.depth ?? 0) * BOX_HEIGHT;
    const isInSight = y > scroller.scrollTop && y < scroller.scrollTop + scroller.clientHeight / 2;
    if (!isInSight) scroller.scrollTop = y - 2 * BOX_HEIGHT;
    scrolledFor = shape;
  }
  const matched = answer?.matched_pct ?? null;
  const flat = capture.has_stacks ? "" : "No stacks: record with -g";
  write(find("#flame-note"), matched === null ? flat : `${percent(matched)} matches`);
  redraw();
  return "";
}

function draw() {
  const { clientWidth: width, clientHeight: height, scrollTop: top } = scroller;
  const pen = prepare(canvas, width, height);
  if (flame) drawBoxes(pen, flame, { width, top, height }, chosenFunction(), cursorBox());
}

/** @param {MouseEvent} event */
function boxAt(event) {
  const depth = Math.floor((event.offsetY + scroller.scrollTop) / BOX_HEIGHT);
  const x = event.offsetX / scroller.clientWidth;
  return flame?.boxes.find((box) => box.depth === depth && box.x <= x && x < box.x + box.width);
}

/** @param {Box | undefined} box */
function zoomTo(box) {
  if (!box) return;
  hideTip();
  if (box.key.startsWith("more-")) zoomTo(flame?.boxes[box.parent]);
  else if (box.parent < 0) choose({ zoom: "" });
  else choose({ zoom: box.key, function: box.function, binary: box.binary });
}

/** @param {Box | undefined} box @param {number} x @param {number} y */
function point(box, x, y) {
  cursor = box?.key ?? "";
  showTip(box ? describe(box) : [], x, y);
  redraw();
}

/** @param {Box} box */
function describe(box) {
  const weight = flame ? amount(box.weight, flame.total) : "";
  if (box.key.startsWith("more-")) return [box.function, "Too narrow to draw. Click to zoom in."];
  return [
    box.function,
    ...(box.binary ? [box.kernel ? `${box.binary}, in the kernel` : box.binary] : []),
    `${percent(box.pct)} of the selection, ${percent(box.self_pct)} itself`,
    `${weight}, ${counted(box.samples, "sample")}`,
    ...(box.ipc === null ? [] : [`IPC ${box.ipc.toFixed(2)}, with its callees`]),
  ];
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  if (!flame?.boxes.length || event.altKey) return;
  const { boxes, zoom } = flame;
  const zoomed = boxes.find(({ key }) => key === zoom) ?? boxes[0];
  const box = cursorBox() ?? zoomed;
  if (event.key === "Enter" || event.key === "Backspace") {
    event.preventDefault();
    zoomTo(event.key === "Enter" ? box : boxes[zoomed.parent]);
    return;
  }
  if (!event.key.startsWith("Arrow")) return;
  event.preventDefault();
  const level = boxes.filter(({ depth }) => depth === box.depth).sort((a, b) => a.x - b.x);
  const children = boxes.filter(({ parent }) => boxes[parent] === box);
  const next =
    {
      ArrowUp: boxes[box.parent],
      ArrowDown: children.sort((a, b) => b.width - a.width)[0],
      ArrowLeft: level[level.indexOf(box) - 1],
      ArrowRight: level[level.indexOf(box) + 1],
    }[event.key] ?? box;
  const bottom = (next.depth + 1) * BOX_HEIGHT;
  const lowest = Math.max(scroller.scrollTop, bottom - scroller.clientHeight);
  scroller.scrollTop = Math.min(lowest, bottom - BOX_HEIGHT);
  const { left, top } = scroller.getBoundingClientRect();
  point(next, left + next.x * scroller.clientWidth, top + bottom - scroller.scrollTop - 8);
  speak(describe(next));
}
