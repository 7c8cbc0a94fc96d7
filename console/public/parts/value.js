// A row's values, drawn so that NULL, the empty string, whitespace and text that only looks so all differ.

import { h } from "../dom.js";
import { counted } from "../format.js";

/** @import {Child, Tag} from "../dom.js" */

const LONGEST = 2000;
/** Spaces at either end or in a run, and every character that has no shape or is a space of another kind. */
const UNSEEN = /((?<=^|\s) | (?=\s|$)|[^\S ]|[\p{Cc}\p{Cf}])/u;
/** @type {Record<string, string>} */
const MARKS = { " ": "·", "\t": "→", "\n": "↵", "\r": "␍" };

/** @type {(character: string) => Tag} */
const mark = (character) => {
  const code = `U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;
  return h("span.unseen", { title: code }, MARKS[character] ?? code);
};

/** @type {(field: Api.Field) => Tag} */
export const value = ({ text, omitted }) => {
  if (omitted) return h("span.kind", { title: "The log leaves out a large value that did not change." }, "not logged");
  if (text === undefined) return h("span.kind.null", {}, "NULL");
  const parts = text.slice(0, LONGEST).split(UNSEEN);
  const isBlank = text.trim() === "";
  return h(
    "span",
    {},
    h("bdi.value", {}, '"', ...parts.map((part, index) => (index % 2 ? mark(part) : part)), '"'),
    isBlank && h("span.kind", {}, text ? `whitespace, ${counted(text.length, "character")}` : "empty string"),
    text.length > LONGEST && h("span.kind", {}, `${counted(text.length - LONGEST, "character")} more`),
  );
};

/** @type {(fields: Api.Field[]) => Child} */
export const key = (fields) =>
  fields.map((field, index) => [index > 0 && ", ", h("span.muted", {}, `${field.column} = `), value(field)]);
