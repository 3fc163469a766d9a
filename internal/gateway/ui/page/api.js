// Calls to the gateway, and the key that they carry.

const keyItem = "terrace-key";

/** Where the gateway's routes start, after any prefix that a proxy has added. */
const base = new URL("atRoot" in document.body.dataset ? "." : "..", location.origin + location.pathname.replace(/\/*$/, "/"));

let apiKey = "";
try {
  apiKey = sessionStorage.getItem(keyItem) ?? "";
} catch {} // without storage, the key lasts until the page is left

/** @param {string} key */
function setKey(key) {
  apiKey = key;
  try {
    if (key) sessionStorage.setItem(keyItem, key);
    else sessionStorage.removeItem(keyItem);
  } catch {}
}

class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} path from the base
 * @param {AbortSignal} signal
 * @param {{body?: object, seconds?: number}} options the body of a POST, and how long to wait
 */
async function call(path, signal, { body, seconds = 120 } = {}) {
  const headers = new Headers(body && { "Content-Type": "application/json" });
  // A header is bytes, and the gateway's keys are UTF-8.
  if (apiKey) headers.set("X-Api-Key", String.fromCharCode(...new TextEncoder().encode(apiKey)));
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), 1000 * seconds);
  const options = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal: AbortSignal.any([signal, timeout.signal]) };
  // Without no-store, a browser makes a call wait for an earlier one to the same address, as from another tab.
  const response = await fetch(new URL(path, base), { ...options, cache: "no-store" }).catch(() => null);
  const answer = await response?.json().catch(() => null);
  clearTimeout(timer);
  if (timeout.signal.aborted) throw new Error(`The gateway has not answered in ${seconds} seconds`);
  if (!response) throw new Error("The gateway cannot be reached");
  if (response.ok && answer) return answer;
  throw new Refusal(response.status, answer?.error?.message ?? `What answers with status ${response.status} is not the gateway`);
}

/** @param {string} path @param {Record<string, string | number | boolean>} query */
const withQuery = (path, query) => `${path}?${new URLSearchParams(Object.entries(query).map(([name, value]) => [name, String(value)]))}`;
