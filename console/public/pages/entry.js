// One quarantined row, with the value at fault marked, to be edited and retried.

import { call } from "../api.js";
import { h } from "../dom.js";
import { moment } from "../format.js";
import { onDemand, poll } from "../live.js";
import { discard, retry } from "../operations.js";
import { button } from "../parts/action.js";
import { faultCard, said } from "../parts/fault.js";
import { key, value } from "../parts/value.js";
import { empty, section, table, whenKnown } from "../parts/widgets.js";
import { within } from "../routes.js";
import { lacks } from "../session.js";

/** @import {Child} from "../dom.js" */

/** @type {(subscription: string, id: string, closed: AbortSignal) => import("../routes.js").View} */
export const entryPage = (subscription, id, closed) => {
  const denied = lacks({ role: "viewer", rows: true });
  if (denied) return () => empty("This row is hidden.", denied);

  const live = poll(closed, (signal) => call("ControlService/GetQuarantineEntry", { subscription, id }, { signal }));
  /** @type {Map<string, Api.Field>} */
  const edits = new Map();
  const filter = { ids: [id], table: "", column: "", reason: "" };
  const trial = onDemand(closed, async (signal) => {
    const request = { subscription, filter, edits: [...edits.values()], dry_run: true };
    return edits.size ? call("ControlService/RetryQuarantine", request, { signal }) : undefined;
  });

  /** @type {(column: string, edit?: {text?: string}) => void} */
  const change = (column, edit) => {
    if (edit) edits.set(column, { column, omitted: false, ...edit });
    else edits.delete(column);
    trial.again();
  };

  /** @type {(field: Api.Field) => Child} */
  const controls = ({ column, text = "" }) => {
    const edit = edits.get(column);
    /** @type {(label: string, edit?: {text?: string}) => Child} */
    const choice = (label, edit) =>
      h("button", { type: "button", "aria-label": `${label}: ${column}`, onclick: () => change(column, edit) }, label);
    if (!edit) return h("div.buttons.compact", {}, choice("Edit", { text }), choice("Set NULL", {}));
    const input = h("textarea.value", {
      "aria-label": `New value of ${column}`,
      rows: 1,
      spellcheck: "false",
      value: edit.text,
      mounted: (element) => element.select(),
      oninput: (event) => change(column, { text: event.target.value }),
    });
    return h("div.buttons.compact", {}, edit.text === undefined ? value(edit) : input, choice("Undo"));
  };

  const verdict = () => {
    if (trial.isStale) return h("p.note", {}, "Trying the edited row…");
    if (trial.value?.filtered) return h("p.note.warn", {}, "The transform would filter the edited row out.");
    const fault = trial.value?.failures[0]?.fault;
    const refusal = trial.error ?? (fault && said(fault));
    return h("p.note", { class: refusal ? "warn" : "good" }, refusal ?? "The edited row fits the target.");
  };

  /** @type {(fault: Api.Fault, row: Api.Field[]) => Child} */
  const repair = (fault, row) => {
    const mayEdit = !lacks({ role: "operator" });
    const rows = row.map((field) => {
      const isAtFault = field.column === fault.column;
      const name = [field.column, isAtFault && h("span.badge.bad", {}, "at fault")];
      const cells = [name, value(field), ...(mayEdit ? [controls(field)] : [])];
      return { key: field.column, class: isAtFault ? "at-fault" : undefined, cells };
    });
    const plain = retry(subscription, `entry ${id}`, filter, [...edits.values()]);
    const consequence = [
      "The row is tried with ",
      key([...edits.values()]),
      ", through the transform if there is one. The source stays as it is.",
    ];
    const action = edits.size ? { ...plain, label: "Retry with edits", consequence, isFinal: true } : plain;
    return [
      rows.length > 0 && table(["Column", "Value at the source", ...(mayEdit ? ["Write instead"] : [])], rows),
      h("div", { key: "verdict", role: "status" }, edits.size > 0 && verdict()),
      h("div.buttons", {}, button(action, { isPrimary: true }), button(discard(subscription, `entry ${id}`, filter))),
    ];
  };

  /** @param {Api.GetQuarantineEntryResponse} answer */
  const view = ({ entry, row, held_key, history, raw }) => {
    if (!entry?.fault) return undefined;
    const more = [
      held_key.length > 0 && h("p.muted", {}, "The target holds an older version under ", key(held_key), "."),
      raw !== undefined && h("p", {}, "The log's record: ", value({ column: "", omitted: false, text: decoded(raw) })),
      repair(entry.fault, row),
    ];
    const title = `Entry ${id} of ${entry.fault.table}`;
    const steps = history.map(({ time, what, reason }, index) => ({
      key: `${index}`,
      cells: [moment(time), what, reason || "–"],
    }));
    return [
      entry.state === "open"
        ? faultCard(entry.fault, { subscription, id, title, more })
        : h("p.note.good", {}, `${title} is closed: ${entry.state}. Its row is no longer kept.`),
      section("History", table(["Time", "What", "Reason"], steps)),
    ];
  };
  const back = h("p", {}, h("a", { href: within(subscription, ["quarantine"]) }, "← All entries"));
  return () => [back, whenKnown(live, view)];
};

/** @type {(base64: string) => string} */
const decoded = (base64) => new TextDecoder().decode(Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0)));
