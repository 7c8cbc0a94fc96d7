// What is wrong with a subscription, a source or a table, and how badly. No I/O.

import { counted, duration } from "./format.js";

/** @typedef {"bad" | "warn" | "busy" | "good"} Tone */
/** @typedef {{tone: Tone, label: string}} Verdict */

const LAGGING_SECONDS = 60;
const FILLING_SECONDS = 6 * 3600;
/** @type {Tone[]} */
const WORST_FIRST = ["bad", "warn", "busy", "good"];

/** @type {(findings: [unknown, Tone, string][], otherwise: string) => Verdict[]} */
const found = (findings, otherwise) => {
  const verdicts = findings.filter(([holds]) => holds).map(([, tone, label]) => ({ tone, label }));
  return verdicts.length ? verdicts : [{ tone: "good", label: otherwise }];
};

/** The worst first. @type {(subscription: Api.SubscriptionStatus) => Verdict[]} */
export const ofSubscription = ({ state, fault, problem, lag_seconds, totals }) =>
  found(
    [
      [state === "unknown", "bad", "unknown"],
      [state === "stopped", fault ? "bad" : "warn", "stopped"],
      [state === "running" && problem, "bad", "retrying"],
      [totals?.parked, "warn", `${counted(totals?.parked ?? 0, "table")} parked`],
      [totals?.quarantined, "warn", `${counted(totals?.quarantined ?? 0, "row")} quarantined`],
      [totals?.stale, "warn", `${counted(totals?.stale ?? 0, "table")} to refresh`],
      [lag_seconds >= LAGGING_SECONDS, "warn", `${duration(lag_seconds)} behind`],
      [totals?.refreshing, "busy", `${counted(totals?.refreshing ?? 0, "table")} loading`],
    ],
    "running",
  );

/** @type {(source: Api.SourceStatus) => Verdict[]} */
export const ofSource = ({ state, problem, seconds_until_full = Infinity, lag_seconds = 0 }) =>
  found(
    [
      [state === "waiting", "bad", "no agent"],
      [["broken", "holding", "unknown"].includes(state), "bad", state],
      [["connecting", "mining", "idle"].includes(state) && problem, "bad", "retrying"],
      [seconds_until_full < FILLING_SECONDS, "warn", `log full in ${duration(seconds_until_full)}`],
      [lag_seconds >= LAGGING_SECONDS, "warn", `${duration(lag_seconds)} behind`],
      [state === "connecting" && !problem, "busy", state],
    ],
    state,
  );

/** @type {(agent: Api.Agent) => Verdict[]} */
export const ofAgent = ({ state }) =>
  found(
    [
      [state === "retrying", "bad", state],
      [state === "gone", "warn", state],
    ],
    state,
  );

/** @type {(table: Api.TableStatus) => Verdict[]} */
export const ofTable = ({ state, quarantined, needs_refresh }) =>
  found(
    [
      [state === "parked", "bad", state],
      [quarantined, "warn", `${counted(quarantined, "row")} quarantined`],
      [needs_refresh, "warn", "needs a refresh"],
      [state === "refreshing", "busy", state],
    ],
    state,
  );

/** @type {(verdicts: Verdict[]) => boolean} */
export const isTroubled = ([{ tone }]) => tone === "bad" || tone === "warn";

/**
 * Those of a rank keep their order.
 * @type {<T>(items: T[], judge: (item: T) => Verdict[]) => {item: T, verdicts: Verdict[]}[]}
 */
export const troubledFirst = (items, judge) =>
  items
    .map((item) => ({ item, verdicts: judge(item) }))
    .sort((one, other) => WORST_FIRST.indexOf(one.verdicts[0].tone) - WORST_FIRST.indexOf(other.verdicts[0].tone));
