// A fault or an outage: what was seen, what to do, the runbook, and the buttons that resolve it.

import { h } from "../dom.js";
import { quoted } from "../format.js";
import { session } from "../session.js";
import { prose, snippet } from "./widgets.js";

/** @import {Child, Tag} from "../dom.js" */
/** @typedef {{subscription?: string, id?: string, title?: Child, more?: Child, buttons?: Child, open?: boolean}} Setting */

const HELD_UP = " This row was not quarantined, so it has no entry, and correcting it also takes a refresh.";

/** Its message, less the pointer to a command for what the console shows itself. @type {(fault: Api.Fault) => string} */
export const said = ({ message }) => message.replace(/ The \w+ is withheld; `spillway quarantine show .*/, "");

/** @type {(fault: Api.Fault, setting?: Setting) => Tag} */
export const faultCard = (fault, { subscription = "", id = "", title, more, buttons, open } = {}) =>
  h(
    "article.card.fault",
    { key: `${fault.table} ${fault.reason}`, class: id ? "warn" : "bad" },
    h("div.spread", {}, h("h3", {}, title ?? fault.table), h("span.code", {}, `${fault.code} ${fault.reason}`)),
    h("p", {}, prose(said(fault))),
    h("p", {}, h("strong", {}, "Next: "), prose(fault.next_step)),
    fault.sql.map(snippet),
    more,
    buttons && h("div.buttons", {}, buttons),
    runbook(fault, { SUB: subscription, TABLE: fault.table, COLUMN: fault.column, ID: id }, open),
  );

/** @type {(title: Child, problem: Api.Problem) => Tag} */
export const problemCard = (title, { message, fix }) =>
  h(
    "article.card.bad",
    {},
    h("div.spread", {}, h("h3", {}, title), h("span.code", {}, "outage")),
    h("p", {}, prose(message)),
    h("p", {}, h("strong", {}, "Next: "), prose(fix || "Spillway keeps trying, and goes on by itself.")),
  );

/** @type {(fault: Api.Fault, names: Record<string, string>, open?: boolean) => Child} */
const runbook = (fault, names, open) => {
  const book = session.catalogue.runbooks.find(({ reason }) => reason === fault.reason);
  // In SQL, only names that need no quoting are filled in.
  const filled = (/** @type {string} */ text) =>
    text.startsWith("spillway ")
      ? text.replace(/(?<= )(SUB|TABLE|COLUMN|ID)(?= |$)/g, (word) => quoted(names[word] || word))
      : text.replace(/'(TABLE|COLUMN)'/g, (all, word) =>
          /^[a-z_][a-z\d_.]*$/.test(names[word]) ? `'${names[word]}'` : all,
        );
  const isHeldUp = !names.ID && ["value", "rejected", "transform"].includes(fault.class);
  const words = (/** @type {string} */ text) =>
    text.split("`").map((part, index) => (index % 2 ? h("code", {}, filled(part)) : part));
  const part = (/** @type {string} */ title, /** @type {Child} */ body) => [h("dt", {}, title), h("dd", {}, body)];
  return (
    book &&
    h(
      "details.runbook",
      { open },
      h("summary", {}, "Runbook"),
      h(
        "dl",
        {},
        part("Observed", words(book.observed)),
        part("Why Spillway did not carry on", words(book.why)),
        part(
          "Confirm",
          book.confirm.map(({ lead, command }) => [h("p", {}, words(lead)), snippet(filled(command))]),
        ),
        part("Recover", [words(book.recover), isHeldUp && h("strong", {}, HELD_UP)]),
      ),
    )
  );
};
