// Doing something: the button, the dialog that shows what follows and the command for it, and the outcome.

import { explain, Refusal } from "../api.js";
import { h, redraw } from "../dom.js";
import { isDisconnected } from "../fleet.js";
import { refreshAll } from "../live.js";
import { lacks } from "../session.js";
import { failure, snippet, warnings } from "./widgets.js";

/** @import {Child, Tag} from "../dom.js" */
/** @typedef {{text: string, tone?: "good" | "warn" | "bad", warnings?: string[]}} Outcome */
/**
 * @typedef {object} Action
 * @property {string} label
 * @property {string} title
 * @property {Child} consequence
 * @property {string} command Its equivalent on the command line.
 * @property {() => Promise<Outcome>} run
 * @property {import("../session.js").Need} [need] By default, an operator.
 * @property {boolean} [isFinal] It cannot be undone.
 */

/** @type {Action | undefined} */
let asked;
/** @type {Action | undefined} */
let running;
/** @type {(Outcome & {command: string}) | undefined} */
let outcome;
let refusal = "";

export function forgetActions() {
  [asked, outcome] = [undefined, undefined];
}

/**
 * @param {Action} action
 * @param {{isPrimary?: boolean, obstacle?: string, atOnce?: boolean}} options With `atOnce` there is no dialog, and
 * the page shows the command.
 * @returns {Tag}
 */
export function button(action, { isPrimary, obstacle, atOnce } = {}) {
  const why = lacks(action.need ?? { role: "operator" }) || (isDisconnected() ? "Disconnected." : obstacle);
  const onclick = () => {
    refusal = "";
    if (atOnce) perform(action);
    else asked = action;
  };
  const isBusy = Boolean(atOnce && running);
  const attributes = { type: "button", key: action.label, disabled: Boolean(why) || isBusy, onclick };
  const title = why || action.command;
  return h(
    "button.action",
    { ...attributes, title, class: isPrimary && "primary" },
    isBusy ? "Working…" : action.label,
  );
}

/** @param {Action} action */
async function perform(action) {
  [running, outcome, refusal] = [action, undefined, ""];
  try {
    outcome = { tone: "good", ...(await action.run()), command: action.command };
    if (asked === action) document.querySelector("dialog")?.close();
  } catch (error) {
    const text = explain(error) + (error instanceof Refusal ? "" : " It may still have been done: see the events.");
    if (asked === action) refusal = text;
    else outcome = { tone: "bad", text, command: action.command };
  }
  if (running === action) running = undefined;
  refreshAll();
  redraw();
}

export function dialog() {
  const action = asked;
  if (!action) return undefined;
  const onclose = () => {
    asked = undefined;
  };
  const isBusy = running === action;
  const mounted = (/** @type {HTMLDialogElement} */ element) => element.showModal();
  const confirm = { type: "button", disabled: isBusy, autofocus: !action.isFinal, onclick: () => perform(action) };
  const cancel = {
    type: "button",
    autofocus: action.isFinal,
    onclick: () => document.querySelector("dialog")?.close(),
  };
  return h(
    "dialog",
    { "aria-labelledby": "question", mounted, onclose },
    h("h2", { id: "question" }, action.title),
    h("div", {}, action.consequence),
    h("p.muted", {}, "On the command line:"),
    snippet(action.command),
    failure(refusal),
    h(
      "div.buttons.end",
      {},
      h("button", cancel, isBusy ? "Hide" : "Cancel"),
      h("button", { ...confirm, class: action.isFinal ? "danger" : "primary" }, isBusy ? "Working…" : action.label),
    ),
  );
}

export function notice() {
  const onclick = () => {
    outcome = undefined;
  };
  return h(
    "div.notices",
    { role: "status" },
    outcome &&
      h(
        "div.notice",
        { class: outcome.tone },
        h("div.spread", {}, h("strong", {}, outcome.text), h("button.quiet", { type: "button", onclick }, "Dismiss")),
        warnings(outcome.warnings ?? []),
        snippet(outcome.command),
      ),
  );
}
