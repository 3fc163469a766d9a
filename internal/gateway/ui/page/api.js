// Calls to the gateway, and the key that they carry.

const keyItem = "terrace-key";
const callSeconds = 120;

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

/** @param {string} path relative, so that a proxy may add a prefix @param {AbortSignal} signal @param {object} [body] */
async function call(path, signal, body) {
  const headers = new Headers(body && { "Content-Type": "application/json" });
  // A header is bytes, and the gateway's keys are UTF-8.
  if (apiKey) headers.set("X-Api-Key", String.fromCharCode(...new TextEncoder().encode(apiKey)));
  const timeout = AbortSignal.timeout(1000 * callSeconds);
  const options = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal: AbortSignal.any([signal, timeout]) };
  const response = await fetch(new URL(path, base), options).catch(() => {
    throw new Error(timeout.aborted ? `The gateway has not answered in ${callSeconds} seconds` : "The gateway cannot be reached");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw new Refusal(response.status, answer?.error?.message ?? `What answers with status ${response.status} is not the gateway`);
}

/** @param {string} path @param {Record<string, string | number | boolean>} query */
const withQuery = (path, query) => `${path}?${new URLSearchParams(Object.entries(query).map(([name, value]) => [name, String(value)]))}`;
