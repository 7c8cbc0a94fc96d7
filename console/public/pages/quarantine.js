// The open entries, grouped by table, column and reason.

import { call } from "../api.js";
import { h } from "../dom.js";
import { entries } from "../format.js";
import { poll } from "../live.js";
import { discard, retry } from "../operations.js";
import { button } from "../parts/action.js";
import { faultCard } from "../parts/fault.js";
import { key, value } from "../parts/value.js";
import { ago, empty, pager, table, whenKnown } from "../parts/widgets.js";
import { within } from "../routes.js";
import { lacks } from "../session.js";

/** @import {Child} from "../dom.js" */
/** @typedef {{table: string, column: string, reason: string}} Group */

const PAGE_ENTRIES = 10;

/** @type {(fault: Api.Fault) => Group} */
const groupOf = ({ table, column, reason }) => ({ table, column, reason });

/** @type {(subscription: string, closed: AbortSignal) => import("../routes.js").View} */
export const quarantinePage = (subscription, closed) => {
  const groupPage = pager(10);
  /** The one group whose entries are listed, and where each page so far begins. */
  let [chosen, pages] = ["", [""]];

  const live = poll(closed, async (signal) => {
    const { groups } = await call("ControlService/SummarizeQuarantine", { subscription }, { signal });
    const faults = groups.flatMap(({ fault }) => fault ?? []);
    const fault = faults.find((fault) => JSON.stringify(groupOf(fault)) === chosen) ?? faults[0];
    if (!fault) return { groups };
    const shown = JSON.stringify(groupOf(fault));
    if (shown !== chosen) [chosen, pages] = [shown, [""]];
    const request = { subscription, ...groupOf(fault), page_size: PAGE_ENTRIES, page_token: pages.at(-1) };
    return { groups, shown, list: await call("ControlService/ListQuarantine", request, { signal }) };
  });

  /** @type {(group: string, starts: string[]) => () => void} */
  const turnTo = (group, starts) => () => {
    [chosen, pages] = [group, starts];
    live.again();
  };

  /** @type {(list: Api.ListQuarantineResponse) => Child} */
  const listed = ({ entries, next_page_token: next }) => [
    table(
      ["Entry", "Key", "Value at fault", "Opened#"],
      entries
        .filter(({ fault }) => fault && JSON.stringify(groupOf(fault)) === live.value?.shown)
        .map((entry) => row(subscription, entry)),
    ),
    (next || pages.length > 1) &&
      h(
        "div.buttons.end",
        {},
        h(
          "button",
          { type: "button", disabled: pages.length < 2, onclick: turnTo(chosen, pages.slice(0, -1)) },
          "Older",
        ),
        h("button", { type: "button", disabled: !next, onclick: turnTo(chosen, [...pages, next]) }, "Newer"),
      ),
  ];

  /** @type {(group: Api.EntryGroup, shown?: string, list?: Api.ListQuarantineResponse) => Child} */
  const card = ({ fault, entries: count, oldest_id: id, first_opened_at, last_opened_at }, shown, list) => {
    if (!fault) return undefined;
    const group = groupOf(fault);
    const place = fault.column ? `column ${fault.column} of ${fault.table}` : fault.table;
    const what = `every ${fault.reason} entry in ${place} (${entries(count)} so far)`;
    // A filter with no column matches any.
    const isAlike = (/** @type {Api.EntryGroup} */ { fault: other }) =>
      other?.column && other.table === fault.table && other.reason === fault.reason;
    const isMixed = !fault.column && live.value?.groups.some(isAlike);
    const obstacle = isMixed
      ? "It would take this table's other groups of that reason too. Deal with those first."
      : "";
    const name = JSON.stringify(group);
    const more = [
      h("p.muted", {}, `${entries(count)}. First `, ago(first_opened_at), ", last ", ago(last_opened_at), "."),
      list && name === shown && listed(list),
    ];
    const buttons = [
      name !== shown && h("button", { type: "button", onclick: turnTo(name, [""]) }, "List the entries"),
      button({ ...retry(subscription, what, group), label: "Retry the group" }),
      fault.class !== "decode" &&
        h("a.button", { href: within(subscription, ["transform"], group) }, "Fix with a transform"),
      button({ ...discard(subscription, what, group), label: "Discard the group" }, { obstacle }),
    ];
    const title = [fault.table, fault.column && [h("span.muted", {}, " column "), fault.column]];
    return h("div", { key: name }, faultCard(fault, { subscription, id, title, more, buttons }));
  };

  return () =>
    whenKnown(live, ({ groups, shown, list }) =>
      groups.length
        ? groupPage(groups, (first) => first.map((group) => card(group, shown, list)))
        : empty("The quarantine is empty.", "A row that the target cannot take is kept here while the rest flow."),
    );
};

/** @type {(subscription: string, entry: Api.QuarantineEntry) => {key: string, cells: Child[]}} */
const row = (subscription, { id, key: fields, at_fault, opened_at }) => {
  const hidden = lacks({ role: "viewer", rows: true }) && h("span.muted", {}, "hidden");
  const name = hidden ? `Entry ${id}` : h("a", { href: within(subscription, ["quarantine", id]) }, `Entry ${id}`);
  return {
    key: id,
    cells: [name, hidden || key(fields), hidden || (at_fault ? value(at_fault) : "–"), ago(opened_at)],
  };
};
