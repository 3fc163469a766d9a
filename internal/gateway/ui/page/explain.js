// One request in a dialog: why it hit as much as it did.

const dialog = /** @type {HTMLDialogElement} */ (byId("explain"));
let explaining = { id: "", opener: "" };

/** @param {string} id @param {string} opener the key of the button to return to, which may be redrawn meanwhile */
function explain(id, opener) {
  explaining = { id, opener };
  byId("explained").replaceChildren(el("code", id));
  explainFeed.stop();
  explainFeed.restart();
  if (dialog.open) byId("close").focus();
  else dialog.showModal();
}

/** @param {Explained} answer */
function drawExplanation({ prompts: [{ why, request }] }) {
  const { cause } = request;
  const sources = tokenSources(request);
  const served = request.prompt_tokens > 0;
  const facts = {
    Arrived: moment(request.time),
    API: request.api,
    Tenant: request.tenant,
    "Prefill node": request.prefill_node,
    "Decode node": request.decode_node,
    Tokens: served && `${count(request.prompt_tokens)} in, ${count(request.output_tokens)} out`,
    "First token": served && `${duration(request.first_token_seconds)}, of which ${duration(request.queue_seconds)} queued`,
    "Total time": duration(request.total_seconds),
    "Differs from": cause && link("cause", el("code", cause.request), () => explain(cause.request, explaining.opener)),
  };
  return [
    outcome(request),
    having(el("p", why), { id: "why" }),
    served ? el("div", sourceBar(sources, "token"), sourceLegend(sources, count)) : "",
    el("dl", ...Object.entries(facts).flatMap(([name, value]) => (value ? [el("dt", name), el("dd", value)] : []))),
  ];
}

const explainFeed = new Feed({ load: (signal) => call("v1/cache/explain", signal, { id: explaining.id }), panels: { explain: drawExplanation } });
