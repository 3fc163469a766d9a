// The last requests of the period.

/** @param {Logged} request */
const cachedTokens = (request) => sum(Object.values(request.cached), (n) => n);

/** @param {Logged} request */
const tokenSources = (request) => ({ ...request.cached, computed: request.prompt_tokens - cachedTokens(request) });

/** @param {Logged} request */
function outcome({ status, miss_reason: reason, cause }) {
  const parts = el("span");
  if (status !== 200) parts.append(badge(status >= 500 ? "bad" : "warn", status === 499 ? "client left" : `status ${status}`), " ");
  if (reason) parts.append(reasonBadge(reason));
  if (cause) parts.append(el("span.muted.optional", ` ${cause.difference.replaceAll("_", " ")}`));
  return parts;
}

/** @param {Logged} request */
function requestRow(request) {
  const { id, prompt_tokens: prompt } = request;
  const time = link(id, moment(request.time), () => explain(id, id));
  const who = [having(time, { title: `Explain ${id}` }), request.tenant ? clipped(request.tenant) : dash, request.api];
  if (!prompt) return [...who, dash, "", outcome(request), dash];
  const hit = el("span", el("span.optional", sourceBar(tokenSources(request), "token")), el("span.share", percent(cachedTokens(request) / prompt)));
  return [...who, count(prompt), hit, outcome(request), duration(request.first_token_seconds)];
}

/** @param {Requests} answer */
function drawRequests(answer) {
  const { requests } = answer;
  if (requests.length) {
    const columns = {
      Time: "",
      Tenant: ".optional",
      API: ".optional",
      Prompt: ".number",
      Cached: "",
      "Miss reason": "",
      "First token": ".number.optional",
    };
    return [table(columns, requests.map(requestRow))];
  }
  if (partial(answer)) return [];
  if (field("only-misses").checked) return [empty("No misses in this period", "No prompt was cold, had diverged or had lost its pages.")];
  return [empty("No requests in this period", "Send one to /v1/chat/completions or /v1/messages. It appears here when it ends.")];
}

const requestsFeed = new Feed({
  load: (signal) => call(withQuery("v1/requests", { since: period(), limit: 50, misses: field("only-misses").checked }), signal),
  panels: { requests: drawRequests },
  // Finding few requests takes reading the whole period.
  seconds: () => (field("only-misses").checked ? reportSeconds[period()] : 5),
});
