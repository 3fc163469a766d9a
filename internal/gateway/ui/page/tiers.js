// How full each tier is over the whole pool, and whose pages it holds.

const tenantsShown = 5;

/** @param {string} tier @param {Stats["tiers"]} parts */
function drawTier(tier, parts) {
  /** @param {Exclude<keyof parts[0], "tier">} name */
  const total = (name) => sum(parts, (part) => part[name] ?? 0);
  const capacity = total("capacity_bytes");
  const cached = total("cached_bytes");
  const pinned = total("pinned_bytes");
  // The route counts pinned pages as in use, and the reads of hand-offs as hits.
  const busy = total("in_use_bytes") - pinned;
  const held = cached + pinned + busy;
  const notes = [plural(total("pages"), "page"), `${compact(total("hits"))} read`, `${compact(total("evictions"))} evicted`];
  if (pinned) notes.push(`${size(pinned)} pinned`);
  if (busy) notes.push(`${size(busy)} in use`);
  return el(
    "div.tier",
    el("p", el("b", sourceNames[tier]), el("span", `${size(held)} of ${size(capacity)} · `, el("b", percent(held / Math.max(capacity, 1))))),
    bar(
      { [`${tier}.pinned`]: pinned, [tier]: cached, [`${tier}.busy`]: busy },
      capacity,
      `${size(pinned)} pinned, ${size(cached)} cached, ${size(busy)} in use`,
    ),
    el("small", notes.join(" · ")),
  );
}

/** @param {Stats["usage"]} usage @param {string[]} tiers */
function drawTenants(usage, tiers) {
  /** @param {Stats["usage"]} some */
  const bytes = (some) => sum(some, (u) => u.bytes);
  /** @param {Child} name @param {Stats["usage"]} some */
  const row = (name, some) => [name, ...tiers.map((tier) => size(bytes(some.filter((u) => u.tier === tier))))];
  const tenants = [...Map.groupBy(usage, (u) => u.tenant).values()].sort((a, b) => bytes(b) - bytes(a));
  const rows = tenants.slice(0, tenantsShown).map((some) => row(el("bdi", tenantName(some[0].tenant)), some));
  if (tenants.length > tenantsShown) rows.push(row(`${count(tenants.length - tenantsShown)} more`, tenants.slice(tenantsShown).flat()));
  return table({ Tenant: ".wrap", ...Object.fromEntries(tiers.map((tier) => [sourceNames[tier], ".number"])) }, rows);
}

/** @param {Stats} stats */
function drawTiers(stats) {
  const parts = Map.groupBy(stats.tiers, (part) => part.tier);
  const tiers = tierOrder.filter((tier) => parts.has(tier));
  if (!tiers.length) return [empty("No tiers", "No node or store has answered.")];
  const held = stats.usage.filter((u) => u.bytes > 0);
  return [
    ...tiers.map((tier) => drawTier(tier, parts.get(tier) ?? [])),
    held.some((u) => u.tenant) ? drawTenants(held, tiers) : "",
    el("small.note", "Pages read and evicted count from each process's start. Reads include hand-offs between nodes."),
  ];
}

const pagesChanged = changeDetector();
const pinsChanged = changeDetector();

/** @type {Feed<Stats>} */
const tiersFeed = new Feed({
  load: (signal) => call("v1/cache/stats", signal),
  panels: { tiers: drawTiers },
  seconds: () => 15,
  // The tree and the pins cost far more to list, so they follow the changes that show here.
  after(stats) {
    if (!stats) return;
    const tenants = stats.usage.map((u) => u.tenant);
    suggest("tenant", tenants);
    if (pagesChanged(stats.tiers.map((t) => [t.pages, t.evictions, t.pinned_bytes]))) {
      treeFeed.hasten();
      requestsFeed.hasten();
    }
    if (pinsChanged(stats.tiers.map((t) => t.pinned_bytes))) pinsFeed.hasten();
  },
});
