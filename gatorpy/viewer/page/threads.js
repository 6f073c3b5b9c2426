/** The threads that have a lane, and the name and colour of any thread that has been seen. */

import { Asker, address, get } from "./api.js";
import { capture, isGrowing, link } from "./capture.js";
import { find, steady } from "./dom.js";
import { adjust, choose, notify, state, watch } from "./state.js";
import { threadColor } from "./theme.js";

/** @import { Named, Thread } from "./types.js" */

export const FIRST_LANES = 50;
export const MOST_LANES = 1000;

export const threads = {
  /** Null until the server has answered. */
  busiest: /** @type {Thread[] | null} */ (null),
  /** Those that the URL selects can be far down the list. */
  selected: /** @type {Thread[]} */ ([]),
  /** So can those that arrows come from. */
  wakers: /** @type {Thread[]} */ ([]),
  total: 0,
  search: "",
  /** The search that `busiest` is the answer to. */
  searched: "",
  limit: FIRST_LANES,
};

/** Grey, unless the panels can be about it. @param {number} id @param {Named | undefined} thread */
export function colorOf(id, thread) {
  const everyone = state.system || !capture.has_workload;
  return threadColor(id, !!thread && (thread.workload || everyone || state.threads.includes(id)));
}

/** @returns {Thread[]} */
export function listedThreads() {
  const busiest = threads.busiest ?? [];
  const chosen = threads.selected.filter(({ id }) => state.threads.includes(id));
  const others = new Map([...threads.wakers, ...chosen].map((thread) => [thread.id, thread]));
  for (const { id } of busiest) others.delete(id);
  return [...others.values(), ...busiest];
}

/** Follows the button, and what `--by cgroup` and `--cgroup` ask for. */
function startCgroups() {
  const button = find("#by-cgroup");
  button.addEventListener("click", () => choose({ cgroups: !state.cgroups }));
  let hasStarted = Boolean(location.hash);
  watch(async () => {
    button.hidden = !capture.has_cgroups;
    button.ariaPressed = String(state.cgroups);
    const isReady = capture.state === "live" || !isGrowing();
    if (hasStarted || !(capture.starts_by_cgroup && capture.thread_count && isReady)) return;
    hasStarted = true;
    const asked = address("threads", { in_cgroups: true, limit: MOST_LANES });
    /** @type {{threads: Thread[]}} */
    const found = capture.starts_in_cgroups ? await get(asked) : { threads: [] };
    adjust({ cgroups: true, threads: found.threads.map(({ id }) => id).sort((a, b) => a - b) });
  });
}

export function startThreads() {
  startCgroups();
  let listedFor = "";
  /** @type {Asker<{total: number, threads: Thread[]}>} */
  const busiest = new Asker(
    (answer, url) => {
      const old = url === listedFor ? (threads.busiest ?? []) : [];
      listedFor = url;
      threads.searched = new URL(url, location.href).searchParams.get("search") ?? "";
      threads.busiest = steady(find("#scroller"), old, answer.threads, ({ id }) => id);
      threads.total = answer.total;
      for (const thread of answer.threads) colorOf(thread.id, thread);
      notify();
    },
    () => {
      threads.busiest ??= [];
      notify();
    },
  );
  /** @type {Asker<{threads: Thread[]}>} */
  const selected = new Asker(
    (answer) => {
      threads.selected = answer.threads;
      notify();
    },
    () => {}, // the panels ask about the same threads, and show the refusal
  );
  let version = 0;
  watch(() => {
    if (!link.version) return;
    // Paused lanes keep their order.
    if (link.pausedAt === undefined || !version) version = link.version;
    const search = threads.search.trim() || undefined;
    const system = state.system || search !== undefined;
    const end = link.pausedAt;
    busiest.ask(address("threads", { system, search, end, limit: threads.limit }), version);
    selected.ask(state.threads.length ? address("threads", { ids: state.threads }) : "", version);
  });
}
