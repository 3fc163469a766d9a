// Every pinned prefix, some at a time.

const pinsShown = 50;

/** Where each part of the list starts, after the first and up to the one on show. @type {string[]} */
let pinParts = [];

/** @param {string[]} parts */
function turnPins(parts) {
  pinParts = parts;
  pinsFeed.restart();
}

/** @param {PinnedPage} last the prefix's last page */
function pinRow(last) {
  const opener = `pin ${last.process} ${last.key}`;
  const key = link(opener, el("code", shortKey(last.key)), () => showPrefix(last.key, opener));
  const about = [last.tenant, last.model, byId("holder").hidden ? "" : last.process].filter(Boolean).join(" · ");
  return [el("div", key, el("small", about)), tokenSpan(0, last.depth + 1, last.page_tokens), nearMoment(last.pinned_until)];
}

/** @param {Pins} answer */
function drawPins(answer) {
  const { pins, next } = answer;
  const turns = el("p.turns");
  if (pinParts.length) turns.append(link("previous pins", "Previous", () => turnPins(pinParts.slice(0, -1))));
  if (next) turns.append(link("next pins", "Next", () => turnPins([...pinParts, next])));
  if (pins.length) return [table({ Prefix: ".wrap", Tokens: ".number", Until: ".number" }, pins.map(pinRow)), turns];
  if (partial(answer)) return [turns];
  if (pinParts.length) return [empty("No more pins", ""), turns];
  if (narrowed(cacheFilters)) return [empty("No pins fit", "Clear the filters to see the others.")];
  return [empty("Nothing is pinned", "terrace cache pin keeps a prefix from eviction.")];
}

const pinsFeed = new Feed({
  load: (signal) => call(withQuery("v1/cache/pins", { limit: pinsShown, after: pinParts.at(-1) ?? "", ...filterQuery(cacheFilters) }), signal),
  panels: { pins: drawPins },
  seconds: () => 30,
});
