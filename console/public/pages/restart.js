// Choosing a restart point, with what it would repeat or skip shown first.

import { call } from "../api.js";
import { h } from "../dom.js";
import { fleet } from "../fleet.js";
import { command, counted, moment, number, ZONE } from "../format.js";
import { onDemand, poll } from "../live.js";
import { button } from "../parts/action.js";
import { timeline } from "../parts/timeline.js";
import { ago, empty, failure, field, loading, pager, section, table, whenKnown } from "../parts/widgets.js";
import { lacks } from "../session.js";

/** @import {Child} from "../dom.js" */

const CHOICES = {
  earliest: ["Earliest", "As far back as the log goes"],
  timestamp: ["A time", "The first commit from then on"],
  token: ["A token", "Just after that change"],
  end: ["End of the log", "Skip all that is waiting"],
};

/** @type {(subscription: string, closed: AbortSignal) => import("../routes.js").View} */
export const restartPage = (subscription, closed) => {
  const [denied, tablePage] = [lacks({ role: "operator" }), pager(10)];
  let [choice, time, token] = ["", "", ""];

  const live = poll(closed, async (signal) => {
    const range = await call("RestartService/GetRestartPoint", { subscription }, { signal });
    const source = fleet.status.value?.subscriptions.find(({ name }) => name === subscription)?.source;
    const log = source ? await call("LogService/ListLog", { source }, { signal }) : undefined;
    return { range, segments: log?.segments ?? [] };
  });

  /** @returns {{point: Api.LogPoint, words: string[]} | undefined} */
  const chosen = () => {
    const date = new Date(time);
    if (choice === "earliest" || choice === "end") return { point: { [choice]: true }, words: [`--${choice}`] };
    if (choice === "token" && token.trim()) return { point: { token: token.trim() }, words: ["--token", token.trim()] };
    if (choice !== "timestamp" || Number.isNaN(date.getTime())) return undefined;
    return { point: { timestamp: date.getTime() * 1000 }, words: ["--timestamp", date.toISOString()] };
  };
  const plan = onDemand(closed, async (signal) => {
    const point = chosen()?.point;
    return point && call("RestartService/SetRestartPoint", { subscription, point, dry_run: true }, { signal });
  });

  /** @type {(microseconds: number) => void} */
  const pick = (microseconds) => {
    [choice, time] = ["timestamp", moment(microseconds).replace(" ", "T")];
    plan.again();
  };

  /** @type {(range: Api.GetRestartPointResponse) => Child} */
  const form = ({ earliest, latest }) => {
    const radios = Object.entries(CHOICES).map(([name, [title, hint]]) => {
      const onchange = () => {
        if (name === "timestamp" && !time && earliest && latest) {
          // The field holds whole seconds, and one before the log's start is refused.
          pick(Math.max((earliest.time + latest.time) / 2, Math.ceil(earliest.time / 1e6) * 1e6));
        }
        choice = name;
        plan.again();
      };
      const radio = h("input", { type: "radio", name: "point", checked: choice === name, onchange });
      return h("label.choice", {}, radio, h("span", {}, h("strong", {}, title), h("span.small.muted", {}, hint)));
    });
    const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => {
      if (choice === "token") token = target.value;
      else time = target.value;
      plan.again();
    };
    return h(
      "fieldset",
      { disabled: Boolean(denied) },
      h("legend", {}, denied || "Go on from"),
      h("div.choices", {}, radios),
      choice === "timestamp" &&
        field(`Time (${ZONE})`, h("input", { type: "datetime-local", step: 1, value: time, oninput })),
      choice === "token" && field("Token", h("input.wide", { spellcheck: "false", value: token, oninput })),
    );
  };

  /** @type {(answer: Api.SetRestartPointResponse, asked: {point: Api.LogPoint, words: string[]}) => Child} */
  const consequences = ({ tables, token, forward_only, passing_token, new_history }, asked) => {
    const sum = (/** @type {"applied_again" | "skipped"} */ name) => tables.reduce((sum, it) => sum + it[name], 0);
    const gap = tables.some(({ gap }) => gap) ? ", with all that the gap holds" : "";
    const reloaded = tables.filter(({ action }) => action === "refresh").length;
    const reloads = reloaded ? ` ${counted(reloaded, "table")} will be loaded again.` : "";
    const summary = `${counted(sum("applied_again"), "change")} will be applied again, and ${number(sum("skipped"))} skipped${gap}.${reloads}`;
    const run = async () => {
      // What was shown is what is set, however far the source has moved meanwhile.
      const request = { subscription, point: token ? { token } : asked.point, forward_only };
      const present = await call("RestartService/SetRestartPoint", { ...request, dry_run: true });
      const shown = new Map(tables.map(({ table, action }) => [table, action]));
      const isWorse = (/** @type {Api.TableRestart} */ { table, action }) =>
        action !== shown.get(table) && (action === "refresh" || (shown.get(table) === "skip" && action === "replay"));
      if (present.tables.some(isWorse)) {
        return {
          tone: /** @type {const} */ ("warn"),
          text: "Nothing was set: the subscription has moved past the point. Look again.",
        };
      }
      const { revision, subscription_stopped } = await call("RestartService/SetRestartPoint", request);
      choice = "";
      return { text: `It is at revision ${revision}.${subscription_stopped ? " It moves once it is started." : ""}` };
    };
    const line = command("restart-point", "set", subscription, ...asked.words);
    const [label, title] = ["Set the restart point", `Move ${subscription}`];
    const touched = tables.filter(({ action, reason }) => action !== "none" || reason);
    const row = (/** @type {Api.TableRestart} */ it) => ({
      key: it.table,
      cells: [it.table, [it.action, it.reason && `: ${it.reason}`], number(it.applied_again), number(it.skipped)],
    });
    return [
      h("p.note", { class: sum("skipped") || gap ? "warn" : undefined, role: "status" }, h("strong", {}, summary)),
      new_history && h("p", {}, "The source's history is broken. A new one begins where the source stands now."),
      passing_token &&
        h("p", {}, `The token lies inside a transaction, which is applied whole. ${passing_token} passes it.`),
      touched.length > 0 &&
        tablePage(touched, (first) => table(["Table", "What happens", "Again#", "Skipped#"], first.map(row))),
      h(
        "div.buttons",
        {},
        button({ label, title, consequence: summary, command: line, isFinal: true, run }, { isPrimary: true }),
      ),
    ];
  };

  /** @param {{range: Api.GetRestartPointResponse, segments: Api.LogSegment[]}} known */
  const view = ({ range, segments }) => {
    const { earliest, latest, revision, set_at, pending, applied_time, applied_token } = range;
    const asked = chosen();
    const answer = asked && !plan.isStale && !plan.error ? plan.value : undefined;
    const planned = answer && (answer.next_commit_time ?? latest?.time);
    const point = asked?.point.timestamp ?? planned;
    const reached = earliest && applied_token < earliest.token ? earliest : latest;
    const marks = { applied: applied_time ?? reached?.time ?? 0, point, pick: denied ? undefined : pick };
    return [
      section(
        "The retained log",
        earliest && latest
          ? timeline(earliest.time, latest.time, segments, marks)
          : empty("The change log is empty.", "Only its end is on offer."),
        set_at !== undefined && h("p.muted", {}, `Revision ${revision} was set `, ago(set_at), "."),
        pending && h("p.note.warn", {}, "The target has yet to go to the last restart point."),
        form(range),
      ),
      asked &&
        section(
          "What would happen",
          answer ? consequences(answer, asked) : plan.isStale ? loading("Counting…") : failure(plan.error),
        ),
    ];
  };
  return () => whenKnown(live, view);
};
