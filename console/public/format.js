// Numbers, times and commands as text.

const NUMBER = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
/** Sweden writes dates as ISO 8601 does. */
const MOMENT = new Intl.DateTimeFormat("sv-SE", { dateStyle: "short", timeStyle: "medium" });

export const ZONE = MOMENT.resolvedOptions().timeZone;

/** @type {(value: number) => string} */
export const number = (value) => NUMBER.format(value);

/** @type {(value: number) => string} */
export const compact = (value) => COMPACT.format(value);

/** @type {(count: number, one: string, many?: string) => string} */
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;

/** @type {(count: number) => string} */
export const entries = (count) => counted(count, "entry", "entries");

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 10) return `${Number(Math.max(0, seconds).toFixed(1))} s`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, count)) / 10));
  return `${Number((count / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** In the browser's zone. @type {(microseconds: number) => string} */
export const moment = (microseconds) => MOMENT.format(microseconds / 1000);

/** A command of `spillway`, quoted for a POSIX shell. @type {(...words: string[]) => string} */
export const command = (...words) => ["spillway", ...words.map(quoted)].join(" ");

/** @type {(word: string) => string} */
export const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** An option, unless its value is empty. @type {(name: string, value: string) => string[]} */
export const option = (name, value) => {
  if (!value) return [];
  return value.startsWith("-") ? [`${name}=${value}`] : [name, value];
};
