/** The timeline's rows, from top to bottom. */

import { capture } from "../capture.js";
import { counted, whole } from "../format.js";
import { state } from "../state.js";
import { listedThreads, MOST_LANES, threads } from "../threads.js";

/** @import { Thread, Track } from "../types.js" */

/**
 * @typedef {{kind: "group", cpus: number[], folded: boolean}
 *   | {kind: "cpu", cpu: number}
 *   | {kind: "track", track: Track}
 *   | {kind: "thread", thread: Thread}
 *   | {kind: "process", threads: Thread[], name: string, aside: string}
 *   | {kind: "more"}} Content
 * @typedef {Content & {key: string, title: string}} Unplaced
 * @typedef {Unplaced & {top: number, height: number}} Row
 */

const HEIGHTS = { group: 20, cpu: 21, track: 26, thread: 17, process: 17, more: 22 };
const MANY_CPUS = 16;
const THIN_CPU = 16;

/** The keys of the groups that are folded away. @type {Set<string>} */
export const folded = new Set(["sensors"]);

/** @returns {Row[]} */
export function layOut() {
  const clusters = capture.clusters.flatMap(({ name, cpus }, index) =>
    group(`cluster:${index}`, name, cpus, [...cpus.map(cpuRow), ...trackRows(index, name)]),
  );
  const shared = trackRows(null, "");
  const others = shared.filter((row) => row.kind === "track" && row.track.kind === "sensor");
  const main = shared.filter((row) => !others.includes(row));
  const rows = [
    ...clusters,
    ...(main.length ? group("machine", "Whole machine", [], main) : []),
    ...(others.length ? group("sensors", "Other sensors", [], others) : []),
    ...(capture.thread_count ? group("threads", "Threads", [], threadRows()) : []),
  ];
  const thin = capture.clusters.flatMap(({ cpus }) => cpus).length > MANY_CPUS;
  let top = 0;
  return rows.map((row) => {
    const height = thin && row.kind === "cpu" ? THIN_CPU : HEIGHTS[row.kind];
    top += height;
    return { ...row, top: top - height, height };
  });
}

/** As in "0–3, 6". @param {number[]} cpus In order. */
export function cpuList(cpus) {
  const firsts = cpus.filter((cpu) => !cpus.includes(cpu - 1));
  const lasts = cpus.filter((cpu) => !cpus.includes(cpu + 1));
  const runs = firsts.map((first, n) => (first === lasts[n] ? first : `${first}–${lasts[n]}`));
  return `${cpus.length === 1 ? "CPU" : "CPUs"} ${runs.join(", ")}`;
}

/**
 * @param {string} key @param {string} title @param {number[]} cpus @param {Unplaced[]} members
 * @returns {Unplaced[]}
 */
function group(key, title, cpus, members) {
  const isFolded = folded.has(key);
  return [{ kind: "group", key, title, cpus, folded: isFolded }, ...(isFolded ? [] : members)];
}

/** @param {number} cpu @returns {Unplaced} */
const cpuRow = (cpu) => ({ kind: "cpu", key: `cpu:${cpu}`, title: `CPU ${cpu}`, cpu });

/** @param {number | null} cluster @param {string} name @returns {Unplaced[]} */
function trackRows(cluster, name) {
  return capture.tracks
    .filter((track) => track.cluster === cluster)
    .map((track) => {
      const title = track.title.startsWith(name) ? track.title.slice(name.length) : track.title;
      return { kind: "track", key: `track:${track.id}`, title: title.trim(), track };
    });
}

/** @returns {Unplaced[]} */
function threadRows() {
  /** @type {Map<number | string | null, Thread[]>} */
  const families = new Map();
  for (const thread of listedThreads()) {
    const key = state.cgroups ? thread.cgroup : thread.pid;
    families.set(key, [...(families.get(key) ?? []), thread]);
  }
  /** @type {Unplaced[]} */
  const rows = [];
  for (const [key, own] of families) {
    const [{ command, process, cgroup, cgroup_name }] = own;
    const family = { kind: /** @type {const} */ ("process"), key: `process:${key}`, threads: own };
    if (state.cgroups) {
      rows.push({ ...family, title: cgroup ?? "", name: cgroup_name ?? "[unknown]", aside: "" });
    } else if (families.size > 1 && key && (command || own.length > 1)) {
      // Otherwise a heading would only repeat the page's own, or its one thread's name.
      rows.push({ ...family, title: command ?? process, name: process, aside: `${key}` });
    }
    for (const thread of own) {
      rows.push({ kind: "thread", key: `thread:${thread.id}`, title: thread.name, thread });
    }
  }
  const left = threads.total - (threads.busiest?.length ?? 0);
  const more =
    threads.limit < MOST_LANES
      ? `Show more (${whole(left)} left)`
      : `Filter ${counted(left, "other")}`;
  if (left > 0) rows.push({ kind: "more", key: "more", title: more });
  if (!rows.length && threads.search) rows.push({ kind: "more", key: "more", title: "None match" });
  return rows;
}
