// Answers that are kept current for as long as a page is open.

import { explain } from "./api.js";
import { redraw } from "./dom.js";

const EVERY_MS = 2000;
const PATIENCE_MS = 10_000;
/** A slow question is asked less often, so that an open page takes little of a busy controller. */
const REST_FACTOR = 4;

const wakers = new EventTarget();

/**
 * @template T
 * @typedef {{value?: T, error?: string, cause?: unknown, isStale: boolean, again: () => void}} Live
 */

/** Has every open question asked again at once, as after an action. */
export function refreshAll() {
  wakers.dispatchEvent(new Event("wake"));
}

/** @type {(milliseconds: number, signal: AbortSignal) => Promise<void>} */
export const pause = (milliseconds, signal) =>
  new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      resolve();
    };
    const timer = signal.aborted ? undefined : setTimeout(end, milliseconds);
    signal.addEventListener("abort", end);
    if (signal.aborted) end();
  });

/**
 * Asks again and again until `closed`. The last answer stays through a failure.
 * @template T
 * @param {AbortSignal} closed
 * @param {(signal: AbortSignal) => Promise<T>} ask
 * @returns {Live<T>}
 */
export function poll(closed, ask) {
  let woken = new AbortController();
  /** @type {Live<T>} */
  const live = { isStale: true, again: () => woken.abort() };
  wakers.addEventListener("wake", live.again, { signal: closed });
  closed.addEventListener("abort", live.again);
  (async () => {
    while (!closed.aborted) {
      const began = performance.now();
      woken = new AbortController();
      await settle(live, closed, ask(AbortSignal.any([closed, AbortSignal.timeout(PATIENCE_MS)])));
      await pause(Math.max(EVERY_MS, live.error ? 0 : REST_FACTOR * (performance.now() - began)), woken.signal);
    }
  })();
  return live;
}

/**
 * Asks at each `again`, once typing has stopped. Only the newest question's answer counts.
 * @template T
 * @param {AbortSignal} closed
 * @param {(signal: AbortSignal) => Promise<T>} ask
 * @returns {Live<T>}
 */
export function onDemand(closed, ask) {
  let newest = new AbortController();
  const again = async () => {
    newest.abort();
    newest = new AbortController();
    live.isStale = true;
    const signal = AbortSignal.any([closed, newest.signal]);
    await pause(350, signal);
    if (!signal.aborted) await settle(live, signal, ask(signal));
  };
  /** @type {Live<T>} */
  const live = { isStale: true, again };
  wakers.addEventListener("wake", again, { signal: closed });
  return live;
}

/** @type {<T>(live: Live<T>, outdated: AbortSignal, answer: Promise<T>) => Promise<void>} */
const settle = async (live, outdated, answer) => {
  const outcome = await answer.then(
    (value) => ({ value, error: undefined, cause: undefined }),
    (cause) => ({ error: explain(cause), cause }),
  );
  if (outdated.aborted) return;
  Object.assign(live, outcome, { isStale: false });
  redraw();
};
