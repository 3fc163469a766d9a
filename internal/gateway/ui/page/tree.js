// The prefix tree of one store, a few levels at a time.

/** The filters that pages can be picked by. */
const cacheFilters = /** @type {const} */ (["tenant", "model"]);

/** How many children a wide view shows, at each click on the rest. The last fits in one answer. */
const wideWidths = [90, 900, 9000];

/** The branches descended into. One with a width shows so many children, and no grandchildren. @type {{key: string, width: number}[]} */
let trail = [];

const holderPicker = /** @type {HTMLSelectElement} */ (byId("holder"));

/** @param {typeof trail} to */
function goTo(to) {
  const byKeyboard = byId("tree").querySelector("button:focus-visible");
  trail = to;
  const steps = [{ key: "", width: 0 }, ...trail].map(({ key, width }, i) => {
    const label = width ? `all of ${shortKey(key) || "the roots"}` : shortKey(key) || "Roots";
    return link(`step ${i}`, label, () => goTo(trail.slice(0, i)));
  });
  byId("trail").replaceChildren(...(trail.length ? steps.flatMap((step, i) => (i ? [" › ", step] : [step])) : []));
  // The button that had the focus is about to go.
  if (byKeyboard && trail.length) steps[steps.length - 1].focus();
  treeFeed.restart();
}

/** Lists the stores or, in a pool without any, the nodes. @param {Member[]} members */
function offerHolders(members) {
  const stores = members.filter((m) => m.role === "store");
  const names = (stores.length ? stores : members).map((m) => m.name);
  const chosen = holderPicker.value;
  if (names.join("\n") === [...holderPicker.options].map((option) => option.value).join("\n")) return;
  holderPicker.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
  holderPicker.hidden = names.length < 2;
  if (holderPicker.value !== chosen) goTo([]);
}

/** @param {number} omitted how many branches @param {string} parent its key */
function moreLink(omitted, parent) {
  const label = `${count(omitted)} more`;
  const shown = trail.at(-1)?.width ?? 0;
  const width = wideWidths.find((n) => n > shown);
  if (!width) return `${label}, which terrace cache tree --all lists`;
  return link(`more ${parent} ${width}`, label, () => goTo([...(shown ? trail.slice(0, -1) : trail), { key: parent, width }]));
}

/** @param {Branch} branch */
function pinnedLink({ key, pinned_key: pinnedKey, pinned_pages: pinned, pages }) {
  const opener = `pinned ${key} ${pinnedKey}`;
  const button = link(opener, badge("quiet", pinnedPart(pinned, pages)), () => showPrefix(pinnedKey, opener));
  return having(button, { title: `Pinned up to ${shortKey(pinnedKey)}` });
}

/** @param {Branch} branch @param {string} parent its key */
function branchRow(branch, parent) {
  const name = el("span.branch");
  name.style.setProperty("--level", String(branch.level));
  if (branch.level) name.append(el("i.twig"));
  const totals = [count(branch.leaves), size(branch.total_bytes)];
  if (branch.omitted) {
    name.append(moreLink(branch.omitted, parent));
    if (branch.total_pinned_pages) name.append(badge("quiet", plural(branch.total_pinned_pages, "pinned page")));
    return [name, "", "", ...totals];
  }
  const key = having(el("code", shortKey(branch.key)), { title: `${branch.key} ${branch.model}` });
  const forks = branch.leaves > 1 && branch.key !== trail.at(-1)?.key;
  name.append(forks ? link(branch.key, key, () => goTo([...trail, { key: branch.key, width: 0 }])) : key);
  const owners = branch.level ? [] : [branch.tenant, severalModels() && branch.model];
  name.append(...owners.flatMap((owner) => (owner ? [el("span.muted", clipped(owner))] : [])));
  if (branch.pinned_pages) name.append(pinnedLink(branch));
  const { depth, pages } = branch;
  const places = sourceLegend(branch.tiers, (n) => (n < pages ? count(n) : ""));
  return [name, tokenSpan(depth, pages, branch.page_tokens), having(places, { title: `${plural(pages, "page")}, ${size(branch.bytes)}` }), ...totals];
}

/** Claims no more than that this one tree is empty, since the other panels cover the whole pool. */
function emptyTree() {
  if (trail.length) return empty("This branch is not here", "Its pages have been evicted, or are in another process.");
  if (narrowed(cacheFilters)) return empty("No prefix here fits", "Clear the filters to see the others.");
  if (!holderPicker.hidden) return empty("No whole page is here", "Each store has a tree of its own, so choose another above.");
  return empty("No whole page is stored yet", "A prompt appears here if it is longer than a page.");
}

/** @param {Tree} tree */
function drawTree(tree) {
  const { branches } = tree;
  if (!branches.length) return partial(tree) ? [] : [emptyTree()];
  const parents = [trail.at(-1)?.key ?? ""];
  const rows = branches.map((branch) => {
    parents[branch.level + 1] = branch.key;
    return branchRow(branch, parents[branch.level]);
  });
  return [
    table({ Prefix: ".wrap", Tokens: ".number", Tier: ".optional", Chains: ".number.optional", Total: ".number" }, rows),
    tree.next ? el("small.note", "There is more, which terrace cache tree lists.") : "",
  ];
}

const treeFeed = new Feed({
  load(signal) {
    const { key, width } = trail.at(-1) ?? { key: "", width: 0 };
    // Either shape fits in the limit. A store would keep an unfinished listing for a minute.
    const shape = width ? { depth: key ? 2 : 1, width } : { depth: 3, width: 4 };
    const query = { ...shape, limit: 10_000, prefix: key, process: holderPicker.value, ...filterQuery(cacheFilters) };
    return call(withQuery("v1/cache/tree", query), signal);
  },
  panels: { tree: drawTree },
  seconds: () => 60,
});
