// The period's report: figures, charts and miss reasons.

/** Seconds between reports. A longer period reads more of the log. @type {Record<string, number>} */
const reportSeconds = { "15m": 10, "1h": 15, "24h": 120, "7d": 600 };

/** @type {ChartSpec[]} */
const charts = [
  {
    title: "Hit rate",
    lines: [{ name: "Hit rate", look: "hit", value: (step) => step.hit_rate }],
    format: (share) => percent(share, 1),
    tick: percent,
    top: 1,
    none: "No requests in this period",
  },
  {
    title: "Time to first token",
    lines: /** @type {const} */ (["p50", "p95", "p99"]).map((name) => ({ name, look: name, value: (step) => step.first_token_seconds?.[name] })),
    format: duration,
    none: "No requests in this period",
  },
  {
    title: "Tier fill",
    lines: tierOrder.map((tier) => ({ name: sourceNames[tier], look: tier, value: (step) => step.fill?.[tier] })),
    format: (share) => percent(share, 1),
    tick: percent,
    top: 1,
    none: "No samples in this period",
  },
];

/** @param {Traffic} report */
function drawFigures(report) {
  const { tokens, prompt_tokens: prompts } = report;
  const first = report.seconds.first_token;
  const decode = report.tokens_per_second.decode;
  /** @param {(status: number) => boolean} wanted */
  const ended = (wanted) => sum(Object.entries(report.statuses), ([status, n]) => (wanted(Number(status)) ? n : 0));
  const failed = ended((status) => status >= 500 || status === 429);
  const figures = [
    ["Hit rate", percent(report.hit_rate, 1), `${plural(tokens.cached, "token")} reused`],
    ["First token", duration(first?.p50), first ? `median; p95 is ${duration(first.p95)}` : "median"],
    ["Requests served", compact(report.generations), prompts ? `median prompt ${compact(prompts.p50)}` : "in this period"],
    ["Prompt tokens", compact(tokens.input), `${compact(tokens.uncached)} computed`],
    ["Output tokens", compact(tokens.output), decode ? `${rounded(decode.p50)} a second per stream` : "in this period"],
    ["Failed or shed", compact(failed), `and ${plural(ended((status) => status >= 400 && status !== 499) - failed, "bad request")}`],
  ];
  return having(el("dl.card", ...figures.map(figure)), { id: "figures" });
}

/** @param {Traffic} report */
function drawTraffic(report) {
  if (!report.generations && partial(report)) return [];
  const about = [report.setup, report.log_start && `The log starts at ${moment(report.log_start)}, so earlier requests are missing.`];
  return [
    having(el("p.muted", about.filter(Boolean).join(" · ")), { id: "setup" }),
    drawFigures(report),
    ...charts.map((spec) => new Chart(spec, report).card),
  ];
}

/** @param {Traffic} report */
function drawMisses(report) {
  if (!report.generations && partial(report)) return [];
  if (!report.generations)
    return [
      empty(narrowed() ? "No prompts fit" : "No prompts in this period", "This will show which tier each came from, and why the rest was computed."),
    ];
  const sources = { ...report.cached, computed: report.tokens.uncached };
  const rows = Object.entries(report.misses)
    .sort(([, a], [, b]) => b.tokens - a.tokens)
    .map(([reason, misses]) => {
      const latest = link(reason, reasonBadge(reason), () => explain(misses.latest, reason));
      return [having(latest, { title: `Explain the latest, ${misses.latest}` }), count(misses.requests), compact(misses.tokens)];
    });
  return [
    sourceBar(sources, "token"),
    sourceLegend(sources, (n) => percent(n / report.tokens.input, 1)),
    table({ "Why the hit ended": "", Requests: ".number", Computed: ".number" }, rows),
  ];
}

/** @type {Feed<Traffic>} */
const trafficFeed = new Feed({
  load: (signal) => call(withQuery("v1/report", { since: period(), points: 60, ...filterQuery(filterNames) }), signal),
  panels: { traffic: drawTraffic, misses: drawMisses, failures: drawFailures },
  seconds: () => reportSeconds[period()],
  after(report) {
    if (report?.generations && !sizingFeed.answer?.infinite) sizingFeed.hasten();
  },
});
