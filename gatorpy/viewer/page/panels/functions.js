/** The function table. The server sorts it, since it also cuts it short. */

import { find, make, refill, roving, steady, write } from "../dom.js";
import { amount, baseName, percent, whole } from "../format.js";
import { choose, notify, state, watch } from "../state.js";
import { functionRow, interval, keyOf, lettersIn, shareCell } from "./cells.js";
import { Panel } from "./panel.js";

/** @import { Code, FunctionRow, Functions, Total } from "../types.js" */

const FIRST_ROWS = 100;
const MOST_ROWS = 2000;

const [body, more] = ["#function-rows", "#more-functions"].map(find);
const settleFocus = roving(body);

/** @type {Code | null} */
let first = null;
let limit = FIRST_ROWS;
/** What the rows were last chosen and sorted by, and those rows. */
let shown = { order: "", rows: /** @type {FunctionRow[]} */ ([]) };

/** The function that the user chose, or else the table's first. @returns {Code | null} */
export const chosenFunction = () =>
  state.function ? { function: state.function, binary: state.binary } : first;

/** Its name, as the table has shortened it. @param {Code} code */
export const labelOf = (code) =>
  shown.rows.find((row) => keyOf(row) === keyOf(code))?.label ?? code.function;

export function startFunctions() {
  const panel = new Panel("#functions", show);
  const headings = [...panel.element.querySelectorAll("th:has(button)")].map((heading) => {
    const button = /** @type {HTMLButtonElement} */ (heading.firstChild);
    const sort = button.value;
    button.onclick = () => choose({ sort, reverse: sort === state.sort && !state.reverse });
    return { heading, sort };
  });
  more.addEventListener("click", () => {
    limit = Math.min(MOST_ROWS, limit * 5);
    notify();
  });
  watch(() => {
    const { sort, reverse } = state;
    const ascends = (sort === "function" || sort === "binary") !== reverse;
    for (const one of headings) {
      one.heading.ariaSort = one.sort !== sort ? null : ascends ? "ascending" : "descending";
    }
    panel.element.dataset.weight = state.weight;
    const letters = lettersIn(headings[0].heading.clientWidth);
    const search = state.search.trim() || undefined;
    panel.ask("functions", { sort, reverse, search, limit, letters });
    markChosen();
  });
}

/** @param {Functions | null} answer */
function show(answer) {
  const { sort, reverse, search, weight, system, threads, cpus, time } = state;
  const order = JSON.stringify([sort, reverse, search, weight, system, threads, cpus, time]);
  const fresh = answer?.rows ?? [];
  const rows = order === shown.order ? steady(body, shown.rows, fresh, keyOf) : fresh;
  if (order !== shown.order) find("#functions .body").scrollTop = 0;
  shown = { order, rows };
  const full = Math.max(...rows.map((row) => row.self_high_pct ?? row.self_pct ?? 0));
  refill(body, [rows, weight], () =>
    answer ? rows.map((row) => build(row, full, answer.total)) : [],
  );
  settleFocus();
  document.querySelectorAll("#functions th.counted").forEach((heading, place) => {
    const title = answer?.columns[place];
    heading.toggleAttribute("hidden", !title);
    write(/** @type {HTMLElement} */ (heading.firstChild), title ?? "");
  });
  write(find("#total"), answer?.total.text ?? "");
  const left = (answer?.count ?? 0) - rows.length;
  more.hidden = left <= 0;
  write(more, `${whole(left)} more${limit < MOST_ROWS ? "…" : ": search to find them"}`);
  const before = first && keyOf(first);
  first = fresh[0] ?? null;
  markChosen();
  if ((first && keyOf(first)) !== before) queueMicrotask(notify);
  return rows.length ? "" : `No function here matches “${state.search.trim()}”.`;
}

/** @param {FunctionRow} row @param {number} full @param {Total} total */
function build(row, full, total) {
  /** @param {number | null} share */
  const part = (share) =>
    make("td", { className: "part" }, share ? amount((total.weight * share) / 100, total) : "");
  const totalError = interval(row.total_low_pct, row.total_high_pct);
  return functionRow(
    row,
    make("td", { className: "binary", title: row.binary }, baseName(row.binary)),
    shareCell(row.self_pct, row.self_low_pct, row.self_high_pct, full),
    part(row.self_pct),
    make("td", { className: "total", title: totalError }, percent(row.total_pct)),
    part(row.total_pct),
    make("td", { className: "samples" }, whole(row.samples)),
    ...row.cells.map((text) => make("td", { className: "counted" }, text)),
  );
}

function markChosen() {
  const chosen = chosenFunction();
  const key = chosen && keyOf(chosen);
  for (const row of body.querySelectorAll("tr")) {
    row.ariaCurrent = row.dataset.key === key ? "true" : null;
  }
}
