// Events, the newest first, as they happen.

import { explain, stream } from "../api.js";
import { h, redraw } from "../dom.js";
import { command, moment, option, ZONE } from "../format.js";
import { pause } from "../live.js";
import { empty, filter, pager, prose, snippet, table, whenKnown } from "../parts/widgets.js";
import { within } from "../routes.js";

const KEPT = 1000;

/** @type {(subscription: string, closed: AbortSignal) => import("../routes.js").View} */
export const eventsPage = (subscription, closed) => {
  const [search, page] = [filter("Filter events"), pager()];
  /** @type {import("../live.js").Live<Api.Event[]>} */
  const live = { isStale: true, again: () => {} };

  /** @type {(follow: boolean, signal: AbortSignal) => Promise<void>} */
  const read = async (follow, signal) => {
    const request = { subscription, after_id: live.value?.[0]?.id ?? 0, last: KEPT, follow };
    for await (const { events } of stream("ControlService/ListEvents", request, { signal })) {
      live.value = [...events.reverse(), ...(live.value ?? [])].slice(0, KEPT);
      redraw();
    }
    Object.assign(live, { value: live.value ?? [], error: undefined });
    redraw();
  };

  // A browser opens only six connections to a server, so a tab in the background gives its own back.
  let shown = new AbortController();
  document.addEventListener("visibilitychange", () => shown.abort(), { signal: closed });
  (async () => {
    while (!closed.aborted) {
      shown = new AbortController();
      const signal = AbortSignal.any([closed, shown.signal]);
      try {
        await read(false, signal);
        if (!document.hidden) await read(true, signal);
      } catch (error) {
        if (!signal.aborted) live.error = explain(error);
        redraw();
      }
      await pause(2000, signal);
    }
  })();

  /** @param {Api.Event[]} events */
  const view = (events) => {
    if (!events.length) return empty("Nothing has happened yet.", "Events appear here as they happen.");
    const matching = events.filter((it) => search.matches(it.kind, it.subscription, it.table, it.message, it.actor));
    const titles = [`Time (${ZONE})`, "Kind", "About", "What happened"];
    return [search.view(), page(matching, (first) => table(titles, first.map(row)))];
  };
  return () => [whenKnown(live, view), snippet(command("events", "--follow", ...option("-s", subscription)))];
};

/** @param {Api.Event} event */
function row({ id, time, kind, subscription, table, message, fault, state, actor }) {
  const tone = fault ? "bad" : ["stopped", "parked"].includes(state) && "warn";
  const about = [
    subscription ? h("a", { href: within(subscription) }, subscription) : "–",
    table && h("div", {}, table),
  ];
  const what = [prose(message), actor && h("span.muted", {}, ` by ${actor}`)];
  return { key: String(id), cells: [h("time", {}, moment(time)), h("span.badge", { class: tone }, kind), about, what] };
}
