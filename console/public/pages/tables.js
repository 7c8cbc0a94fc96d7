// A subscription's faults, and each table's state, ledger and load.

import { call } from "../api.js";
import { h } from "../dom.js";
import { counted, duration, moment, number } from "../format.js";
import { poll } from "../live.js";
import { park, refresh, resume, start } from "../operations.js";
import { button } from "../parts/action.js";
import { charts } from "../parts/chart.js";
import { faultCard, problemCard } from "../parts/fault.js";
import { ago, badges, empty, filter, pager, section, table, warnings, whenKnown } from "../parts/widgets.js";
import { within } from "../routes.js";
import { ofTable, troubledFirst } from "../trouble.js";

/** @import {Child} from "../dom.js" */

/** @type {(keyof Api.Ledger)[]} */
const LEDGER = ["captured", "applied", "quarantined", "filtered", "ignored", "covered", "pending"];
const TITLES = LEDGER.map((name) => `${name[0].toUpperCase()}${name.slice(1)}#`);

/** @type {(name: string, closed: AbortSignal) => import("../routes.js").View} */
export const tablesPage = (name, closed) => {
  const live = poll(closed, (signal) => call("ControlService/GetStatus", { subscription: name }, { signal }));
  const [search, faultPage, warningPage, tablePage] = [filter("Filter tables"), pager(5), pager(3), pager()];

  /** @param {Api.GetStatusResponse} answer */
  const view = ({ subscriptions: [status] }) => {
    const { fault, problem, tables } = status;
    const faulty = tables.filter((table) => table.fault ?? table.needs_refresh);
    const open = faulty.length + (fault ? 1 : 0) === 1;
    const shown = troubledFirst(tables, ofTable).filter(({ item }) => search.matches(item.name));
    return [
      problem && problemCard("Changes are not flowing", problem),
      fault && stoppedBy(status, fault, open),
      faulty.length > 0 && faultPage(faulty, (first) => first.map((table) => tableFault(name, table, open))),
      status.warnings.length > 0 && warningPage(status.warnings, warnings),
      charts(name),
      tables.length
        ? section(
            "Tables",
            search.view(),
            tablePage(shown, (first) =>
              table(
                ["Table", "State", ...TITLES, "Actions"],
                first.map(({ item, verdicts }) => row(name, item, verdicts)),
              ),
            ),
            h("p.muted.small", {}, "Captured is the sum of the other six. Quarantined counts closed entries too."),
          )
        : empty("No tables yet.", "They appear once an agent has described the source."),
    ];
  };
  return () => whenKnown(live, view);
};

/** @type {(status: Api.SubscriptionStatus, fault: Api.Fault, open: boolean) => Child} */
const stoppedBy = ({ name, tables }, fault, open) => {
  const table = tables.find((table) => table.name === fault.table);
  const buttons = [
    button(refresh(name, fault.table, true)),
    button(refresh(name, fault.table, false)),
    table && table.state !== "parked" && button(park(name, table.name)),
    button(start(name)),
    h("a.button", { href: within(name, ["policy"]) }, "Change the policy"),
  ];
  const title = fault.table ? `Stopped at ${fault.table}` : "Stopped";
  return faultCard(fault, { subscription: name, title, buttons, open });
};

/** @type {(subscription: string, table: Api.TableStatus, open: boolean) => Child} */
const tableFault = (subscription, { name, fault, needs_refresh, parking }, open) => {
  const canResume = parking?.comeback === "resume";
  const buttons = [
    canResume && button(resume(subscription, name), { isPrimary: true }),
    button(refresh(subscription, name, true), { isPrimary: !canResume && parking?.comeback !== "automatic" }),
    button(refresh(subscription, name, false)),
    !parking && button(park(subscription, name)),
  ];
  const more =
    parking &&
    h(
      "p.muted",
      {},
      ["Parked ", ago(parking.since), ". "],
      parking.resumable_until !== undefined && `It can resume until ${moment(parking.resumable_until)}. `,
      parking.deletes_withheld > 0 && `The target has not seen ${counted(parking.deletes_withheld, "delete")}.`,
    );
  const [cause, title] = [fault ?? needs_refresh, `${name} ${parking ? "is parked" : "needs a refresh"}`];
  return cause && faultCard(cause, { subscription, title, more, buttons, open });
};

/** @type {(table: Api.TableStatus) => Child} */
const progress = ({ load, refresh_cause, last_refresh, state }) => {
  if (load) {
    const isKnown = load.estimated_rows > 0 && load.rows <= load.estimated_rows;
    const share = isKnown ? { max: load.estimated_rows, value: load.rows } : {};
    const rows = `${number(load.rows)}${isKnown ? ` of about ${number(load.estimated_rows)}` : ""} rows`;
    const bar = h("progress", { key: String(isKnown), "aria-label": "Load", ...share });
    return h("div.small.muted", { title: refresh_cause }, bar, `${load.step}: ${rows}`);
  }
  if (state === "refreshing") return h("div.small.muted", {}, refresh_cause || "waiting for its turn");
  if (!last_refresh) return undefined;
  const { finished_at, seconds, rows, inserted, updated, deleted } = last_refresh;
  const title = `${counted(rows, "row")} in ${duration(seconds)}: ${inserted} inserted, ${updated} updated, ${deleted} deleted`;
  return h("div.small.muted", { title }, "loaded ", ago(finished_at));
};

/**
 * @param {string} subscription
 * @param {Api.TableStatus} status
 * @param {import("../trouble.js").Verdict[]} verdicts
 */
function row(subscription, status, verdicts) {
  const { name, ledger, state, quarantined, parking } = status;
  const counts = LEDGER.map((count) => h("span", { class: !ledger?.[count] && "muted" }, number(ledger?.[count] ?? 0)));
  const buttons = [
    button({ ...refresh(subscription, name, true), label: "Diff. refresh" }),
    button(refresh(subscription, name, false)),
    state !== "parked" && button(park(subscription, name)),
    parking?.comeback === "resume" && button(resume(subscription, name)),
  ];
  const shown = quarantined
    ? h("a", { href: within(subscription, ["quarantine"]) }, badges(verdicts))
    : badges(verdicts);
  const drift = ledger?.drift ? h("div.small.muted", {}, `${counted(ledger.drift, "change")} met drift`) : undefined;
  return {
    key: name,
    cells: [name, [shown, progress(status), drift], ...counts, h("div.buttons.compact", {}, buttons)],
  };
}
