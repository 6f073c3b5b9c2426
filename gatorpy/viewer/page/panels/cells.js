/** Table cells that the function table and the lists of calls share. */

import { make } from "../dom.js";
import { percent } from "../format.js";
import { choose } from "../state.js";

/** @import { Code, Percent } from "../types.js" */

/** @param {Code} code */
export const keyOf = (code) => JSON.stringify([code.function, code.binary]);

/** @param {Code} code */
export const chooseFunction = (code) => choose({ function: code.function, binary: code.binary });

/** A row that chooses its function. @param {Code & {inlined?: boolean}} code @param {Node[]} cells */
export function functionRow(code, ...cells) {
  const button = make("button", { title: `${code.function} in ${code.binary}` });
  button.append(code.label ?? code.function);
  if (code.inlined) button.append(make("span", { className: "quiet" }, " inlined"));
  const name = make("td", { className: "name" }, button);
  const row = make("tr", { onclick: () => chooseFunction(code) }, name, ...cells);
  row.dataset.key = button.dataset.focus = keyOf(code);
  return row;
}

/** How many letters of a name fit, in steps. @param {number} pixels */
export const lettersIn = (pixels) => Math.max(12, 4 * Math.floor((pixels - 16) / 26));

/** @param {Percent} low @param {Percent} high */
export const interval = (low, high) =>
  low === null || high === null ? "" : `95% interval: ${percent(low)} to ${percent(high)}`;

/**
 * A share as a bar and a number, each with its error.
 * @param {Percent} share @param {Percent} low @param {Percent} high
 * @param {number} full The share that fills the bar.
 */
export function shareCell(share, low, high, full) {
  const meter = make("span", { className: "meter" });
  /** @param {string} className @param {number} from @param {number} to */
  const add = (className, from, to) => {
    const part = make("span", { className });
    part.style.left = `${(100 * from) / full}%`;
    part.style.width = `${(100 * (to - from)) / full}%`;
    meter.append(part);
  };
  let margin = "";
  if (share) add("amount", 0, share);
  if (share && low !== null && high !== null) {
    add("whisker", low, high);
    // The interval is lopsided near 0 and 100. Its longer side never understates the error.
    const error = Math.max(share - low, high - share);
    margin = `±${error < 9.95 ? Math.max(0.1, error).toFixed(1) : error.toFixed(0)}`;
  }
  const parts = make(
    "span",
    { className: "share" },
    meter,
    make("span", { className: "number" }, percent(share)),
    make("span", { className: "margin" }, margin),
  );
  return make("td", { className: "self", title: interval(low, high) }, parts);
}
