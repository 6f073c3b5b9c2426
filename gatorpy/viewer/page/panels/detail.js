/** One function: its callers and callees, or its source lines. */

import { capture } from "../capture.js";
import { find, make, refill, roving, segments, write } from "../dom.js";
import { baseName, percent } from "../format.js";
import { choose, state, watch } from "../state.js";
import { functionRow, lettersIn, shareCell } from "./cells.js";
import { chosenFunction, labelOf } from "./functions.js";
import { Panel } from "./panel.js";

/** @import { Call, Calls, Line, Source, SourceFile } from "../types.js" */

const [title, body] = ["#detail-title", "#detail-body"].map(find);
const settleFocus = roving(body);
let scrolledFor = "";

export function startDetail() {
  const panel = new Panel("#detail", show);
  const showTab = segments(find("#tabs"), (tab) => choose({ tab }));
  watch(() => {
    const code = chosenFunction();
    showTab(state.tab);
    write(title, code ? labelOf(code) : "Function");
    title.title = code ? `${code.function} in ${code.binary}` : "";
    if (!code) panel.say("Choose a function to see its callers, its callees and its source.");
    else if (state.tab === "calls" && !capture.has_stacks) {
      panel.say("This capture has no stacks.\nRecord with -g to see callers and callees.");
    } else {
      const letters = state.tab === "calls" ? lettersIn(body.clientWidth - 90) : undefined;
      panel.ask(state.tab, { function: code.function, binary: code.binary, letters });
    }
  });
}

/** @param {Calls | Source | null} answer */
function show(answer) {
  const absent = "This function was not sampled in the selection.";
  if (!answer) {
    refill(body, null, () => []);
    return "";
  }
  if ("callers" in answer) {
    const { callers, callees } = answer;
    const shares = [...callers, ...callees].map((row) => row.total_high_pct ?? row.total_pct ?? 0);
    const full = Math.max(...shares);
    refill(body, [callers, callees], () => [
      ...calls("Called by", callers, full, "Nothing: stacks begin here."),
      ...calls("Calls", callees, full, "Nothing that was sampled."),
    ]);
    settleFocus();
    scrolledFor = "";
    return shares.length ? "" : "It has no callers or callees in this selection.";
  }
  refill(body, answer.files, () => answer.files.flatMap(listing));
  scrollToHottest();
  return answer.files.length ? "" : (answer.message ?? absent);
}

/** @param {string} heading @param {Call[]} rows @param {number} full @param {string} none */
function calls(heading, rows, full, none) {
  const built = rows.map((row) =>
    functionRow(row, shareCell(row.total_pct, row.total_low_pct, row.total_high_pct, full)),
  );
  const table = make("table", {}, make("caption", {}, heading), make("tbody", {}, ...built));
  return rows.length ? [table] : [table, make("p", {}, none)];
}

/** @param {SourceFile} file */
function listing({ file, message, lines }) {
  const hottest = Math.max(...lines.map(heat));
  // The line that has the time itself, rather than the one that it is inlined at.
  const [lead] = lines.toSorted(
    (a, b) => heat(b) + (b.self_pct ?? 0) - heat(a) - (a.self_pct ?? 0),
  );
  const rows = lines.map((line, index) => {
    const row = make(
      "tr",
      { className: index && lines[index - 1].line !== line.line - 1 ? "jump" : "" },
      make("td", {}, line.self_pct ? percent(line.self_pct) : ""),
      make("td", { className: "quiet" }, line.total_pct ? percent(line.total_pct) : ""),
      make("td", { className: "quiet" }, `${line.line}`),
      make("td", { className: "text" }, line.text ?? ""),
    );
    if (heat(line)) {
      row.dataset.hot = line === lead ? "most" : "some";
      row.style.setProperty("--hot", `${6 + (34 * heat(line)) / hottest}%`);
    }
    return row;
  });
  const headings = ["Self", "Total", "Line", ""].map((text) => make("th", { scope: "col" }, text));
  const table = make(
    "table",
    { className: "source" },
    make("caption", { title: file }, baseName(file)),
    make("thead", {}, make("tr", {}, ...headings)),
    make("tbody", {}, ...rows),
  );
  return message ? [table, make("p", {}, message)] : [table];
}

/** @param {Line} line */
const heat = (line) => line.total_pct ?? line.self_pct ?? 0;

/** Once for each function, so that a live capture doesn't take the scroll bar away. */
function scrollToHottest() {
  const row = body.querySelector('[data-hot="most"]');
  if (!row || scrolledFor === title.title) return;
  scrolledFor = title.title;
  const offset = row.getBoundingClientRect().top - body.getBoundingClientRect().top;
  body.scrollTop += offset - body.clientHeight * 0.6;
}
