// The pool's members, and the models that they serve.

const departuresShown = 5;

/** @type {Record<string, string>} */
const engineNames = { sglang: "SGLang", vllm: "vLLM" };

const severalModels = () => (membersFeed.answer?.models.length ?? 0) > 1;

/** @param {Member} member */
function describeEngine({ gpu, model, engine, state }) {
  if (engine) return engineNames[engine] ?? engine;
  if (!gpu) return model && state !== "down" && "CPU";
  if (!gpu.memory_total_bytes) return gpu.name;
  const memory = `${size(gpu.memory_used_bytes)} of ${size(gpu.memory_total_bytes)}`;
  return `GPU ${gpu.index} ${gpu.name}, ${gpu.utilization_percent}% busy, ${memory}, ${gpu.temperature_celsius} °C`;
}

/** @param {Member} member */
function memberTone({ state, reason }) {
  if (state === "down") return "bad";
  return state === "ready" && !reason ? "good" : "warn";
}

/** Seconds would redraw the table at every call, and so end a selection. @param {number} seconds */
const uptime = (seconds) => (seconds < 60 ? "< 1 min" : timeSpan(seconds));

/**
 * @param {HTMLElement} name gets the figures too, for a card with no room for their columns
 * @param {HTMLElement} state @param {Uptime} process @param {Member | null} load
 */
function processRow(name, state, process, load) {
  const { uptime_seconds: seconds, restarts, restarted, restart_cause: cause } = process;
  const last = restarted ? `, last at ${moment(restarted)}${cause && ` (${cause})`}` : "";
  const title = `${plural(restarts, "restart")} since ${moment(process.restarts_since)}${last}`;
  const figures = [seconds !== null && `up ${uptime(seconds)}`, plural(restarts, "restart")];
  if (load) figures.push(`${count(load.running)} running`, `${count(load.queued)} queued`);
  name.append(el("small.narrow", figures.filter(Boolean).join(" · ")));
  return [
    name,
    state,
    seconds === null ? dash : uptime(seconds),
    having(el(restarts ? "b" : "span", count(restarts)), { title }),
    ...(load ? [count(load.running), count(load.queued)] : [dash, dash]),
  ];
}

/** @param {Member} member */
function memberRow(member) {
  const about = [member.role, member.model, describeEngine(member)].filter(Boolean).join(" · ");
  const name = el("div", el("bdi", member.name), el("small", about), member.reason && el("small.reason", member.reason));
  const works = member.role !== "store" && member.state !== "down";
  return processRow(having(name, { title: member.address }), badge(memberTone(member), member.state), member, works ? member : null);
}

/** @param {Members} members */
function drawNodes({ nodes, gateway, left }) {
  // In a large pool, those in trouble would be out of sight.
  const rank = (/** @type {Member} */ member) => 2 * Number(memberTone(member) === "good") + Number(!member.restarts);
  const rows = nodes.toSorted((a, b) => rank(a) - rank(b)).map(memberRow);
  rows.push(processRow(el("div", "gateway", el("small", "the one that serves this page")), badge("good", "up"), gateway, null));
  const wide = ".number.optional";
  const columns = { Name: ".wrap", State: "", Uptime: wide, Restarts: wide, Running: wide, Queued: wide };
  const departures = left.slice(-departuresShown).map((d) => el("small.note", el("bdi", d.name), ` left the pool at ${moment(d.time)}.`));
  return [
    nodes.length ? "" : empty("No members", "The gateway has found no node or store yet."),
    table(columns, rows),
    ...departures.toReversed(),
    el("small.note", `Restarts count from ${moment(gateway.restarts_since)}.`),
  ];
}

/** @param {Members} members */
function drawModels({ models }) {
  const rows = models.map((model, i) => {
    const ready = model.ready_decode_nodes + model.ready_prefill_nodes;
    const nodes = `${count(model.ready_decode_nodes)} decode and ${count(model.ready_prefill_nodes)} prefill ready, of ${count(model.nodes)}`;
    const names = [i === 0 && models.length > 1 && "default", model.aliases.length && `also ${model.aliases.join(", ")}`].filter(Boolean).join(" · ");
    const name = models.length > 1 ? narrowingLink("model", model.name) : el("bdi", model.name);
    const serving = ready < model.nodes ? badge("warn", "impaired") : badge("good", "ready");
    return [el("div", name, el("small", nodes), el("small", names)), model.ready ? serving : badge("bad", "no decode node")];
  });
  return [table({ Name: ".wrap", State: ".number" }, rows)];
}
