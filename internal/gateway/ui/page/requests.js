// The last requests of the period.

/** @param {Logged} request */
const cachedTokens = (request) => sum(Object.values(request.cached), (n) => n);

/** @param {Logged} request */
const tokenSources = (request) => ({ ...request.cached, computed: request.prompt_tokens - cachedTokens(request) });

/** @param {Logged} request */
function outcome({ status, miss_reason: reason, cause }) {
  const parts = el("span");
  if (status !== 200) parts.append(statusBadge(status), " ");
  if (reason) parts.append(reasonBadge(reason));
  if (cause) parts.append(el("span.muted.optional", ` ${cause.difference.replaceAll("_", " ")}`));
  return parts;
}

/** @param {Logged} request */
function requestRow(request) {
  const { id, prompt_tokens: prompt, failure } = request;
  const time = link(id, moment(request.time), () => explain(id, id));
  const names = [request.tenant, request.model].map((name) => (name ? clipped(name) : dash));
  const who = [having(time, { title: `Explain ${id}` }), ...names, request.api];
  const result = el("span", outcome(request), failure ? having(el("small.cause.optional", failure), { title: failure }) : "");
  if (!prompt) return [...who, dash, "", result, dash];
  const hit = el("span", el("span.optional", sourceBar(tokenSources(request), "token")), el("span.share", percent(cachedTokens(request) / prompt)));
  return [...who, count(prompt), hit, result, duration(request.first_token_seconds)];
}

/** The parameters that pick some of the period's requests. */
function requestFilters() {
  const switches = { misses: field("only-misses").checked, failed: field("only-failures").checked };
  return { ...filterQuery(filterNames), ...Object.fromEntries(Object.entries(switches).filter(([, on]) => on)) };
}

function noRequests() {
  if (narrowed()) return empty("No requests fit", "Clear the filters, or choose a longer period.");
  const misses = field("only-misses").checked;
  const failures = field("only-failures").checked;
  if (failures) return empty(misses ? "No failures with a miss in this period" : "No failures in this period", "");
  if (misses) return empty("No misses in this period", "No prompt was cold, had diverged or had lost its pages.");
  return empty("No requests in this period", "Send one to /v1/chat/completions or /v1/messages. It appears here when it ends.");
}

/** @param {Requests} answer */
function drawRequests(answer) {
  if (!answer.requests.length) return partial(answer) ? [] : [noRequests()];
  const columns = {
    Time: ".when",
    Tenant: ".spare",
    Model: severalModels() ? ".spare" : ".absent",
    API: ".spare",
    Prompt: ".number",
    Cached: "",
    "Miss or failure": ".wrap",
    "First token": ".number.optional",
  };
  return [table(columns, answer.requests.map(requestRow))];
}

const latestChanged = changeDetector();

const requestsFeed = new Feed({
  load: (signal) => call(withQuery("v1/requests", { since: period(), limit: 50, ...requestFilters() }), signal),
  panels: { requests: drawRequests },
  // Finding few requests takes reading the whole period.
  seconds: () => (Object.keys(requestFilters()).length ? reportSeconds[period()] : 5),
  after(answer) {
    if (!answer) return;
    for (const name of filterNames) {
      const values = answer.requests.map((request) => request[name]);
      suggest(name, values);
    }
    // A redraw would take a chart's values from under the pointer.
    if (latestChanged(answer.requests[0]?.id ?? "") && !document.querySelector(".tip:not(:empty)")) trafficFeed.hasten();
  },
});
