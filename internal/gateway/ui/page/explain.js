// One request in the dialog: why it failed, or why it hit as much as it did.

/** @param {string} id @param {AbortSignal} signal */
const loadExplanation = (id, signal) => call("v1/cache/explain", signal, { body: { id } });

/** @param {string} id @param {string} opener */
function explain(id, opener) {
  openDialog(id, opener, { load: (signal) => loadExplanation(id, signal), draw: drawExplanation });
}

/** @param {string} text */
const code = (text) => text && el("code", el("bdi", text));

/** @param {Explained} answer */
function drawExplanation({ prompts: [{ why, request }] }) {
  // It may have been asked for by another of its ids.
  byId("explained").replaceChildren(el("code", request.id));
  const { cause, failure } = request;
  const sources = tokenSources(request);
  const served = request.prompt_tokens > 0;
  const facts = {
    Arrived: moment(request.time),
    API: request.api,
    Tenant: request.tenant && narrowingLink("tenant", request.tenant),
    Model: request.model && narrowingLink("model", request.model),
    Conversation: request.conversation && narrowingLink("conversation", request.conversation),
    "Client's id": code(request.client_request_id),
    Trace: code(request.trace_id),
    "Prefill node": request.prefill_node,
    "Decode node": request.decode_node,
    Tokens: served && `${count(request.prompt_tokens)} in, ${count(request.output_tokens)} out`,
    "First token": served && `${duration(request.first_token_seconds)}, of which ${duration(request.queue_seconds)} queued`,
    "Total time": duration(request.total_seconds),
    "Differs from": cause && link("cause", el("code", cause.request), () => explain(cause.request, dialogOpener)),
  };
  return [
    outcome(request),
    failure ? having(el("p", failure), { id: "failure" }) : "",
    served || !failure ? having(el("p", why), { id: "why" }) : "",
    served ? el("div", sourceBar(sources, "token"), sourceLegend(sources, count)) : "",
    factList(facts),
  ];
}
