// The pool's health in a few words, and the notices at the top of the page.

const healthSeconds = 3;
/** For so long, a restart has a notice. */
const restartNoticeSeconds = 3600;
const restartNoticesShown = 4;

/** Those that have restarted lately, the latest first. @param {Members} members */
function recentlyRestarted({ nodes, gateway, time }) {
  const at = (/** @type {Uptime} */ process) => Date.parse(process.restarted ?? "");
  return [...nodes, { ...gateway, name: "The gateway" }]
    .filter((process) => Date.parse(time) - at(process) < 1000 * restartNoticeSeconds)
    .sort((a, b) => at(b) - at(a));
}

/** @param {Uptime & {name: string}} process */
function restartNotice({ name, restarted, restart_cause: cause, restarts, restarts_since: since }) {
  const total = restarts > 1 ? ` That makes ${count(restarts)} restarts since ${moment(since)}.` : "";
  return el("p.warn", el("bdi", name), ` restarted at ${moment(restarted ?? since)}${cause && ` (${cause})`}.${total}`);
}

/** @param {Members} members */
function drawAlerts(members) {
  const unserved = members.models.length > 1 ? members.models.filter((model) => !model.ready) : [];
  const restarted = recentlyRestarted(members);
  const others = restarted.length - restartNoticesShown;
  return [
    ...unserved.map((model) => el("p.bad", el("bdi", model.name), " has no ready decode node, so its requests wait or fail.")),
    ...members.warnings.map((warning) => el("p.warn", capitalised(warning))),
    ...restarted.slice(0, restartNoticesShown).map(restartNotice),
    ...(others > 0 ? [el("p.warn", `${count(others)} more restarted within the last hour.`)] : []),
  ];
}

/** @param {Members} members */
function verdict({ nodes, models }) {
  const served = models.filter((model) => model.ready).length;
  if (!served) return badge("bad", "No decode node is ready");
  if (served < models.length) return badge("bad", `Serving ${served} of ${models.length} models`);
  const troubled = nodes.filter((member) => memberTone(member) !== "good").length;
  return troubled ? badge("warn", `Serving, ${troubled} of ${nodes.length} impaired`) : badge("good", "Serving");
}

/** Gives no verdict from an answer that is more than seconds old. */
function drawHealth() {
  const { answer, call, failed } = membersFeed;
  const overdue = call && Date.now() - call.began > 1000 * healthSeconds;
  if (failed || overdue) return [badge("bad", "No answer")];
  if (!answer) return [];
  if (membersFeed.age()) return [badge("quiet", "Checking")];
  const restarted = recentlyRestarted(answer).length;
  return [verdict(answer), ...(restarted ? [badge("warn", `${count(restarted)} restarted`)] : [])];
}

function showHealth() {
  redraw(byId("health"), drawHealth());
  // This is apart from the verdict, or a screen reader would read it out every second.
  const age = membersFeed.age();
  setText(byId("heard"), age ? `last answer ${timeSpan(age)} ago` : "");
}

/** Whether the gateway has failed a call for its health, or taken long over it, since the panels last recovered. */
let gatewayWasAway = false;

/** @type {Feed<Members>} */
const membersFeed = new Feed({
  load: (signal) => call("v1/nodes", signal, { seconds: 10 }),
  panels: { alerts: drawAlerts, nodes: drawNodes, models: drawModels },
  seconds: () => healthSeconds,
  freshSeconds: 2 * healthSeconds,
  urgent: true,
  after(members) {
    showHealth();
    reveal();
    const slow = membersFeed.took[1] > 1000 * healthSeconds;
    const wasAway = gatewayWasAway;
    gatewayWasAway = !members || slow;
    if (!members) return;
    offerHolders(members.nodes);
    const names = members.models.map((model) => model.name);
    suggest("model", names);
    tiersFeed.hasten();
    if (wasAway && !slow) for (const feed of poolFeeds) feed.recover();
  },
});
