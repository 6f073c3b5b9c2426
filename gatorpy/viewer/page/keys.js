/** Keys that work wherever the focus is. Those that Perfetto has do the same here. */

import { find } from "./dom.js";
import { openDialog } from "./header.js";
import { choose, state } from "./state.js";
import { selectPhase } from "./timeline/pixels.js";
import { pan, selectTime, show, showAll, togglePause, view, zoom } from "./timeline/view.js";
import { followChain, selectSlowest, togglePath } from "./timeline/waits.js";

/** @type {Record<string, () => void>} */
const ACTIONS = {
  w: () => zoom(1 / 1.3),
  s: () => zoom(1.3),
  a: () => pan(-0.1),
  d: () => pan(0.1),
  f: () => (state.time ? show(state.time, 0.05) : showAll()),
  0: showAll,
  r: () => selectTime(view()),
  "[": () => selectPhase(-1),
  "]": () => selectPhase(1),
  l: selectSlowest,
  c: togglePath,
  b: followChain,
  p: togglePause,
  escape: () => choose(state.zoom ? { zoom: "" } : { time: null, threads: [], cpus: [] }),
  "/": () => find("#search").focus(),
  "?": () => openDialog("#help"),
};

export function startKeys() {
  addEventListener("keydown", (event) => {
    // Many keyboards need AltGr or Option for a bracket, and Windows reports AltGr as Ctrl+Alt.
    const typesBracket = event.altKey && "[]".includes(event.key);
    if ((event.ctrlKey || event.metaKey || event.altKey) && !typesBracket) return;
    if (event.target instanceof HTMLInputElement || document.querySelector("dialog[open]")) return;
    const action = ACTIONS[event.key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    action();
  });
}
