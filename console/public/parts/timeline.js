// The retained log from its oldest commit to its newest, with where the target stands and where it would go.

import { h } from "../dom.js";
import { moment } from "../format.js";

/**
 * All times are in microseconds.
 * @param {number} from
 * @param {number} to
 * @param {Api.LogSegment[]} segments
 * @param {{applied: number, point?: number, pick?: (time: number) => void}} marks
 */
export function timeline(from, to, segments, { applied, point, pick }) {
  const place = (/** @type {number} */ time) =>
    Math.min(100, Math.max(0, (100 * (time - from)) / Math.max(1, to - from)));
  /** @type {(kind: string, one: number, other: number) => import("../dom.js").Tag} */
  const stretch = (kind, one, other) => {
    const [left, right] = [place(Math.min(one, other)), place(Math.max(one, other))];
    return h("rect", { class: kind, x: `${left}%`, width: `${right - left}%`, y: 8, height: 24 });
  };
  /** @type {(kind: string, time: number, y1: number, y2: number) => import("../dom.js").Tag} */
  const tick = (kind, time, y1, y2) => h("line", { class: kind, x1: `${place(time)}%`, x2: `${place(time)}%`, y1, y2 });
  const slider = h("input", {
    type: "range",
    "aria-label": "Time to go on from",
    "aria-valuetext": moment(point ?? applied),
    min: Math.ceil(from / 1e6),
    max: Math.floor(to / 1e6),
    value: String(Math.round((point ?? applied) / 1e6)),
    oninput: (event) => pick?.(event.target.value * 1e6),
  });
  const legend = {
    applied: "applied",
    waiting: "waiting",
    again: "would be applied again",
    skipped: "would be skipped",
  };
  return h(
    "div.card.timeline",
    {},
    h(
      "div.track",
      {},
      h(
        "svg",
        { "aria-hidden": "true" },
        stretch("waiting", from, to),
        stretch("applied", from, applied),
        point !== undefined && stretch(point < applied ? "again" : "skipped", point, applied),
        segments.map(({ first_time = from }) => first_time > from && tick("segment", first_time, 8, 32)),
        tick("here", applied, 2, 38),
        point !== undefined && tick("point", point, 0, 40),
      ),
      pick && slider,
    ),
    h("div.spread.axis", {}, h("span", {}, moment(from)), h("span", {}, moment(to))),
    h(
      "div.buttons.small",
      {},
      Object.entries(legend).map(([kind, label]) => h("span.legend", { class: kind }, label)),
    ),
  );
}
