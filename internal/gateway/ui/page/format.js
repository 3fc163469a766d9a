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

/** @param {string | number} time */
const clock = (time) => new Date(time).toLocaleTimeString("en-GB");

/** @param {string | number} time */
const day = (time) => new Date(time).toLocaleDateString("en-US", { month: "short", day: "numeric" });

/** @param {string | number} time */
const moment = (time) => (day(time) === day(Date.now()) ? clock(time) : `${day(time)}, ${clock(time)}`);

/** @param {string} tenant */
const tenantName = (tenant) => tenant || "(no name)";

/** @template T @param {T[]} items @param {(item: T) => number} value */
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
