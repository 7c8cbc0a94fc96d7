// The rules, and for a subscription the action in force for each table and class.

import { call } from "../api.js";
import { h } from "../dom.js";
import { fleet } from "../fleet.js";
import { command, option } from "../format.js";
import { poll } from "../live.js";
import { button } from "../parts/action.js";
import { ago, field, filter, pager, section, select, table, warnings, whenKnown } from "../parts/widgets.js";
import { within } from "../routes.js";
import { lacks, session } from "../session.js";

/** @import {Child} from "../dom.js" */
/** @import {Action} from "../parts/action.js" */
/** @typedef {{class: string, action: string, subscription: string, table: string}} Rule */

/** @type {Record<string, string>} */
const LEVELS = {
  subscription_table: "subscription + table",
  subscription: "subscription",
  table: "table",
  instance: "instance",
  default: "default",
};

/** @type {(rule: Rule) => string} */
const scope = ({ subscription, table }) => `${table || "every table"} in ${subscription || "every subscription"}`;

/** @type {(rule: Rule) => string[]} */
const options = ({ subscription, table }) => [...option("-s", subscription), ...option("-t", table)];

/** @type {(name: string) => Api.ActionEffect[]} */
const actionsOf = (name) => session.catalogue.classes.find((known) => known.name === name)?.actions ?? [];

/** @type {(rule: Rule) => Action} */
const set = (rule) => ({
  label: "Set",
  title: `${rule.class} → ${rule.action}, for ${scope(rule)}`,
  consequence: actionsOf(rule.class).find(({ name }) => name === rule.action)?.effect,
  command: command("policy", "set", rule.class, rule.action, ...options(rule)),
  run: async () => {
    const { warnings } = await call("ControlService/SetPolicy", { rule: { ...rule, origin: "", set_at: 0 } });
    return { text: "The rule is in force.", warnings };
  },
});

/** @type {(rule: Rule) => Action} */
const clear = (rule) => ({
  label: "Clear",
  title: `Clear the rule on ${rule.class} for ${scope(rule)}`,
  consequence: "The next most specific rule applies in its place.",
  command: command("policy", "clear", rule.class, ...options(rule)),
  run: async () => {
    const request = { class: rule.class, subscription: rule.subscription, table: rule.table };
    const { now, warnings } = await call("ControlService/ClearPolicy", request);
    return { text: `Cleared. The action is now ${now?.rule?.action}.`, warnings };
  },
});

/** With no subscription, that of all. @type {(subscription: string, closed: AbortSignal) => import("../routes.js").View} */
export const policyPage = (subscription, closed) => {
  const request = { subscription, by_table: Boolean(subscription) };
  const live = poll(closed, (signal) => call("ControlService/ListPolicy", request, { signal }));
  const [search, tablePage, rulePage] = [filter("Filter tables"), pager(25), pager()];
  /** @type {Rule} */
  const draft = { class: "value", action: "quarantine", subscription, table: "" };

  const form = () => {
    const classes = session.catalogue.classes.map(({ name }) => [name]);
    const actions = actionsOf(draft.class);
    const names = subscription ? [subscription] : (fleet.status.value?.subscriptions ?? []).map(({ name }) => name);
    const change = (/** @type {Partial<Rule>} */ part) => Object.assign(draft, part);
    const oninput = (/** @type {{target: HTMLInputElement}} */ event) => change({ table: event.target.value });
    const controls = {
      Class: select(draft.class, classes, (name) => change({ class: name, action: actionsOf(name)[0].name })),
      Action: select(
        draft.action,
        actions.map(({ name }) => [name]),
        (action) => change({ action }),
      ),
      Subscription: select(draft.subscription, [["", "any"], ...names.map((name) => [name])], (subscription) =>
        change({ subscription }),
      ),
      Table: h("input", { placeholder: "any, or schema.table", value: draft.table, oninput }),
    };
    return h(
      "div.card",
      { id: "rule" },
      h(
        "div.buttons",
        {},
        Object.entries(controls).map(([label, control]) => field(label, control)),
        button(set({ ...draft, table: draft.table.trim() }), { isPrimary: true }),
      ),
      h("p.muted", {}, actions.find(({ name }) => name === draft.action)?.effect),
    );
  };

  /** A cell fills the form with the rule that would change it. @type {(table: string, ranked: Api.RankedRule) => Child} */
  const cell = (table, { rule, level }) => {
    if (!rule) return undefined;
    const onclick = () => {
      Object.assign(draft, { class: rule.class, action: rule.action, subscription, table });
      /** @type {HTMLElement} */ (document.querySelectorAll("#rule select")[1]).focus();
    };
    const [title, disabled] = [`From the rule for ${scope(rule)}`, Boolean(lacks({ role: "operator" }))];
    const attributes = { type: "button", title, disabled, onclick, class: level !== "default" && "set" };
    return h("button.cell", attributes, rule.action, h("span.small.muted", {}, LEVELS[level]));
  };

  /** @param {Api.ListPolicyResponse} list */
  const inForce = ({ rules, tables }) =>
    section(
      "In force",
      search.view(),
      tablePage(
        tables.filter(({ table }) => search.matches(table)),
        (first) =>
          table(
            ["Table", ...session.catalogue.classes.map(({ name }) => name)],
            first.map((it) => ({
              key: it.table,
              cells: [it.table, ...it.rules.map((at) => cell(it.table, rules[at]))],
            })),
          ),
      ),
    );

  /** @param {Api.ListPolicyResponse} list */
  const view = (list) => {
    // For a subscription the defaults are in plain sight already.
    const rules = list.rules.filter(({ level }) => !subscription || level !== "default");
    const titles = ["Class", "Action", "Subscription", "Table", "Set by", "Actions"];
    return [
      warnings(list.warnings),
      subscription && inForce(list),
      section("Set a rule", form()),
      section(
        "Rules",
        h("p.muted", {}, `The most specific wins: ${Object.values(LEVELS).join(", then ")}.`),
        rules.length ? rulePage(rules, (first) => table(titles, first.flatMap(row))) : h("p", {}, "None is set."),
      ),
    ];
  };
  return () => whenKnown(live, view);
};

/** @type {(ranked: Api.RankedRule) => {key: string, cells: Child[]}[]} */
const row = ({ rule, level }) => {
  if (!rule) return [];
  const where = rule.subscription ? h("a", { href: within(rule.subscription, ["policy"]) }, rule.subscription) : "any";
  const origin = level === "default" ? h("span.muted", {}, "default") : [`${rule.origin}, `, ago(rule.set_at)];
  const buttons = level !== "default" && h("div.buttons.compact", {}, button(clear(rule)));
  const cells = [rule.class, rule.action, where, rule.table || "any", origin, buttons];
  return [{ key: `${rule.class} ${scope(rule)} ${level}`, cells }];
};
