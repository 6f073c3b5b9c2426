/** What the panels share: each shows the answer for the selection, or says why it can't. */

import { Asker, address, Gone } from "../api.js";
import { capture, isGrowing, link } from "../capture.js";
import { find, write } from "../dom.js";
import { state } from "../state.js";

/** @import { Parameters } from "../api.js" */
/** @import { Total } from "../types.js" */

/** @template {{total: Total}} Answer */
export class Panel {
  #shown = "";
  #wanted = "";
  #version = 0;
  /** The last answer, which outlives the server. @type {{url: string, answer: Answer} | null} */
  #last = null;

  /**
   * @param {string} selector
   * @param {(answer: Answer | null) => string} show Returns why there is nothing to see, or "".
   */
  constructor(selector, show) {
    this.element = find(selector);
    this.notice = find(`${selector} .empty`);
    this.body = find(`${selector} .body`);
    this.show = show;
    /** @type {Asker<Answer>} */
    this.asker = new Asker(
      (answer, url, current) => {
        if (!current) return;
        this.#last = { url, answer };
        this.#settle(answer, answer.total.weight ? "" : whyEmpty());
      },
      (error) => {
        if (error instanceof Gone && this.#last?.url === this.#wanted) {
          this.#settle(this.#last.answer, "");
        } else this.#settle(null, error.message);
      },
    );
  }

  /** @param {string} route @param {Parameters} parameters Besides the selection. */
  ask(route, parameters) {
    if (!link.version) return;
    const weight = capture.weights.find(({ id }) => id === state.weight);
    if (weight && !weight.available && weight.why) {
      this.say(`${weight.title} is not in this capture.\n${weight.why}`);
      return;
    }
    if (link.pausedAt === undefined || !this.#version) this.#version = link.version;
    this.#wanted = address(route, { ...selection(), ...parameters });
    this.element.ariaBusy = String(this.#wanted !== this.#shown);
    this.asker.ask(this.#wanted, this.#version);
  }

  /** In place of an answer. @param {string} text */
  say(text) {
    this.#wanted = "";
    this.asker.ask("", 0);
    this.#settle(null, text);
  }

  /** @param {Answer | null} answer @param {string} reason */
  #settle(answer, reason) {
    this.#shown = this.#wanted;
    const own = this.show(answer);
    write(this.notice, reason || own);
    this.notice.hidden = !(reason || own);
    this.element.ariaBusy = "false";
  }
}

/** @returns {Parameters} */
function selection() {
  const { time, threads, cpus, system, weight } = state;
  return { start: time?.start, end: time?.end ?? link.pausedAt, threads, cpus, system, weight };
}

function whyEmpty() {
  const where = state.time || state.threads.length || state.cpus.length ? "selection" : "capture";
  if (state.weight === "blocked") return `No thread was found waiting in this ${where}.`;
  if (state.weight === "energy") return `No energy was measured in this ${where}.`;
  if (where === "selection") {
    return "Nothing was sampled in this selection.\nWiden it, or press Esc to clear it.";
  }
  if (isGrowing()) return "No samples yet.";
  if (capture.has_workload && capture.has_system && !state.system) {
    return "The workload has no samples.\nChoose System to see everything else.";
  }
  return "This capture has no samples.\nRecord for longer, or with a higher -F.";
}
