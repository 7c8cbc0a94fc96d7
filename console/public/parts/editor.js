// A text area over a highlighted copy of its text, so that typing, undo and screen readers are the browser's own.

import { h } from "../dom.js";

/** @import {Child, Tag} from "../dom.js" */

const INDENT = "    ";
const TOKEN = new RegExp(
  [
    /(?<comment>#.*)/,
    /(?<string>"""[\s\S]*?(?:"""|$)|'''[\s\S]*?(?:'''|$)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?)/,
    /(?<keyword>\b(?:and|break|continue|def|elif|else|for|from|if|import|in|is|lambda|not|or|pass|raise|return|while)\b)/,
    /(?<constant>\b(?:None|True|False|\d[\w.]*)\b)/,
    /(?<call>\b\w+(?=\())/,
    /\w+|\s+|./,
  ]
    .map((part) => part.source)
    .join("|"),
  "g",
);

/** @type {(code: string) => Child[][]} */
const highlighted = (code) => {
  /** @type {Child[][]} */
  const lines = [[]];
  for (const { 0: text, groups = {} } of code.matchAll(TOKEN)) {
    const kind = Object.keys(groups).find((name) => groups[name]);
    text.split("\n").forEach((part, index) => {
      if (index) lines.push([]);
      lines.at(-1)?.push(kind ? h("span", { class: kind }, part) : part);
    });
  }
  return lines;
};

let mayLeave = false;

/** Tab indents, except straight after Escape. @param {KeyboardEvent & {target: HTMLTextAreaElement}} event */
function onkeydown(event) {
  const { value, selectionStart, selectionEnd } = event.target;
  const before = value.slice(0, selectionStart).split("\n").at(-1) ?? "";
  const isPlain = !(event.shiftKey || event.ctrlKey || event.metaKey || event.altKey || event.isComposing);
  let typed = "";
  if (event.key === "Tab" && !mayLeave && selectionStart === selectionEnd) typed = INDENT;
  if (event.key === "Enter") typed = `\n${before.match(/^ */)}${before.trimEnd().endsWith(":") ? INDENT : ""}`;
  mayLeave = event.key === "Escape";
  // No other way of inserting text keeps the history of undo.
  if (typed && isPlain && document.execCommand("insertText", false, typed)) event.preventDefault();
}

/**
 * @param {string} code
 * @param {Map<number, string>} errors By line, from 1.
 * @param {((code: string) => void) | undefined} change Absent if it is only to be read.
 * @returns {Tag}
 */
export function editor(code, errors, change) {
  const lines = highlighted(code).map((parts, index) => {
    const error = errors.get(index + 1);
    return h("div", { class: error && "wrong", "data-line": index + 1 }, parts, error && h("span.why", {}, error));
  });
  const area = h("textarea", {
    "aria-label": "Transform",
    "aria-describedby": "editor-keys",
    "aria-invalid": String(errors.size > 0),
    spellcheck: "false",
    autocapitalize: "off",
    wrap: "off",
    value: code,
    readonly: !change,
    oninput: (event) => change?.(event.target.value),
    onkeydown: change && onkeydown,
  });
  return h(
    "div",
    { key: "editor" },
    h("div.editor", {}, h("div.sheet", {}, h("pre", { "aria-hidden": "true" }, lines), area)),
    h("p.muted.small", { id: "editor-keys" }, change && "Tab indents. Press Escape and then Tab to leave the editor."),
  );
}
