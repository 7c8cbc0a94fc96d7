// The small pieces that every page is made of.

import { h, redraw } from "../dom.js";
import { isDisconnected } from "../fleet.js";
import { duration, moment, number, ZONE } from "../format.js";
import { now } from "../session.js";

/** @import {Child, Children, Tag} from "../dom.js" */

const PAGE_ROWS = 50;

/** @type {(text?: string) => Tag} */
export const loading = (text) => h("p.state.loading", { role: "status" }, text || "Loading…");

/** @type {(title: string, ...more: Children) => Tag} */
export const empty = (title, ...more) => h("div.state", {}, h("strong", {}, title), h("p", {}, more));

/** @type {(text: string | undefined) => Child} */
export const failure = (text) => text && h("p.note.bad", { key: "failure", role: "alert" }, prose(text));

/** @type {(texts: string[]) => Child} */
export const warnings = (texts) => texts.map((text) => h("p.note.warn", {}, prose(text)));

/** @type {<T>(live: import("../live.js").Live<T>, view: (value: T) => Child) => Child} */
export const whenKnown = ({ value, error }, view) => {
  if (value === undefined) return error ? failure(error) : loading();
  return [!isDisconnected() && failure(error), view(value)];
};

/** Spillway's own words, which have commands in backticks. @type {(text: string) => Child} */
export const prose = (text) => text.split(/`([^`]*)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));

/** @type {(verdicts: import("../trouble.js").Verdict[]) => Tag} */
export const badges = (verdicts) =>
  h(
    "span.badges",
    {},
    verdicts.map(({ tone, label }) => h("span.badge", { class: tone }, label)),
  );

/** @type {(microseconds: number) => Tag} */
export const ago = (microseconds) =>
  h("time", { title: `${moment(microseconds)} ${ZONE}` }, `${duration(Math.round((now() - microseconds) / 1e6))} ago`);

/** @type {(title: string, ...content: Children) => Tag} */
export const section = (title, ...content) => h("section", { key: title }, h("h2", {}, title), content);

/** @type {(label: string, items: {href: string, label: Child, isCurrent: boolean}[]) => Tag} */
export const tabs = (label, items) =>
  h(
    "nav.tabs",
    { "aria-label": label },
    items.map(({ href, label, isCurrent }) => h("a", { href, "aria-current": isCurrent && "page" }, label)),
  );

/** @type {(label: string, control: Child) => Tag} */
export const field = (label, control) => h("label.field", { key: label }, h("span", {}, label), control);

/** @type {(value: string, options: string[][], choose: (value: string) => void) => Tag} */
export const select = (value, options, choose) =>
  h(
    "select",
    { value, onchange: (event) => choose(event.target.value) },
    options.map(([value, label = value]) => h("option", { value }, label)),
  );

let copied = "";

/** Text to be copied. @type {(text: string) => Tag} */
export const snippet = (text) => {
  const onclick = async (/** @type {{target: Element}} */ { target }) => {
    getSelection()?.selectAllChildren(target.previousSibling ?? target);
    // There is no clipboard over plain HTTP from another machine. The text is then left selected.
    await navigator.clipboard?.writeText(text).then(() => {
      copied = text;
    }, console.warn);
    redraw();
  };
  const button = h("button.quiet", { type: "button", onclick }, copied === text ? "Copied" : "Copy");
  return h("div.snippet", {}, h("code", {}, text), button);
};

/**
 * A title that ends in `#` heads a column of numbers. On a narrow screen each row becomes a card.
 * @type {(titles: string[], rows: {key: string, cells: Child[], class?: string}[]) => Tag}
 */
export const table = (titles, rows) => {
  const columns = titles.map((title) => ({ label: title.replace(/#$/, ""), class: title.endsWith("#") && "number" }));
  const head = columns.map((column) => h("th", { scope: "col", class: column.class }, column.label));
  const cell = (/** @type {Child} */ content, /** @type {number} */ index) =>
    h("td", { class: columns[index].class, "data-label": columns[index].label }, h("div", {}, content));
  const body = rows.map((row) => h("tr", { key: row.key, class: row.class }, row.cells.map(cell)));
  return h(
    "div.table",
    { key: titles.join() },
    h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)),
  );
};

/** A box to type in, and whether names match it. @param {string} label */
export function filter(label, typed = "") {
  const oninput = (/** @type {{target: HTMLInputElement}} */ event) => {
    typed = event.target.value;
  };
  return {
    view: () => h("input.filter", { type: "search", "aria-label": label, placeholder: label, value: typed, oninput }),
    /** @type {(...names: string[]) => boolean} */
    matches: (...names) => names.some((name) => name.toLowerCase().includes(typed.trim().toLowerCase())),
  };
}

/** Draws only the first of many items, which is what keeps a page quick. */
export function pager(size = PAGE_ROWS) {
  let shown = size;
  const onclick = () => {
    shown += size;
  };
  /** @type {<T>(items: T[], view: (first: T[]) => Child) => Child} */
  const page = (items, view) => [
    items.length ? view(items.slice(0, shown)) : h("p.muted", {}, "Nothing matches."),
    items.length > shown &&
      h("button.more", { type: "button", onclick }, `Show more (${number(shown)} of ${number(items.length)} shown)`),
  ];
  return page;
}
