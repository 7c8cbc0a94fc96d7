// Every subscription, source and agent, the troubled ones first.

import { call } from "../api.js";
import { h } from "../dom.js";
import { fleet } from "../fleet.js";
import { bytes, counted, duration, number } from "../format.js";
import { poll } from "../live.js";
import { charts, LAG, RATE, sparkline } from "../parts/chart.js";
import { faultCard, problemCard, said } from "../parts/fault.js";
import { ago, badges, empty, filter, pager, prose, section, snippet, table, whenKnown } from "../parts/widgets.js";
import { within } from "../routes.js";
import { isTroubled, ofAgent, ofSource, ofSubscription, troubledFirst } from "../trouble.js";

/** @import {Child, Tag} from "../dom.js" */
/** @import {Verdict} from "../trouble.js" */

/** @typedef {Map<string, Api.EntryGroup[]>} Reasons */

const ALERTS = 6;
const APPLY = "spillway apply -f spillway.toml";

/** @type {(closed: AbortSignal) => import("../routes.js").View} */
export const fleetPage = (closed) => {
  const agents = poll(closed, (signal) => call("FleetService/ListAgents", {}, { signal }));
  /** Why the rows are there, for as many subscriptions as have a card at first. */
  const reasons = poll(closed, async (signal) => {
    const { subscriptions } =
      fleet.status.value ?? (await call("ControlService/GetStatus", { brief: true }, { signal }));
    const first = troubledFirst(subscriptions, ofSubscription).slice(0, ALERTS);
    /** @type {Reasons} */
    const found = new Map();
    for (const { item } of first.filter(({ item }) => item.totals?.quarantined)) {
      const { groups } = await call("ControlService/SummarizeQuarantine", { subscription: item.name }, { signal });
      found.set(item.name, groups);
    }
    return found;
  });
  const search = filter("Filter by name or label");
  const [alertPage, subscriptionPage, sourcePage, agentPage] = [pager(ALERTS), pager(25), pager(25), pager(25)];

  /** @param {Api.GetStatusResponse} status */
  const view = (status) => {
    if (!status.sources.length) {
      return empty("Nothing is declared yet.", "Declare a source, a target and a subscription:", snippet(APPLY));
    }
    const subscriptions = troubledFirst(status.subscriptions, ofSubscription);
    const sources = troubledFirst(status.sources, ofSource);
    const alerts = alertsOf(subscriptions, sources, reasons.value);
    const tables = status.subscriptions.reduce((sum, { totals }) => sum + (totals?.tables ?? 0), 0);
    const counts = [counted(sources.length, "source"), counted(subscriptions.length, "subscription")];
    return [
      h("p.muted", {}, [...counts, counted(tables, "table")].join(" · ")),
      alerts.length
        ? section(
            `Needs attention (${alerts.length})`,
            alertPage(alerts, (first) => first.map((draw) => draw())),
          )
        : h("p.note.good", {}, "Nothing needs attention."),
      charts(""),
      search.view(),
      section(
        "Subscriptions",
        subscriptionPage(
          subscriptions.filter(({ item }) => search.matches(item.name, item.source, item.target, ...labels(item))),
          (first) =>
            table(["Name", "State", "Route", "Tables#", "Pending#", "Lag#", "Applied#"], first.map(subscription)),
        ),
      ),
      section(
        "Sources",
        sourcePage(
          sources.filter(({ item }) => search.matches(item.name, ...labels(item))),
          (first) => table(["Name", "State", "Change log#", "Held at the source#", "Lag#"], first.map(source)),
        ),
      ),
      section(
        "Agents",
        whenKnown(agents, ({ agents }) =>
          agents.length
            ? agentPage(
                troubledFirst(agents, ofAgent).filter(({ item }) => search.matches(item.name, item.source)),
                (first) => table(["Name", "State", "Source", "Version", "Last heard#"], first.map(agent)),
              )
            : empty("No agent has connected."),
        ),
      ),
    ];
  };
  return () => [h("h1", {}, "Fleet"), whenKnown(fleet.status, view)];
};

/** @type {(item: {labels: Record<string, string>}) => string[]} */
const labels = (item) => Object.entries(item.labels).map((label) => label.join("="));

/**
 * @template T
 * @typedef {{item: T, verdicts: Verdict[]}} Judged
 */

/**
 * A source's outage shows in each of its subscriptions, so it has a card of its own only if none of them has one.
 * @type {(subscriptions: Judged<Api.SubscriptionStatus>[], sources: Judged<Api.SourceStatus>[], reasons?: Reasons) => (() => Child)[]}
 */
const alertsOf = (subscriptions, sources, reasons) => {
  const troubled = subscriptions.filter(({ verdicts }) => isTroubled(verdicts));
  const told = new Set(troubled.flatMap(({ item }) => [item.problem, item.fault].map((it) => it?.message)));
  const untold = sources.filter(({ item, verdicts }) => {
    const cause = item.fault ?? item.problem;
    return isTroubled(verdicts) && !(cause && told.has(cause.message));
  });
  const alerts = [
    ...troubled.map((it) => ({ ...it, draw: () => subscriptionAlert(it, reasons?.get(it.item.name)) })),
    ...untold.map((it) => ({ ...it, draw: () => sourceAlert(it) })),
  ];
  return troubledFirst(alerts, ({ verdicts }) => verdicts).map(({ item }) => item.draw);
};

/** @type {(judged: Judged<Api.SourceStatus>) => Tag} */
const sourceAlert = ({ item: { name, fault, problem }, verdicts }) => {
  const title = [`Source ${name} `, badges(verdicts)];
  if (fault) return faultCard(fault, { title });
  return problem ? problemCard(title, problem) : h("article.card.warn", {}, h("h3", {}, title));
};

/** @type {(judged: Judged<Api.SubscriptionStatus>, groups?: Api.EntryGroup[]) => Tag} */
const subscriptionAlert = ({ item: { name, state, fault, problem, tables, totals }, verdicts }, groups = []) => {
  /** @type {(fault: Api.Fault) => Child} */
  const coded = (fault) => [h("span.code", {}, fault.code), " ", prose(said(fault))];
  const causes = [
    fault ? coded(fault) : state === "stopped" && "An operator stopped it.",
    problem && prose(`${problem.message}${problem.fix && `. ${problem.fix}`}`),
    ...tables.slice(0, 3).map(({ name: table, fault, needs_refresh, quarantined }) => {
      const cause = fault ?? needs_refresh;
      const why = groups.find((group) => group.fault?.table === table)?.fault;
      const rows = h("a", { href: within(name, ["quarantine"]) }, `${counted(quarantined, "row")} in quarantine`);
      return [h("strong", {}, table), " ", cause ? coded(cause) : [rows, why && [" ", coded(why)]]];
    }),
  ];
  const isOnlyRows = !fault && !problem && totals?.quarantined && !totals.parked && !totals.stale;
  const href = within(name, isOnlyRows ? ["quarantine"] : []);
  return h(
    "article.card.alert",
    { key: name, class: verdicts[0].tone },
    h("div.spread", {}, h("h3", {}, `${name} `, badges(verdicts)), h("a.button.primary", { href }, "Resolve")),
    causes.map((cause) => cause && h("p", {}, cause)),
  );
};

/** @param {Judged<Api.SubscriptionStatus>} judged */
const subscription = ({ item: { name, source, target, totals }, verdicts }) => ({
  key: name,
  cells: [
    h("a", { href: within(name) }, name),
    badges(verdicts),
    `${source} → ${target}`,
    number(totals?.tables ?? 0),
    number(totals?.ledger?.pending ?? 0),
    sparkline(name, LAG),
    sparkline(name, RATE),
  ],
});

/** @param {Judged<Api.SourceStatus>} judged */
const source = ({ item: { name, controller, log_bytes, log_limit_bytes, held_bytes, lag_seconds }, verdicts }) => ({
  key: name,
  cells: [
    [name, controller && h("span.muted", {}, ` on ${controller}`)],
    badges(verdicts),
    `${bytes(log_bytes)} of ${bytes(log_limit_bytes)}`,
    held_bytes === undefined ? "–" : bytes(held_bytes),
    lag_seconds === undefined ? "–" : duration(lag_seconds),
  ],
});

/** @param {Judged<Api.Agent>} judged */
const agent = ({ item: { name, source, version, last_seen, instance }, verdicts }) => ({
  key: `${source} ${instance}`,
  cells: [name, badges(verdicts), source, version, ago(last_seen)],
});
