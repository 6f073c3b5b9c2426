/** The names beside the lanes: buttons that select a CPU, a cluster or a thread. */

import { find, make, refill, roving } from "../dom.js";
import { duration, quantity } from "../format.js";
import { notify, state, toggle } from "../state.js";
import { colorOf, FIRST_LANES, MOST_LANES, threads } from "../threads.js";
import { cpuList, folded } from "./rows.js";
import { scaleOf } from "./tracks.js";

/** @import { Row } from "./rows.js" */

const labels = find("#labels");
const settleFocus = roving(labels);

let isEntered = false;

// One element for good, so that a refill loses nothing that is being typed.
const filter = make("input", {
  type: "search",
  placeholder: "Filter",
  ariaLabel: "Filter threads",
  spellcheck: false,
  maxLength: 200,
  oninput() {
    threads.search = filter.value;
    threads.limit = FIRST_LANES;
    isEntered = false;
    notify();
  },
  onkeydown(event) {
    const { key } = event;
    if (key === "Enter") {
      event.preventDefault();
      isEntered = true;
      notify();
    }
    if (key !== "Escape") return;
    filter.value = threads.search = "";
    filter.blur();
    notify();
  },
});
filter.dataset.focus = "filter";

/** @param {Row[]} rows */
export function showLabels(rows) {
  // A live capture changes the figures four times a second. A button that was replaced each time
  // would miss clicks, so only a change of rows replaces them.
  const layout = rows.map((row) => [row.key, row.title, row.height, folded.has(row.key)]);
  refill(labels, layout, () => rows.map(build));
  settleFocus();
  // Enter picks the first match, and may come before the matches do.
  if (isEntered && threads.searched === threads.search.trim()) {
    isEntered = false;
    const first = labels.querySelector(".thread .label");
    if (first instanceof HTMLElement) {
      first.focus();
      queueMicrotask(() => first.click());
    }
  }
  labels.querySelectorAll(".label").forEach((label, index) => {
    const row = rows[index];
    if (row?.key !== /** @type {HTMLElement} */ (label).dataset.focus) return;
    const [what, ids] = selects(row);
    const pressed = ids.length ? String(ids.every((id) => state[what].includes(id))) : null;
    if (label.ariaPressed !== pressed) label.ariaPressed = pressed;
    if (row.kind === "thread") {
      const swatch = /** @type {HTMLElement} */ (label.firstChild);
      swatch.style.background = colorOf(row.thread.id, row.thread);
    }
    const figure = /** @type {Text} */ (label.lastChild?.firstChild);
    if (figure.data !== aside(row)) figure.data = aside(row);
  });
}

/** @param {Row} row @returns {["threads" | "cpus", number[]]} */
function selects(row) {
  if (row.kind === "thread") return ["threads", [row.thread.id]];
  if (row.kind === "process") return ["threads", row.threads.map(({ id }) => id)];
  return ["cpus", row.kind === "cpu" ? [row.cpu] : row.kind === "group" ? row.cpus : []];
}

/** @param {Row} row */
function aside(row) {
  if (row.kind === "group" && row.cpus.length) return cpuList(row.cpus);
  if (row.kind === "process") return row.aside;
  const scale = row.kind === "track" && scaleOf(row.track);
  if (scale) return `0 – ${quantity(scale, row.track.unit)}`;
  if (row.kind === "thread" && row.thread.cpu_s !== null) return duration(row.thread.cpu_s);
  return "";
}

/** @param {Row} row */
function build(row) {
  const label = make(
    "button",
    { className: "label", title: row.title, onclick: (event) => press(row, event) },
    make("span", { className: "clipped" }, row.kind === "process" ? row.name : row.title),
    make("span", { className: "aside" }, ""),
  );
  label.dataset.focus = row.key;
  const element = make("div", { className: `row ${row.kind}` }, label);
  element.style.height = `${row.height}px`;
  if (row.kind === "thread") {
    const { name, tid, process, pid } = row.thread;
    label.firstChild?.after(make("span", { className: "quiet" }, `${tid}`));
    label.prepend(make("span", { className: "swatch" }));
    label.title = `${name}, thread ${tid} of ${process} (${pid})`;
  }
  if (row.kind === "group") {
    const fold = make(
      "button",
      { className: "fold", ariaLabel: `Lanes of ${row.title}`, onclick: () => toggleFold(row) },
      row.folded ? "▸" : "▾",
    );
    fold.ariaExpanded = String(!row.folded);
    fold.dataset.focus = `fold:${row.key}`;
    element.prepend(fold);
    if (row.key === "threads") element.append(filter);
  }
  return element;
}

/** @param {Row} row @param {MouseEvent} event */
function press(row, event) {
  const [what, ids] = selects(row);
  if (ids.length) toggle(what, ids, event);
  else if (row.kind === "group") toggleFold(row);
  else if (row.kind === "more") {
    if (threads.limit >= Math.min(MOST_LANES, threads.total)) filter.focus();
    threads.limit = Math.min(MOST_LANES, threads.limit * 4);
    notify();
  }
}

/** @param {Row} row */
function toggleFold({ key }) {
  if (!folded.delete(key)) folded.add(key);
  notify();
}
