// What the page is narrowed to: a period, a tenant, a model or a conversation. The address keeps it.

const filterNames = /** @type {const} */ (["tenant", "model", "conversation"]);
const switchNames = ["misses", "failures"];
/** The commands also take this for the tenant without a name. */
const unnamedTenant = "-";
const mostSuggestions = 200;

/** @typedef {typeof filterNames[number]} FilterName */

/** The filters in force. A field may hold other text while it is being typed in. */
const filters = { tenant: "", model: "", conversation: "" };

const period = () => /** @type {HTMLInputElement} */ (byId("period").querySelector(":checked")).value;

/** The parameters for a route that takes these filters. @param {readonly FilterName[]} names */
function filterQuery(names) {
  const set = names.filter((name) => filters[name]);
  return Object.fromEntries(set.map((name) => [name, name === "tenant" && filters.tenant === unnamedTenant ? "" : filters[name]]));
}

/** @param {readonly FilterName[]} names */
const narrowed = (names = filterNames) => names.some((name) => filters[name]);

/** Puts the fields in force, and asks again for the panels that depend on them. */
function applyFilters() {
  const changed = filterNames.filter((name) => filters[name] !== field(name).value.trim());
  takeFilters();
  if (!changed.length) return;
  trafficFeed.restart();
  requestsFeed.restart();
  if (changed.includes("tenant")) sizingFeed.restart();
  if (changed.some((name) => name !== "conversation")) {
    goTo([]);
    turnPins([]);
  }
}

function takeFilters() {
  for (const name of filterNames) filters[name] = field(name).value.trim();
  byId("clear").hidden = byId("scope").hidden = !narrowed();
  const kept = new URLSearchParams(Object.entries(filters).filter(([, value]) => value));
  const switches = switchNames.filter((name) => field(`only-${name}`).checked);
  history.replaceState(null, "", `#${[period(), ...switches, String(kept)].filter(Boolean).join("&")}`);
}

function readAddress() {
  const kept = new URLSearchParams(location.hash.slice(1));
  for (const choice of byId("period").querySelectorAll("input")) {
    if (kept.has(choice.value)) choice.checked = true;
  }
  for (const name of filterNames) field(name).value = kept.get(name) ?? "";
  for (const name of switchNames) field(`only-${name}`).checked = kept.has(name);
  takeFilters();
}

/** @param {FilterName} name @param {string} value */
function narrowingLink(name, value) {
  const button = link(`${name} ${value}`, el("bdi", value), () => {
    dialog.close();
    field(name).value = value;
    applyFilters();
  });
  return having(button, { title: `Show only this ${name}` });
}

/** Adds to the values that a field offers. @param {FilterName} name @param {string[]} values */
function suggest(name, values) {
  const list = /** @type {HTMLDataListElement} */ (byId(`${name}-choices`));
  const offered = new Set([...list.options].map((option) => option.value));
  const added = [...new Set(values)].filter((value) => value && !offered.has(value));
  list.append(...added.slice(0, mostSuggestions - offered.size).map((value) => new Option("", value)));
}
