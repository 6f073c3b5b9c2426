/** What the server sends. Times are seconds since counting began, and null is "not measured". */

/** @typedef {{start: number, end: number}} Span */

/**
 * @typedef {object} Capture
 * @property {number} version
 * @property {string} name
 * @property {"reading" | "live" | "done" | "ended" | "failed"} state
 * @property {number | null} progress
 * @property {number | null} behind_s
 * @property {string | null} message
 * @property {number} start
 * @property {number} end
 * @property {[string, string][]} about
 * @property {string | null} command
 * @property {string | null} machine
 * @property {string[]} warnings
 * @property {boolean} has_workload
 * @property {boolean} has_system
 * @property {boolean} has_stacks
 * @property {boolean} has_switches
 * @property {boolean} has_phases
 * @property {boolean} has_cgroups
 * @property {boolean} has_quotas
 * @property {boolean} starts_by_cgroup
 * @property {boolean} starts_in_cgroups
 * @property {boolean} starts_at_slowest
 * @property {{id: string, title: string, available: boolean, why: string | null}[]} weights
 * @property {{name: string, cpus: number[]}[]} clusters
 * @property {Track[]} tracks
 * @property {number} thread_count
 */

/**
 * @typedef {object} Track
 * @property {string} id
 * @property {string} kind
 * @property {string} title
 * @property {string} unit
 * @property {number | null} cluster
 * @property {number | null} max
 */

/**
 * @typedef {object} Named
 * @property {string} name
 * @property {number} tid
 * @property {number} pid
 * @property {string} process
 * @property {string | null} command
 * @property {string | null} cgroup
 * @property {string | null} cgroup_name
 * @property {boolean} workload
 */
/** @typedef {Named & {id: number, cpu_s: number | null}} Thread */

/** @typedef {number[] | null} Shares Percent of each pixel's time; null if all are 0. */

/**
 * @typedef {object} CpuLane
 * @property {number} cpu
 * @property {Shares} busy
 * @property {Shares} idle
 * @property {Shares} offline
 * @property {Shares} lost
 * @property {Shares} unknown
 * @property {number[]} thread
 * @property {number[] | null} idle_state
 */

/**
 * @typedef {object} ThreadLane
 * @property {number} id
 * @property {Shares} running
 * @property {Shares} runnable
 * @property {Shares} [quota]
 * @property {Shares} blocked
 * @property {Shares} unknown
 */

/** @typedef {(number | null)[]} Values */
/** @typedef {{id: string, mean: Values, low?: Values, high?: Values}} TrackLane */
/** @typedef {Span & {kind: string, name: string, thread?: number}} Mark */

/**
 * @typedef {object} ThreadSpan What a thread did for a time. Only a wait or a birth has the rest.
 * @property {number} thread
 * @property {string} state
 * @property {number} start
 * @property {number} end
 * @property {number} [woken]
 * @property {string | null} [syscall]
 * @property {string[] | null} [stack]
 * @property {(Named & {id: number}) | null} [waker]
 * @property {string | null} [source] The kind of interrupt, where no thread woke it.
 * @property {string[] | null} [waker_stack]
 */

/**
 * @typedef {object} Pixels A stretch of the timeline, with one entry a pixel in every array.
 * @property {number} start
 * @property {number} end
 * @property {number} width
 * @property {CpuLane[]} cpus
 * @property {ThreadLane[]} threads
 * @property {TrackLane[]} tracks
 * @property {Mark[]} marks
 * @property {Record<string, Named>} names
 */

/** @typedef {{weight: number, unit: string, name: string, samples: number, text: string}} Total */
/** @typedef {{function: string, binary: string, label?: string}} Code */
/** @typedef {number | null} Percent */
/** @typedef {Code & Record<"total_pct" | "total_low_pct" | "total_high_pct", Percent>} Call */
/** @typedef {Record<"self_pct" | "self_low_pct" | "self_high_pct", Percent>} Self */
/** @typedef {Call & Self & {inlined: boolean, samples: number, cells: string[]}} FunctionRow */
/** @typedef {{total: Total, count: number, columns: string[], rows: FunctionRow[]}} Functions */
/** @typedef {{total: Total, callers: Call[], callees: Call[]}} Calls */

/**
 * @typedef {object} Box
 * @property {string} key
 * @property {string} function
 * @property {string} label
 * @property {string} binary
 * @property {boolean} kernel
 * @property {number} depth
 * @property {number} parent
 * @property {number} x
 * @property {number} width
 * @property {number} weight
 * @property {number} pct
 * @property {number} self_pct
 * @property {number} samples
 * @property {number | null} ipc With its callees.
 * @property {boolean} match
 */

/**
 * @typedef {object} Flame
 * @property {Total} total
 * @property {string | null} zoom
 * @property {number} depth
 * @property {Percent} matched_pct
 * @property {boolean} has_ipc
 * @property {Box[]} boxes
 */

/** @typedef {{line: number, text: string | null, self_pct: Percent, total_pct: Percent}} Line */
/** @typedef {{file: string, message: string | null, lines: Line[]}} SourceFile */
/** @typedef {{total: Total, message: string | null, files: SourceFile[]}} Source */

export {};
