// The head and the tabs that a subscription's pages share.

import { h } from "../dom.js";
import { fleet } from "../fleet.js";
import { number } from "../format.js";
import { start, stop } from "../operations.js";
import { button } from "../parts/action.js";
import { badges, empty, tabs, whenKnown } from "../parts/widgets.js";
import { link, within } from "../routes.js";
import { ofSubscription } from "../trouble.js";
import { entryPage } from "./entry.js";
import { eventsPage } from "./events.js";
import { policyPage } from "./policy.js";
import { quarantinePage } from "./quarantine.js";
import { restartPage } from "./restart.js";
import { tablesPage } from "./tables.js";
import { transformPage } from "./transform.js";

const TABS = {
  "": "Tables",
  quarantine: "Quarantine",
  transform: "Transform",
  policy: "Policy",
  restart: "Restart point",
  events: "Events",
};

/** @type {(name: string, route: import("../routes.js").Route, closed: AbortSignal) => import("../routes.js").View} */
export const subscriptionPage = (name, { path: [tab = "", id], query }, closed) => {
  const pages = new Map([
    ["", () => tablesPage(name, closed)],
    ["quarantine", () => (id ? entryPage(name, id, closed) : quarantinePage(name, closed))],
    ["transform", () => transformPage(name, query, closed)],
    ["policy", () => policyPage(name, closed)],
    ["restart", () => restartPage(name, closed)],
    ["events", () => eventsPage(name, closed)],
  ]);
  const page = pages.get(tab)?.() ?? (() => empty("There is no such page."));
  return () =>
    whenKnown(fleet.status, ({ subscriptions }) => {
      const status = subscriptions.find((subscription) => subscription.name === name);
      if (!status) return empty(`There is no subscription ${name}.`, h("a", { href: link([]) }, "Go to the fleet"));
      const open = status.totals?.quarantined ?? 0;
      const items = Object.entries(TABS).map(([path, title]) => ({
        href: within(name, path ? [path] : []),
        label: [title, path === "quarantine" && open > 0 && h("span.count", {}, number(open))],
        isCurrent: path === tab,
      }));
      return [
        h(
          "div.spread",
          { key: "head" },
          h("h1", {}, `${name} `, badges(ofSubscription(status))),
          status.state === "stopped" ? button(start(name), { isPrimary: true }) : button(stop(name)),
        ),
        h("p.muted", { key: "route" }, `${status.source} → ${status.target}`),
        tabs("Subscription", items),
        h("div", { key: "page" }, page()),
      ];
    });
};
