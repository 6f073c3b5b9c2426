/** What is known of the capture, kept fresh while it grows. */

import { address, Gone, get, server } from "./api.js";
import { adjust, notify, state, watch } from "./state.js";

/** @import { Capture } from "./types.js" */

const POLL_MS = 250;
const RETRY_MS = 2000;

/** @type {Capture} */
export const capture = {
  version: -1,
  name: "",
  state: "reading",
  progress: null,
  behind_s: null,
  message: null,
  start: 0,
  end: 0,
  about: [],
  command: null,
  machine: null,
  warnings: [],
  has_workload: false,
  has_system: false,
  has_stacks: true,
  has_switches: true,
  has_phases: false,
  has_cgroups: false,
  has_quotas: false,
  starts_by_cgroup: false,
  starts_in_cgroups: false,
  starts_at_slowest: false,
  weights: [],
  clusters: [],
  tracks: [],
  thread_count: 0,
};

export const link = {
  gone: false,
  /** Changes whenever what is shown should be asked for again. */
  version: 0,
  /** Where a live capture had got to when it was paused. */
  pausedAt: /** @type {number | undefined} */ (undefined),
};

export const isLive = () => capture.state === "live" && !link.gone;
export const isGrowing = () => capture.state === "live" || capture.state === "reading";

let timer = 0;

async function poll() {
  try {
    /** @type {Capture} */
    const fresh = await get(address("capture"));
    const changed = fresh.version !== capture.version || fresh.state !== capture.state;
    if (changed || link.gone) link.version++;
    Object.assign(capture, fresh);
    link.gone = false;
  } catch (error) {
    if (!(error instanceof Gone)) capture.message = /** @type {Error} */ (error).message;
  }
  clearTimeout(timer);
  if (link.gone || isGrowing()) timer = setTimeout(poll, link.gone ? RETRY_MS : POLL_MS);
  notify();
}

export function followCapture() {
  server.addEventListener("gone", () => {
    if (link.gone) return;
    link.gone = true;
    clearTimeout(timer);
    timer = setTimeout(poll, RETRY_MS);
    notify();
  });
  watch(() => {
    const paused = capture.state === "live" && state.view && capture.end > capture.start;
    if (!paused) link.pausedAt = undefined;
    else if (!link.gone) link.pausedAt ??= Number(state.paused) || capture.end;
    const text = `${link.pausedAt ?? ""}`;
    if (link.version && text !== state.paused) adjust({ paused: text });
  });
  void poll();
}
