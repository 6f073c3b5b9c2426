/** What the user has chosen. All of it is kept in the URL's fragment. */

/** @import { Span } from "./types.js" */

const DEFAULTS = {
  /** The time in view. Null is everything, or the newest of a live capture. */
  view: /** @type {Span | null} */ (null),
  /** Where a live capture had got to when it was paused, in seconds. */
  paused: "",
  time: /** @type {Span | null} */ (null),
  threads: /** @type {number[]} */ ([]),
  cpus: /** @type {number[]} */ ([]),
  system: false,
  path: false,
  cgroups: false,
  weight: "cpu",
  search: "",
  inverted: false,
  color: "name",
  zoom: "",
  sort: "self",
  reverse: false,
  function: "",
  binary: "",
  tab: "calls",
};

/** @typedef {typeof DEFAULTS} State */

/** @type {Record<string, string[]>} */
const CHOICES = {
  weight: ["cpu", "blocked", "energy"],
  sort: ["self", "total", "samples", "function", "binary", "count0", "count1", "count2"],
  color: ["name", "ipc"],
  tab: ["calls", "source"],
};

// Browsers refuse a page that rewrites its URL at every frame of a zoom.
const REWRITE_MS = 150;

/** @type {(() => void)[]} */
const watchers = [];
let rewriting = 0;

export const state = fromUrl();

/** Watchers run after any change, and each works out whether it has anything to do.
 * @param {() => void} watcher */
export function watch(watcher) {
  watchers.push(watcher);
}

export function notify() {
  for (const watcher of watchers) watcher();
}

/** A step that Back undoes. @param {Partial<State>} changes */
export function choose(changes) {
  rewrite();
  const before = toUrl();
  Object.assign(state, changes);
  if (toUrl() !== before) history.pushState(null, "", toUrl());
  notify();
}

/** A change too small for a step of its own. @param {Partial<State>} changes */
export function adjust(changes) {
  Object.assign(state, changes);
  rewriting ||= setTimeout(rewrite, REWRITE_MS);
  notify();
}

/** Selects only `ids`, or adds them; those that are selected already are deselected.
 * @param {"threads" | "cpus"} what @param {number[]} ids @param {MouseEvent} event */
export function toggle(what, ids, event) {
  const others = state[what].filter((id) => !ids.includes(id));
  const selected = ids.every((id) => state[what].includes(id));
  if (event.shiftKey || event.ctrlKey || event.metaKey) {
    choose({ [what]: selected ? others : [...others, ...ids].sort((a, b) => a - b) });
  } else {
    choose({ [what]: selected && !others.length ? [] : ids });
  }
}

function rewrite() {
  if (rewriting) history.replaceState(null, "", toUrl());
  clearTimeout(rewriting);
  rewriting = 0;
}

function toUrl() {
  const parts = Object.entries(state).flatMap(([key, value]) => {
    if (JSON.stringify(value) === JSON.stringify(DEFAULTS[/** @type {keyof State} */ (key)])) {
      return [];
    }
    if (typeof value === "string") return `${new URLSearchParams({ [key]: value })}`;
    const numbers = typeof value === "boolean" ? [1] : Object.values(value ?? {});
    return `${key}=${numbers.map((number) => Number(number.toFixed(9))).join(",")}`;
  });
  return parts.length ? `#${parts.join("&")}` : location.pathname;
}

/** Whatever makes no sense is left at its default. @returns {State} */
function fromUrl() {
  const given = new URLSearchParams(location.hash.slice(1));
  const entries = Object.entries(DEFAULTS).map(([key, usual]) => {
    const text = given.get(key);
    if (!text) return [key, usual];
    if (typeof usual === "boolean") return [key, text === "1"];
    if (typeof usual === "string") {
      return [key, CHOICES[key]?.includes(text) === false ? usual : text];
    }
    const numbers = text.split(",").map(Number.parseFloat);
    if (usual) return [key, numbers.filter((id) => Number.isSafeInteger(id) && id >= 0)];
    const [start, end] = numbers;
    return [key, Number.isFinite(end - start) && start < end ? { start, end } : null];
  });
  return Object.fromEntries(entries);
}

addEventListener("popstate", () => {
  clearTimeout(rewriting);
  rewriting = 0;
  Object.assign(state, fromUrl());
  notify();
});
