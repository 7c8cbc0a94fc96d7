// What can be done to a subscription, its tables and its quarantine: each as a call, and as a command.

import { call } from "./api.js";
import { command, entries, option } from "./format.js";

/** @import {Action, Outcome} from "./parts/action.js" */

/** @type {(isStopped: boolean) => string} */
const once = (isStopped) => (isStopped ? " The subscription is stopped: start it for the work to begin." : "");

/** @type {(subscription: string) => Action} */
export const start = (subscription) => ({
  label: "Start",
  title: `Start ${subscription}`,
  consequence: "It goes on from where it stopped. If a fault stopped it and its cause remains, it stops again.",
  command: command("subscription", "start", subscription),
  run: async () => {
    await call("ControlService/StartSubscription", { subscription });
    return { text: `Started ${subscription}.` };
  },
});

/** @type {(subscription: string) => Action} */
export const stop = (subscription) => ({
  label: "Stop",
  title: `Stop ${subscription}`,
  consequence: "It writes no more. The change log keeps its changes until it is started again.",
  command: command("subscription", "stop", subscription),
  run: async () => {
    await call("ControlService/StopSubscription", { subscription });
    return { text: `Stopped ${subscription}.` };
  },
});

/** With no table, all of them. @type {(subscription: string, table: string, differential: boolean) => Action} */
export const refresh = (subscription, table, differential) => ({
  label: differential ? "Differential refresh" : "Refresh",
  title: `Refresh ${table || `every table of ${subscription}`}`,
  consequence: differential
    ? "Source and target are compared, and the rows that differ are written. Rows that only the target has are deleted. " +
      "A Kafka topic or an Iceberg history cannot be compared, and gets every row again."
    : "Every row on the target is replaced with the source's. Readers see the old rows until the new ones are there.",
  command: command("table", "refresh", subscription, table || "--all", ...(differential ? ["--differential"] : [])),
  run: async () => {
    const request = { subscription, tables: table ? [table] : [], all: !table, differential };
    const { warnings, subscription_stopped } = await call("ControlService/RefreshTables", request);
    return { text: `The refresh is recorded.${once(subscription_stopped)}`, warnings };
  },
});

/** @type {(subscription: string, table: string) => Action} */
export const park = (subscription, table) => ({
  label: "Park",
  title: `Park ${table}`,
  consequence: "The table takes no changes while the others flow. It can resume while the change log holds them.",
  command: command("table", "park", subscription, table),
  run: async () => {
    const { subscription_stopped } = await call("ControlService/ParkTable", { subscription, table });
    return { text: `Parked ${table}.${subscription_stopped ? " The subscription is stopped." : ""}` };
  },
});

/** @type {(subscription: string, table: string) => Action} */
export const resume = (subscription, table) => ({
  label: "Resume",
  title: `Resume ${table}`,
  consequence:
    "The table catches up from the change log. If it was parked during a load, or rewritten since, it is loaded again.",
  command: command("table", "resume", subscription, table),
  run: async () => {
    const { subscription_stopped } = await call("ControlService/ResumeTable", { subscription, table });
    return { text: `Resumed ${table}.${once(subscription_stopped)}` };
  },
});

/** @type {(part: Partial<Api.EntryFilter>) => Api.EntryFilter} */
const whole = (part) => ({ ids: [], table: "", column: "", reason: "", ...part });

/** @type {(filter: Api.EntryFilter) => string[]} */
const words = ({ ids, table, column, reason }) => [
  ...ids,
  ...option("--table", table),
  ...option("--column", column),
  ...option("--reason", reason),
];

/** @type {(edit: Api.Field) => string[]} */
const editWords = ({ column, text }) => {
  const name = /^\w+$/.test(column) ? column : `"${column.replaceAll('"', '""')}"`;
  return text === undefined ? ["--null", name] : ["--set", `${name}=${text}`];
};

/** @type {(answer: Api.RetryQuarantineResponse) => Outcome} */
const retried = ({ applied, failed, filtered, failures, closed }) => {
  const parts = [
    `Applied ${entries(applied)}.`,
    filtered && `The transform filtered ${filtered} of them.`,
    failed && `Still failing: ${entries(failed)}.`,
    closed.length && `Closed already: ${entries(closed.length)}.`,
  ];
  const warnings = [...new Set(failures.map(({ fault }) => `${fault?.code}: ${fault?.message}`))].slice(0, 3);
  return { text: parts.filter(Boolean).join(" "), tone: failed ? "warn" : "good", warnings };
};

/** @type {(subscription: string, what: string, filter: Partial<Api.EntryFilter>, edits?: Api.Field[]) => Action} */
export const retry = (subscription, what, filter, edits = []) => ({
  label: "Retry",
  title: `Retry ${what}`,
  consequence: "Each row goes through the present transform and mapping. One that still fails stays in quarantine.",
  command: command("quarantine", "retry", subscription, ...words(whole(filter)), ...edits.flatMap(editWords)),
  run: async () =>
    retried(await call("ControlService/RetryQuarantine", { subscription, filter: whole(filter), edits })),
});

/** @type {(subscription: string, what: string, filter: Partial<Api.EntryFilter>) => Action} */
export const discard = (subscription, what, filter) => ({
  label: "Discard",
  title: `Discard ${what}`,
  consequence: "Nothing is written, so the target differs from the source until the row changes or is refreshed.",
  command: command("quarantine", "discard", subscription, ...words(whole(filter))),
  isFinal: true,
  run: async () => {
    const { discarded } = await call("ControlService/DiscardQuarantine", { subscription, filter: whole(filter) });
    return { text: `Discarded ${entries(discarded)}.` };
  },
});
