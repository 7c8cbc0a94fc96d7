// The transform's editor, with what it would make of quarantined and recent rows.

import { call, explain } from "../api.js";
import { h } from "../dom.js";
import { fleet } from "../fleet.js";
import { command, counted } from "../format.js";
import { onDemand, poll } from "../live.js";
import { retry } from "../operations.js";
import { button } from "../parts/action.js";
import { editor } from "../parts/editor.js";
import { key, value } from "../parts/value.js";
import { badges, empty, failure, field, loading, section, snippet, warnings, whenKnown } from "../parts/widgets.js";
import { lacks } from "../session.js";

/** @import {Child} from "../dom.js" */

const FILE = "transform.py";
/** The controller gives the place of an error as `FILE line N: `. */
const AT_LINE = /\.py line (\d+): (.*)/is;
/** @type {Record<string, import("../trouble.js").Verdict>} */
const OUTCOMES = {
  apply: { tone: "good", label: "would apply" },
  filter: { tone: "busy", label: "filtered" },
  fail: { tone: "bad", label: "would fail" },
  unknown: { tone: "warn", label: "up to the target" },
};

/** What is typed and not saved, with the code that it began from. @type {Map<string, {code: string, base: string}>} */
const drafts = new Map();

addEventListener("beforeunload", (event) => drafts.size > 0 && event.preventDefault());

/** For a subscription that has none. @type {(table: string | null, column: string | null) => string} */
const suggestion = (table, column) => {
  const cell = `row[${JSON.stringify(column)}]`;
  const body =
    table && column
      ? [`if table == ${JSON.stringify(table)}:`, `    if str(${cell}).strip() == "":`, `        ${cell} = None`]
      : ["pass  # Change the row here."];
  const lines = ["for row in rows:", ...body.map((line) => `    ${line}`), "return rows"];
  return `def transform(table, rows):\n${lines.map((line) => `    ${line}\n`).join("")}`;
};

/** @type {(subscription: string, query: URLSearchParams, closed: AbortSignal) => import("../routes.js").View} */
export const transformPage = (subscription, query, closed) => {
  const denied = lacks({ role: "operator", rows: true });
  const mayEdit = !denied || !lacks({ role: "admin" });
  let table = query.get("table") ?? "";
  const fresh = suggestion(query.get("table"), query.get("column"));
  const code = () => drafts.get(subscription)?.code ?? (stored.value?.replaceAll(/\r\n?/g, "\n") || fresh);

  const preview = onDemand(closed, (signal) => {
    const transform = { path: FILE, code: code(), overrides: "" };
    return call(
      "TransformService/PreviewTransform",
      { subscription, transform, table: table.trim(), limit: 8 },
      { signal },
    );
  });
  /** @type {import("../live.js").Live<string>} */
  const stored = poll(closed, async (signal) => {
    const answer = await call("TransformService/GetTransform", { subscription }, { signal });
    const code = answer.transform?.code ?? "";
    if (code !== stored.value && !denied) preview.again();
    return code;
  });

  /** @param {string} code */
  const change = (code) => {
    if (code === stored.value) drafts.delete(subscription);
    else drafts.set(subscription, { base: stored.value ?? "", ...drafts.get(subscription), code });
    if (!denied) preview.again();
  };
  const revert = () => {
    drafts.delete(subscription);
    preview.again();
  };

  /** @type {(hasEntries: boolean) => import("../parts/action.js").Action} */
  const save = (hasEntries) => {
    const [typed, again] = [code(), retry(subscription, "", {})];
    const set = command("transform", "set", subscription, "--file", FILE);
    const run = async () => {
      const replaces = drafts.get(subscription)?.base ?? stored.value;
      const request = { subscription, transform: { path: FILE, code: typed, overrides: "" }, replaces };
      const { warnings } = await call("TransformService/SetTransform", request);
      // What was typed meanwhile stays.
      const present = code();
      stored.value = typed;
      drafts.delete(subscription);
      change(present);
      if (!hasEntries) return { text: "Saved.", warnings };
      /** @type {import("../parts/action.js").Outcome} */
      const outcome = await again
        .run()
        .catch((error) => ({ tone: "warn", text: `The retry failed. ${explain(error)}` }));
      return { ...outcome, text: `Saved. ${outcome.text}`, warnings: [...(outcome.warnings ?? []), ...warnings] };
    };
    const [label, line] = hasEntries ? ["Save and retry", `${set} && ${again.command}`] : ["Save", set];
    return { label, title: label, consequence: "", command: line, need: { role: "admin" }, run };
  };

  const errors = () => {
    const rows = [preview.value?.quarantined, preview.value?.recent].flatMap((part) => part?.rows ?? []);
    const said = preview.error
      ? [{ at: preview.error, why: "" }]
      : rows.map((it) => ({ at: it.fault?.message, why: it.detail }));
    const placed = said.flatMap(({ at, why }) => {
      const [, line, what] = at?.match(AT_LINE) ?? [];
      return line ? [/** @type {const} */ ([Number(line), (why || what).split("\n")[0]])] : [];
    });
    return new Map(preview.isStale ? [] : placed);
  };

  const picker = () => {
    const oninput = (/** @type {{target: HTMLInputElement}} */ event) => {
      table = event.target.value;
      preview.again();
    };
    return field("Only this table", h("input", { placeholder: "any, or schema.table", value: table, oninput }));
  };

  /** @param {string} inForce */
  const view = (inForce) => {
    const status = fleet.status.value?.subscriptions.find(({ name }) => name === subscription);
    const [action, draft] = [save(Boolean(status?.totals?.quarantined)), drafts.get(subscription)];
    const obstacle = preview.error?.match(AT_LINE) ? "The transform has an error." : "";
    const state = draft || !inForce ? "Not saved yet." : "This is the transform in force.";
    const writing = section(
      "Transform",
      !mayEdit && !inForce
        ? empty("This subscription has no transform.")
        : editor(code(), errors(), mayEdit ? change : undefined),
      draft && draft.base !== inForce && h("p.note.warn", {}, "Somebody has saved another transform since you began."),
      h(
        "div.buttons",
        { key: "buttons" },
        button(action, { isPrimary: true, atOnce: true, obstacle }),
        draft && h("button", { type: "button", onclick: revert }, "Drop my changes"),
        h("span.muted", {}, lacks({ role: "admin" }) ? "Saving needs the role admin." : state),
      ),
      snippet(action.command),
      h(
        "a.small",
        { download: FILE, href: `data:text/plain;charset=utf-8,${encodeURIComponent(code().toWellFormed())}` },
        `Download this text as ${FILE}, for that command`,
      ),
    );
    return h(
      "div.pair.workbench",
      {},
      writing,
      section("Preview", denied ? empty("No preview.", denied) : [picker(), previewed(preview)]),
    );
  };
  return () => whenKnown(stored, view);
};

/** @type {(preview: import("../live.js").Live<Api.PreviewTransformResponse>) => Child} */
const previewed = ({ value, error, isStale }) => {
  if (!value && !error) return loading("Trying the transform…");
  return h(
    "div.preview",
    { "aria-busy": String(isStale), class: isStale && "outdated" },
    failure(error),
    value && !error && [warnings(value.warnings), part("Quarantined", value.quarantined), part("Recent", value.recent)],
  );
};

/** @type {(title: string, preview?: Api.Preview) => Child} */
const part = (title, preview) => {
  if (!preview?.total) return h("p.muted", {}, `${title}: no rows.`);
  const counts = Object.entries(OUTCOMES).flatMap(([name, { tone, label }]) => {
    const count = Reflect.get(preview, name);
    return count ? [{ tone, label: `${count} ${label}` }] : [];
  });
  const head = h("h3", {}, `${title}: ${counted(preview.total, "row")} `, badges(counts));
  return [head, h("ul.rows", {}, preview.rows.map(row))];
};

/** @type {(row: Api.PreviewedRow) => Child} */
const row = ({ table, key: fields, before, after, changed, outcome, fault, detail }) => {
  const shown = before.filter(({ column }) => changed.includes(column) || column === fault?.column);
  const line = (/** @type {Api.Field} */ cell) => {
    const now = changed.includes(cell.column) && after.find(({ column }) => column === cell.column);
    return h("div", {}, h("span.muted", {}, `${cell.column}: `), value(cell), now && [" → ", h("ins", {}, value(now))]);
  };
  return h(
    "li",
    {},
    h("div.spread", {}, h("span", {}, `${table} `, key(fields.slice(0, 3))), badges([OUTCOMES[outcome]])),
    shown.length ? shown.map(line) : outcome === "apply" && h("div.muted", {}, "unchanged"),
    fault && h("div.small", {}, `${fault.message} ${detail}`),
  );
};
