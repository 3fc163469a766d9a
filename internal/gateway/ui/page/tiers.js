// How full each tier is over the whole pool, and whose pages it holds.

const tenantsShown = 5;

/** @param {string} tier @param {Stats["tiers"]} parts */
function drawTier(tier, parts) {
  /** @param {Exclude<keyof parts[0], "tier">} name */
  const total = (name) => sum(parts, (part) => part[name]);
  const [capacity, cached, busy] = [total("capacity_bytes"), total("cached_bytes"), total("in_use_bytes")];
  const share = percent((cached + busy) / Math.max(capacity, 1));
  const notes = [plural(total("pages"), "page"), plural(total("hits"), "hit"), plural(total("evictions"), "eviction")];
  if (busy) notes.push(`${size(busy)} in use`);
  return el(
    "div.tier",
    el("p", el("b", sourceNames[tier]), el("span", `${size(cached + busy)} of ${size(capacity)} · `, el("b", share))),
    bar({ [tier]: cached, [`${tier}.busy`]: busy }, capacity, `${size(cached)} cached, ${size(busy)} in use`),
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
  const rows = tenants.slice(0, tenantsShown).map((some) => row(clipped(tenantName(some[0].tenant)), some));
  if (tenants.length > tenantsShown) rows.push(row(`${count(tenants.length - tenantsShown)} more`, tenants.slice(tenantsShown).flat()));
  return table({ Tenant: "", ...Object.fromEntries(tiers.map((tier) => [sourceNames[tier], ".number"])) }, rows);
}

/** @param {Stats} stats */
function drawTiers(stats) {
  const parts = Map.groupBy(stats.tiers, (part) => part.tier);
  const tiers = tierOrder.filter((tier) => parts.has(tier));
  if (!tiers.length) return [empty("No tiers", "No node or store has answered.")];
  const held = stats.usage.filter((u) => u.bytes > 0);
  return [...tiers.map((tier) => drawTier(tier, parts.get(tier) ?? [])), held.some((u) => u.tenant) ? drawTenants(held, tiers) : ""];
}

const tiersFeed = new Feed({ load: (signal) => call("v1/cache/stats", signal), panels: { tiers: drawTiers }, seconds: () => 15 });
