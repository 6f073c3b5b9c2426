/** Elements. Strings only ever become text nodes, so no name in a capture can become markup. */

import { isLive } from "./capture.js";

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
export function make(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...children);
  return element;
}

/** @param {string} selector */
export function find(selector) {
  const element = document.querySelector(selector);
  if (!(element instanceof HTMLElement)) throw new Error(`the page has no ${selector}`);
  return element;
}

/** Leaves unchanged text alone, or a screen reader would repeat it and a selection be lost.
 * @param {HTMLElement} element @param {string} text */
export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @type {WeakMap<HTMLElement, string>} */
const shown = new WeakMap();
/** @type {Node | null} */
let pressed = null;
/** @type {Map<HTMLElement, () => void>} */
const postponed = new Map();
addEventListener("pointerdown", ({ target }) => {
  pressed = target instanceof Node ? target : null;
});
for (const type of ["pointerup", "pointercancel"]) {
  addEventListener(type, () => {
    pressed = null;
    setTimeout(() => {
      for (const later of [...postponed.values()]) later();
    });
  });
}

/**
 * The fresh items, but in their old places while the pointer is over them in a live capture.
 * @template Item
 * @param {HTMLElement} element @param {Item[]} old @param {Item[]} fresh
 * @param {(item: Item) => unknown} keyOf
 */
export function steady(element, old, fresh, keyOf) {
  if (!(old.length && isLive() && element.matches(":hover"))) return fresh;
  const byKey = new Map(fresh.map((item) => [keyOf(item), item]));
  return old.map((item) => byKey.get(keyOf(item)) ?? item);
}

/**
 * Replaces the children if `data` has changed. Focus stays on the one with the same `data-focus`.
 * @param {HTMLElement} parent @param {unknown} data @param {() => (Node | string)[]} build
 */
export function refill(parent, data, build) {
  // A button that is replaced while it is pressed gets no click.
  if (pressed && parent.contains(pressed)) {
    postponed.set(parent, () => refill(parent, data, build));
    return;
  }
  postponed.delete(parent);
  const signature = JSON.stringify(data);
  if (shown.get(parent) === signature) return;
  shown.set(parent, signature);
  const active = document.activeElement;
  const key = active instanceof HTMLElement && parent.contains(active) && active.dataset.focus;
  parent.replaceChildren(...build());
  const again = key && parent.querySelector(`[data-focus="${CSS.escape(key)}"]`);
  if (again instanceof HTMLElement) again.focus({ preventScroll: true });
}

/** Buttons of which one is pressed. Returns a function that shows which.
 * @param {HTMLElement} group @param {(value: string) => void} choose */
export function segments(group, choose) {
  group.addEventListener("click", ({ target }) => {
    if (target instanceof HTMLButtonElement) choose(target.value);
  });
  return (/** @type {string} */ value) => {
    for (const button of group.querySelectorAll("button")) {
      button.ariaPressed = String(button.value === value);
    }
  };
}

/** Makes a long list one stop for Tab, with Up and Down inside it. Call the result after a refill.
 * @param {HTMLElement} list */
export function roving(list) {
  const items = () => [...list.querySelectorAll("button")];
  /** @type {string | undefined} */
  let current;
  const settle = () => {
    const all = items();
    const stop = all.find((item) => item.dataset.focus === current) ?? all[0];
    for (const item of all) item.tabIndex = item === stop ? 0 : -1;
  };
  list.addEventListener("focusin", ({ target }) => {
    if (target instanceof HTMLButtonElement) current = target.dataset.focus;
    settle();
  });
  list.addEventListener("keydown", (event) => {
    if (!(event.target instanceof HTMLButtonElement)) return;
    const all = items();
    const at = all.indexOf(event.target);
    const to = { ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: all.length - 1 }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    all[to]?.focus();
  });
  return settle;
}
