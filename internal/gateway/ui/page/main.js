// Starts the page, and asks for a key when the gateway wants one.

/** The nodes come first and alone, so that a wrong key costs one call. */
function connect() {
  nodesFeed.restart();
}

/** @param {boolean} open */
function showPanels(open) {
  byId("main").hidden = byId("controls").hidden = !open;
  byId("login").hidden = open;
  byId("forget").hidden = !apiKey;
}

function reveal() {
  if (!byId("main").hidden) return;
  showPanels(true);
  for (const feed of [trafficFeed, tiersFeed, requestsFeed, treeFeed]) feed.restart();
}

/** @param {number} status of the refusal */
function askForKey(status) {
  const why = status === 403 ? "That is a client's key, which may not inspect the pool." : "That key is wrong.";
  byId("refusal").textContent = apiKey ? why : "";
  setKey("");
  dialog.close();
  trail = [];
  for (const feed of [nodesFeed, trafficFeed, tiersFeed, requestsFeed, treeFeed, explainFeed]) feed.stop();
  for (const id of ["health", "trail", "holder", "explained"]) byId(id).replaceChildren();
  showPanels(false);
  field("key").focus();
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(field("key").value.trim());
  field("key").value = "";
  byId("refusal").replaceChildren();
  connect();
});
byId("forget").addEventListener("click", () => {
  setKey("");
  location.reload();
});
byId("period").addEventListener("change", () => {
  history.replaceState(null, "", `#${period()}`);
  trafficFeed.restart();
  requestsFeed.restart();
});
byId("only-misses").addEventListener("change", () => requestsFeed.restart());
byId("holder").addEventListener("change", () => goTo([]));
byId("close").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => focusKey(byId("main"), explaining.opener));

for (const choice of byId("period").querySelectorAll("input")) {
  if (location.hash === `#${choice.value}`) choice.checked = true;
}
connect();
