// Lag and throughput over the last minutes.

import { h } from "../dom.js";
import { fleet, WINDOW_MS } from "../fleet.js";
import { compact, duration } from "../format.js";

/** @import {Tag} from "../dom.js" */
/** @import {Sample} from "../fleet.js" */
/** @typedef {{of: (sample: Sample) => number | undefined, floor: number, show: (value: number) => string}} Measure */

/** A line is broken where nothing was heard for this long. */
const GAP_MS = 15_000;
const SHORTEST_SPAN_MS = 60_000;

/** @type {Measure} */
export const LAG = { of: (sample) => sample.lag, floor: 1, show: duration };
/** @type {Measure} */
export const RATE = { of: (sample) => sample.rate, floor: 10, show: (rate) => `${compact(Math.round(rate))}/s` };

/** @type {(name: string, measure: Measure) => string} */
export const latest = (name, { of, show }) => {
  const last = fleet.history.get(name)?.at(-1);
  const value = last && of(last);
  return value === undefined ? "…" : show(value);
};

/** @type {(name: string, measure: Measure) => {drawing: Tag, top: number, span: number}} */
const plot = (name, { of, floor }) => {
  const samples = (fleet.history.get(name) ?? []).filter((sample) => of(sample) !== undefined);
  const end = samples.at(-1)?.time ?? 0;
  const span = Math.min(WINDOW_MS, Math.max(SHORTEST_SPAN_MS, end - (samples[0]?.time ?? 0)));
  const peak = Math.max(floor, ...samples.map((sample) => of(sample) ?? 0));
  const top = [1, 2, 5, 10].map((step) => step * 10 ** Math.floor(Math.log10(peak))).find((it) => it >= peak) ?? peak;
  const steps = samples.map((sample, index) => {
    const point = `${(100 - (100 * (end - sample.time)) / span).toFixed(2)} ${(98 - (96 * (of(sample) ?? 0)) / top).toFixed(1)}`;
    return index && sample.time - samples[index - 1].time < GAP_MS ? `L${point}` : `M${point}h0`;
  });
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" };
  return { drawing: h("svg.line", frame, h("path", { d: steps.join("") })), top, span };
};

/** @type {(name: string, measure: Measure) => Tag} */
export const sparkline = (name, measure) => h("span.spark", {}, latest(name, measure), plot(name, measure).drawing);

/** @type {(title: string, name: string, measure: Measure) => Tag} */
const chart = (title, name, measure) => {
  const { drawing, top, span } = plot(name, measure);
  return h(
    "figure.card.chart",
    {},
    h("figcaption.spread", {}, h("span", {}, title), h("strong", {}, latest(name, measure))),
    h("div.plot", {}, h("span.axis", {}, measure.show(top)), drawing),
    h("div.spread.axis", {}, h("span", {}, `${duration(span / 1000)} ago`), h("span", {}, "now")),
  );
};

/** Of one subscription, or with the empty name of all. @type {(name: string) => Tag} */
export const charts = (name) =>
  h("div.pair", { key: "charts" }, chart(name ? "Lag" : "Highest lag", name, LAG), chart("Rows applied", name, RATE));
