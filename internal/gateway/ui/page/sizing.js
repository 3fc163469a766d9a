// What caches of other sizes would have hit in the period.

/** @type {Record<number, string>} */
const factorNames = { 0.5: "Half", 2: "Twice", 4: "Four times" };

/** @param {number} seconds of prefill, which are below zero if they are added */
function prefillSaved(seconds) {
  const amount = Math.abs(seconds);
  if (amount < 1e-6) return "no change";
  return `${seconds > 0 ? "saves" : "adds"} ${amount < 100 ? duration(amount) : timeSpan(amount)}`;
}

/** @param {Estimate} estimate */
const hitsByTier = (estimate) => tierOrder.map((tier) => `${sourceNames[tier]} ${percent(estimate[`${tier}_hit_rate`], 1)}`).join(", ");

/** @param {SizeChange | undefined} change */
function changeCell(change) {
  if (!change) return dash;
  const cell = el(
    "div",
    el("b", percent(change.hit_rate, 1)),
    el("small", size(change.bytes)),
    el("small", prefillSaved(change.prefill_seconds_saved)),
  );
  return having(cell, { title: hitsByTier(change) });
}

/** @param {SizeChange[]} changes */
function drawChanges(changes) {
  const factors = [...new Set(changes.map((change) => change.factor))].sort((a, b) => a - b);
  const rows = [...Map.groupBy(changes, (change) => change.tier)].map(([tier, own]) => [
    sourceNames[tier],
    ...factors.map((factor) => changeCell(own.find((change) => change.factor === factor))),
  ]);
  return table({ Tier: "", ...Object.fromEntries(factors.map((factor) => [factorNames[factor] ?? `${factor} times`, ".number"])) }, rows);
}

/** @param {Sizing} sizing */
function drawSizing(sizing) {
  const { current, infinite, changes } = sizing;
  const notes = (sizing.notes ?? []).map((note) => el("small.note", note));
  if (!infinite && partial(sizing)) return [];
  if (!infinite) return [empty("Nothing to size yet", "This will show what a smaller or a larger cache would have hit."), ...notes];
  const figures = [
    ["This cache", percent(sizing.actual_hit_rate, 1), current ? `modelled as ${percent(current.hit_rate, 1)}` : ""],
    ["An infinite cache", percent(infinite.hit_rate, 1), prefillSaved(infinite.prefill_seconds_saved)],
  ];
  return [
    el("dl.pair", ...figures.map(figure)),
    changes.length ? drawChanges(changes) : "",
    el("small.note", "Hit rates count whole pages only. Times are of prefill, over the period."),
    ...notes,
  ];
}

/** @type {Feed<Sizing>} */
const sizingFeed = new Feed({
  load: (signal) => call(withQuery("v1/sizing", { since: period(), ...filterQuery(["tenant"]) }), signal),
  panels: { sizing: drawSizing },
  // The gateway repeats an answer for ten seconds or more, so the first prompts take that long to show.
  seconds: () => (!sizingFeed.answer?.infinite && trafficFeed.answer?.generations ? 10 : Math.max(reportSeconds[period()], 60)),
});
