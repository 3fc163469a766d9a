// Starts the page, and asks for a key when the gateway wants one.

/** The feeds that start once the gateway has taken the key. The first four get the first connections. */
const poolFeeds = [trafficFeed, tiersFeed, requestsFeed, treeFeed, pinsFeed, sizingFeed];

/** The members come first and alone, so that a wrong key costs one call. */
function connect() {
  membersFeed.restart();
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
  for (const feed of poolFeeds) feed.restart();
}

/** @param {number} status of the refusal */
function askForKey(status) {
  const why = status === 403 ? "That is a client's key, which may not inspect the pool." : "That key is wrong.";
  byId("refusal").textContent = apiKey ? why : "";
  setKey("");
  dialog.close();
  trail = [];
  pinParts = [];
  for (const feed of feeds) feed.stop();
  for (const id of ["health", "heard", "trail", "holder", "explained"]) byId(id).replaceChildren();
  for (const name of filterNames) byId(`${name}-choices`).replaceChildren();
  showPanels(false);
  field("key").focus();
}

function showAges() {
  showHealth();
  for (const feed of feeds) feed.showAge();
}

/** @param {string} id @param {() => void} act */
function onSubmit(id, act) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
}

onSubmit("login", () => {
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
  applyFilters();
  for (const feed of [trafficFeed, requestsFeed, sizingFeed]) feed.restart();
});
byId("switches").addEventListener("change", () => {
  applyFilters();
  requestsFeed.restart();
});
byId("filters").addEventListener("change", applyFilters);
byId("clear").addEventListener("click", () => {
  for (const name of filterNames) field(name).value = "";
  applyFilters();
  field("tenant").focus();
});
addEventListener("hashchange", () => location.reload());
onSubmit("find", () => find(field("sought").value));
holderPicker.addEventListener("change", () => goTo([]));
byId("close").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => focusKey(byId("main"), dialogOpener));
document.addEventListener("visibilitychange", () => {
  showAges();
  scheduleFeeds();
});
setInterval(showAges, 1000);

readAddress();
connect();
