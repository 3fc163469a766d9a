// Keeps panels up to date, and says in each what is wrong with its data.

/** The wait is at least this many times as long as the last call took, so a slow pool is asked less. */
const restFactor = 10;

/** A redraw between a press and its release would lose the click. */
let clickDone = Promise.resolve();
addEventListener("pointerdown", () => {
  clickDone = new Promise((resolve) => setTimeout(resolve, 500));
});

/** Where an answer is partial, having nothing to show does not mean that there is nothing. @param {Answer} answer */
const partial = (answer) => Boolean(answer.unreachable?.length);

/** @template {Answer} T */
class Feed {
  /**
   * @param {object} source
   * @param {(signal: AbortSignal) => Promise<T>} source.load
   * @param {Record<string, (answer: T) => Child[]>} source.panels by id
   * @param {() => number} [source.seconds] between calls; without it, there is one
   * @param {(answer: T | null) => void} [source.after] gets null after a failure
   */
  constructor(source) {
    this.source = source;
    this.calling = new AbortController();
    this.timer = 0;
    /** When to call next. It is infinite during a call, and while stopped. */
    this.due = Infinity;
    /** When the answer on show came, or zero if it was to another question. */
    this.answered = 0;
    this.shown = "";
    document.addEventListener("visibilitychange", () => this.schedule());
  }

  /** Asks at once, as the question has changed. */
  restart() {
    this.halt();
    for (const body of this.parts("body")) body.classList.add("stale");
    this.due = 0;
    this.schedule();
  }

  stop() {
    this.halt();
    for (const part of [...this.parts("body"), ...this.parts("notice")]) part.replaceChildren();
  }

  halt() {
    this.calling.abort();
    clearTimeout(this.timer);
    this.due = Infinity;
    this.answered = 0;
  }

  schedule() {
    clearTimeout(this.timer);
    if (this.due < Infinity && !document.hidden) this.timer = setTimeout(() => this.ask(), Math.max(this.due - Date.now(), 0));
  }

  async ask() {
    this.due = Infinity;
    this.calling = new AbortController();
    const { signal } = this.calling;
    const began = Date.now();
    const answer = await this.source.load(signal).catch((/** @type {Error} */ error) => error);
    if (this.answered) await clickDone;
    if (signal.aborted) return;
    if (answer instanceof Refusal && (answer.status === 401 || answer.status === 403)) return askForKey(answer.status);
    let seconds = this.source.seconds?.() ?? Infinity;
    // A fault should not stay on show for minutes after it has passed.
    if (seconds < Infinity && (answer instanceof Error || partial(answer))) seconds = Math.min(seconds, 30);
    this.due = Date.now() + Math.max(1000 * seconds, Math.min(restFactor * (Date.now() - began), 300_000));
    this.schedule();
    if (answer instanceof Error) this.fail(answer);
    else this.show(answer);
    this.source.after?.(answer instanceof Error ? null : answer);
  }

  /** @param {T} answer */
  show(answer) {
    // A redraw would also end a selection.
    const text = JSON.stringify(answer);
    const changed = !this.answered || text !== this.shown;
    this.answered = Date.now();
    this.shown = text;
    const draws = Object.values(this.source.panels);
    for (const [i, body] of this.parts("body").entries()) {
      body.classList.remove("stale");
      if (changed) redraw(body, draws[i](answer));
    }
    const missing = (answer.unreachable ?? []).map((u) => `This leaves out ${u.process}, which did not answer: ${u.error}`);
    this.tell("warn", [...missing, ...(answer.warnings ?? [])]);
  }

  /** @param {Error} error */
  fail(error) {
    for (const body of this.parts("body")) {
      body.classList.toggle("stale", this.answered > 0);
      if (!this.answered) body.replaceChildren();
    }
    const why = error.message.replace(/^./, (first) => first.toUpperCase());
    const tone = error instanceof Refusal && error.status < 500 ? "warn" : "bad";
    this.tell(tone, [this.answered ? `${why}. This is as of ${moment(this.answered)}.` : `${why}.`]);
  }

  /** @param {string} tone @param {string[]} lines */
  tell(tone, lines) {
    for (const notice of this.parts("notice")) {
      // A screen reader would say it again.
      if (notice.textContent !== lines.join("")) notice.replaceChildren(...lines.map((line) => el(`p.${tone}`, line)));
    }
  }

  /** @param {"body" | "notice"} name */
  parts(name) {
    return Object.keys(this.source.panels).map((id) => /** @type {Element} */ (byId(id).querySelector(`.${name}`)));
  }
}
