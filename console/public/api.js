// Calls of the public API, as JSON. The token goes in a header and never in a cookie, so no other origin can use it.

export const UNAUTHENTICATED = 16;

/** The controller's answer, as opposed to its silence. */
export class Refusal extends Error {
  /** @param {{code: number, message: string}} status */
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

export const credentials = { token: "", onRefused: (/** @type {string} */ _why) => {} };

/** @typedef {{signal?: AbortSignal, token?: string}} Options */

/**
 * Each line of an answer is a message, or the status that ends it.
 * @template {keyof Api.Calls} Name
 * @param {Name} name
 * @param {Partial<Api.Calls[Name][0]>} request
 * @param {Options} options
 * @returns {AsyncGenerator<Api.Calls[Name][1]>}
 */
export async function* stream(name, request, { signal, token = credentials.token } = {}) {
  const headers = { "content-type": "application/json", authorization: `Bearer ${token}` };
  const body = JSON.stringify(request);
  const response = await fetch(`console/api/${name}`, { method: "POST", headers, body, signal, credentials: "omit" });
  if (!response.ok || !response.body) throw new Error(`HTTP ${response.status}`);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let begun = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = piece.value.split("\n");
    lines[0] = begun + lines[0];
    begun = lines.pop() ?? "";
    for (const line of lines) {
      const { message, status } = JSON.parse(line);
      if (message) yield message;
      else if (status.code === 0) return;
      else {
        if (status.code === UNAUTHENTICATED && token === credentials.token) credentials.onRefused(status.message);
        throw new Refusal(status);
      }
    }
  }
  throw new Error("the answer broke off");
}

/**
 * @template {keyof Api.Calls} Name
 * @param {Name} name
 * @param {Partial<Api.Calls[Name][0]>} request
 * @param {Options} [options]
 * @returns {Promise<Api.Calls[Name][1]>}
 */
export async function call(name, request, options) {
  const messages = [];
  for await (const message of stream(name, request, options)) messages.push(message);
  return messages[0];
}

/** @type {(error: unknown) => string} */
export const explain = (error) =>
  error instanceof Refusal
    ? error.message.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase()) || "The controller refused."
    : "The controller did not answer.";
