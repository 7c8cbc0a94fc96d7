// The status of the whole installation, which every page follows, and its last minutes for the charts.

import { call, Refusal } from "./api.js";
import { poll } from "./live.js";
import { now } from "./session.js";

export const WINDOW_MS = 5 * 60_000;

/** @typedef {{time: number, lag: number, rate: number | undefined, done: number}} Sample */

export const fleet = {
  /** @type {import("./live.js").Live<Api.GetStatusResponse>} */
  status: { isStale: true, again: () => {} },
  /** By subscription; that of all is under the empty name. @type {Map<string, Sample[]>} */
  history: new Map(),
  heardAt: 0,
};

export const isDisconnected = () => Boolean(fleet.status.error) && !(fleet.status.cause instanceof Refusal);

/** @param {AbortSignal} closed */
export function follow(closed) {
  fleet.history = new Map();
  fleet.status = poll(closed, async (signal) => {
    const status = await call("ControlService/GetStatus", { brief: true }, { signal });
    fleet.heardAt = now();
    record(status, Date.now());
    return status;
  });
}

/** @type {(status: Api.GetStatusResponse, time: number) => void} */
const record = ({ subscriptions, sources }, time) => {
  const sourceLags = new Map(sources.map((source) => [source.name, source.lag_seconds ?? 0]));
  const recent = (/** @type {string} */ name) =>
    (fleet.history.get(name) ?? []).filter((sample) => sample.time > time - WINDOW_MS);
  /** @type {Sample} */
  const all = { time, lag: 0, rate: undefined, done: 0 };
  const history = new Map();
  for (const { name, source, lag_seconds, totals } of subscriptions) {
    const [samples, done] = [recent(name), (totals?.ledger?.applied ?? 0) + (totals?.loading_rows ?? 0)];
    const last = samples.at(-1);
    // A ledger reads as empty until the target's checkpoint has been read, which is no burst of changes.
    const rate = last && (last.done ? Math.max(0, done - last.done) / Math.max(0.1, (time - last.time) / 1000) : 0);
    const lag = Math.max(lag_seconds, sourceLags.get(source) ?? 0);
    history.set(name, [...samples, { time, lag, rate, done }]);
    all.lag = Math.max(all.lag, lag);
    if (rate !== undefined) all.rate = (all.rate ?? 0) + rate;
  }
  fleet.history = history.set("", [...recent(""), all]);
};
