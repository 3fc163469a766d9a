// The dialog, which shows one request or one prefix.

const dialog = /** @type {HTMLDialogElement} */ (byId("explain"));

/** @typedef {{load: (signal: AbortSignal) => Promise<any>, draw: (answer: any) => Child[]}} Subject */

/** @type {Subject} */
let subject;
/** The key of the button to return to, which may be redrawn meanwhile. */
let dialogOpener = "";

/** @param {string} title @param {string} opener @param {Subject} what */
function openDialog(title, opener, what) {
  subject = what;
  dialogOpener = opener;
  byId("explained").replaceChildren(el("code", title));
  dialogFeed.stop();
  dialogFeed.restart();
  if (dialog.open) byId("close").focus();
  else dialog.showModal();
}

/** Leaves out the facts that have no value. @param {Record<string, Child | false | null | undefined>} facts */
const factList = (facts) => el("dl", ...Object.entries(facts).flatMap(([name, value]) => (value ? [el("dt", name), el("dd", value)] : [])));

/** Opens what an id names: a page or a pin as the commands print it, or else a request. @param {string} text */
function find(text) {
  const id = text.trim();
  if (!id) return;
  if (!/^[0-9a-f]{1,64}$/i.test(id)) return explain(id, "");
  // A trace's id, and some clients' ids, look like a page's. If it is none of them, the page's error says most.
  const load = (/** @type {AbortSignal} */ signal) =>
    loadPrefix(id, signal).catch((error) => loadExplanation(id, signal).catch(() => Promise.reject(error)));
  openDialog(shortKey(id), "", { load, draw: (answer) => (answer.prompts ? drawExplanation(answer) : drawPrefix(answer)) });
}

const dialogFeed = new Feed({ load: (signal) => subject.load(signal), panels: { explain: (answer) => subject.draw(answer) }, urgent: true });
