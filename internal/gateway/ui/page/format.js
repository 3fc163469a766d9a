// Numbers and names as people read them.

const dash = "–";

/** @type {Record<string, string>} */
const sourceNames = { device: "Device", ram: "RAM", disk: "Disk", peer: "Peer", computed: "Computed" };
const tierOrder = /** @type {const} */ (["device", "ram", "disk"]);

/** @param {number} n */
const count = (n) => n.toLocaleString("en-US");

/** @param {number} n */
const compact = (n) => (n < 1e5 ? count(n) : n.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 }));

/** @param {number} n */
const rounded = (n) => count(n < 100 ? Number(n.toPrecision(3)) : Math.round(n));

/** @param {number} n @param {string} noun */
const plural = (n, noun) => `${compact(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {number | null} share */
const percent = (share, digits = 0) => (share === null ? dash : `${(100 * share).toFixed(digits)}%`);

/** @param {number} bytes */
function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 5);
  return `${rounded(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** @param {number | undefined} seconds */
function duration(seconds) {
  if (seconds === undefined) return dash;
  return seconds > 0 && seconds < 0.9995 ? `${rounded(1000 * seconds)} ms` : `${rounded(seconds)} s`;
}

/** A long time, in its two largest units. @param {number} seconds */
function timeSpan(seconds) {
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (hours >= 24) return `${count(Math.floor(hours / 24))} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min` : `${Math.floor(seconds)} s`;
}

/** @param {string | number} time */
const clock = (time) => new Date(time).toLocaleTimeString("en-GB");

/** @param {string | number} time */
const day = (time) => new Date(time).toLocaleDateString("en-US", { month: "short", day: "numeric" });

/** @param {string | number} time */
const moment = (time) => (day(time) === day(Date.now()) ? clock(time) : `${day(time)}, ${clock(time)}`);

/** A moment to the minute, with its day. @param {string} time */
const nearMoment = (time) => `${day(time)}, ${clock(time).slice(0, 5)}`;

/** As many digits of a page's id as the commands print. @param {string} key */
const shortKey = (key) => key.slice(0, 12);

/** @param {number} depth in pages @param {number} pages @param {number} tokens in a page, or zero if that is not known */
const tokenSpan = (depth, pages, tokens) => (tokens ? `${compact(depth * tokens)}–${compact((depth + pages) * tokens)}` : plural(pages, "page"));

/** @param {number} pinned @param {number} pages */
const pinnedPart = (pinned, pages) => (pinned < pages ? `${count(pinned)} of ${plural(pages, "page")} pinned` : "pinned");

/** @param {string} text */
const capitalised = (text) => text.replace(/^./, (first) => first.toUpperCase());

/** @param {string} tenant */
const tenantName = (tenant) => tenant || "(no name)";

/** @template T @param {T[]} items @param {(item: T) => number} value */
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
