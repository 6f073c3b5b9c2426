/** Queries to the server. */

/** @typedef {Record<string, string | number | boolean | number[] | undefined>} Parameters */

/** No answer came, as opposed to a refusal. */
export class Gone extends Error {}

/** Sends "gone" when any query finds that the server has. */
export const server = new EventTarget();

/** Leaves out what is false, undefined or an empty list.
 * @param {string} route @param {Parameters} parameters */
export function address(route, parameters = {}) {
  const query = new URLSearchParams();
  for (const [key, value] of Object.entries(parameters)) {
    if (value === undefined || value === false || (Array.isArray(value) && !value.length)) continue;
    query.set(key, value === true ? "1" : String(value));
  }
  return `api/${route}?${query}`;
}

/** @param {string} url */
export async function get(url) {
  const response = await fetch(url).catch(() => null);
  // A 403 is from another server on the same port, which has another token.
  if (!response || response.status === 403) {
    server.dispatchEvent(new Event("gone"));
    throw new Gone("The server has gone, so this can't be worked out.");
  }
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  throw new Error(body?.error ?? `The server failed (${response.status}): see its terminal.`);
}

/**
 * One query at a time, so answers come in order and a slow server gets no queue. Of the
 * queries that are asked meanwhile, only the last is sent.
 * @template Answer
 */
export class Asker {
  #wanted = { url: "", version: 0 };
  #sent = this.#wanted;
  isWaiting = false;

  /**
   * @param {(answer: Answer, url: string, current: boolean) => void} take
   * @param {(error: Error) => void} fail
   */
  constructor(take, fail) {
    this.take = take;
    this.fail = fail;
  }

  /** Does nothing if this was the last query, of the same version of the capture.
   * @param {string} url Empty for none. @param {number} version */
  ask(url, version) {
    if (url === this.#wanted.url && version === this.#wanted.version) return;
    this.#wanted = { url, version };
    if (!this.isWaiting) void this.#send();
  }

  async #send() {
    this.isWaiting = true;
    try {
      while (this.#sent !== this.#wanted && this.#wanted.url) {
        this.#sent = this.#wanted;
        const { url } = this.#sent;
        const answer = await get(url).catch((error) => error);
        const current = url === this.#wanted.url;
        if (!(answer instanceof Error)) this.take(answer, url, current);
        else if (current) this.fail(answer);
      }
    } finally {
      this.isWaiting = false;
    }
  }
}
