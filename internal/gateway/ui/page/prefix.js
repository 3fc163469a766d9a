// One prefix in the dialog: where its pages are, and which are pinned.

/** @param {string} id @param {AbortSignal} signal */
const loadPrefix = (id, signal) => call("v1/cache/show", signal, { body: { prefix: id } });

/** @param {string} id a page's, or the start of it @param {string} opener */
function showPrefix(id, opener) {
  openDialog(shortKey(id), opener, { load: (signal) => loadPrefix(id, signal), draw: drawPrefix });
}

/** @param {Prefix} prefix */
function showInTree({ key, runs }) {
  // A place is a process's name, a space and its tiers.
  const holders = runs.at(-1)?.places.map((place) => place.slice(0, place.lastIndexOf(" "))) ?? [];
  const offered = [...holderPicker.options].find((option) => holders.includes(option.value));
  if (offered && !holders.includes(holderPicker.value)) offered.selected = true;
  dialogOpener = "step 1";
  dialog.close();
  goTo([{ key, width: 0 }]);
  byId("tree").scrollIntoView({ block: "nearest" });
}

/** @param {Prefix} prefix */
function drawPrefix(prefix) {
  const { runs, pages, page_tokens: tokens } = prefix;
  const pinned = sum(runs, (run) => (run.pinned_until ? run.pages : 0));
  const rows = runs.map((run) => [
    tokenSpan(run.depth, run.pages, tokens),
    run.places.join(", ") || "not cached",
    run.pinned_until ? nearMoment(run.pinned_until) : dash,
  ]);
  return [
    el("span", badge("quiet", pinned ? pinnedPart(pinned, pages) : "not pinned")),
    factList({
      Id: el("code", prefix.key),
      Tenant: prefix.tenant && narrowingLink("tenant", prefix.tenant),
      Model: prefix.model && narrowingLink("model", prefix.model),
      Size: `${plural(pages, "page")}, ${size(prefix.bytes)}`,
      "Last used": prefix.last_used && moment(prefix.last_used),
    }),
    table({ Tokens: "", Where: ".wrap", "Pinned until": ".number" }, rows),
    link("in the tree", "Show in the tree", () => showInTree(prefix)),
  ];
}
