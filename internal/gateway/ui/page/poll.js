// Keeps panels up to date, and says in each what is wrong with its data.

/** The wait is at least this many times as long as a call takes, so a slow pool is asked less. */
const restFactor = 10;
/** The same, for a call that comes early since another panel has changed. */
const earlyRestFactor = 50;
const longestRestSeconds = 300;
/** A browser opens six connections to a host. Slow panels must leave some for the health and the dialog. */
const mostSlowCalls = 4;

/** @type {Feed<any>[]} */
const feeds = [];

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
   * @param {number} [source.freshSeconds] after which its panels say their age; 20 unless given
   * @param {boolean} [source.urgent] never rests, and never waits for other feeds
   * @param {(answer: T | null) => void} [source.after] gets null after a failure
   */
  constructor(source) {
    this.source = source;
    /** The call under way. @type {{began: number, control: AbortController} | null} */
    this.call = null;
    this.timer = 0;
    /** When to call next. It is infinite during a call, and while stopped. */
    this.due = Infinity;
    /** The answer on show, or null if that was to another question. @type {T | null} */
    this.answer = null;
    this.answered = 0;
    /** Whether the last call failed. */
    this.failed = false;
    /** How long the last two calls took, in milliseconds. */
    this.took = [0, 0];
    /** Whether to call early, once the call under way has ended. */
    this.hastened = false;
    feeds.push(this);
  }

  /** Asks at once, as the question has changed. */
  restart() {
    this.halt();
    for (const body of this.parts("body")) body.classList.add("stale");
    this.due = 0;
    scheduleFeeds();
  }

  stop() {
    this.halt();
    for (const part of [...this.parts("body"), ...this.parts("notice")]) part.replaceChildren();
    scheduleFeeds();
  }

  halt() {
    this.call?.control.abort();
    this.call = null;
    this.due = Infinity;
    this.answer = null;
    this.failed = false;
    this.took = [0, 0];
    this.showAge();
  }

  /** One slow call may have met a stall, so it takes two to show that calls are costly. @param {number} factor */
  rest(factor) {
    return Math.min(factor * Math.min(...this.took), 1000 * longestRestSeconds);
  }

  /** Asks early, as its data has probably changed. A panel that claims to be empty is in more of a hurry. */
  hasten() {
    this.hastened = Boolean(this.call);
    if (this.due === Infinity || !this.answer) return;
    const isEmpty = this.parts("body").some((body) => body.querySelector(":scope > .empty"));
    this.due = Math.min(this.due, this.answered + this.rest(isEmpty ? restFactor : earlyRestFactor));
    this.schedule();
  }

  /** Asks as soon as it can, as the gateway is back and the last calls say nothing of their cost. */
  recover() {
    this.took = [0, 0];
    if (this.due < Infinity) this.due = 0;
    this.schedule();
  }

  schedule() {
    clearTimeout(this.timer);
    if (this.due < Infinity && !document.hidden) this.timer = setTimeout(() => this.ask(), Math.max(this.due - Date.now(), 0));
  }

  async ask() {
    // The end of any call schedules this one again.
    if (!this.source.urgent && feeds.filter((feed) => feed.call && !feed.source.urgent).length >= mostSlowCalls) return;
    const call = { began: Date.now(), control: new AbortController() };
    this.call = call;
    this.due = Infinity;
    const answer = await this.source.load(call.control.signal).catch((/** @type {Error} */ error) => error);
    const ended = Date.now();
    if (this.answer) await clickDone;
    if (this.call !== call) return;
    this.call = null;
    if (answer instanceof Refusal && (answer.status === 401 || answer.status === 403)) return askForKey(answer.status);
    this.took = [this.took[1], ended - call.began];
    this.failed = answer instanceof Error;
    if (answer instanceof Error) this.fail(answer);
    else this.show(answer, ended);
    this.due = ended + this.pause();
    if (this.hastened) this.hasten();
    scheduleFeeds();
    this.source.after?.(answer instanceof Error ? null : answer);
  }

  /** The time until the next call, in milliseconds. */
  pause() {
    let seconds = this.source.seconds?.() ?? Infinity;
    // A fault should not stay on show for minutes after it has passed.
    if (seconds < Infinity && (this.failed || partial(this.answer ?? {}))) seconds = Math.min(seconds, 30);
    return Math.max(1000 * seconds, this.source.urgent ? 0 : this.rest(restFactor));
  }

  /** @param {T} answer @param {number} time */
  show(answer, time) {
    this.answer = answer;
    this.answered = time;
    for (const [id, draw] of Object.entries(this.source.panels)) {
      const body = /** @type {Element} */ (byId(id).querySelector(".body"));
      body.classList.remove("stale");
      redraw(body, draw(answer));
    }
    this.showAge();
    const missing = (answer.unreachable ?? []).map((u) => `This leaves out ${u.process}, which did not answer: ${u.error}`);
    this.tell("warn", missing);
  }

  /** @param {Error} error */
  fail(error) {
    for (const body of this.parts("body")) {
      body.classList.toggle("stale", Boolean(this.answer));
      if (!this.answer) body.replaceChildren();
    }
    const why = capitalised(error.message);
    const tone = error instanceof Refusal && error.status < 500 ? "warn" : "bad";
    this.tell(tone, [this.answer ? `${why}. This is as of ${moment(this.answered)}.` : `${why}.`]);
  }

  /** The seconds since the answer on show came, or zero while it can pass for the present. */
  age() {
    const seconds = (Date.now() - this.answered) / 1000;
    return this.answer && seconds > (this.source.freshSeconds ?? 20) ? seconds : 0;
  }

  showAge() {
    const age = this.age();
    for (const label of this.parts("age")) setText(label, age ? `as of ${timeSpan(age)} ago` : "");
  }

  /** @param {string} tone @param {string[]} lines */
  tell(tone, lines) {
    for (const notice of this.parts("notice")) {
      const paragraphs = lines.map((line) => el(`p.${tone}`, line));
      redraw(notice, paragraphs);
    }
  }

  /** @param {"body" | "notice" | "age"} name */
  parts(name) {
    return Object.keys(this.source.panels).flatMap((id) => byId(id).querySelector(`.${name}`) ?? []);
  }
}

function scheduleFeeds() {
  for (const feed of feeds) feed.schedule();
}

/** Returns a function that reports whether a value differs from the one that it got before. */
function changeDetector() {
  let last = "";
  return (/** @type {unknown} */ value) => {
    const before = last;
    last = JSON.stringify(value);
    return last !== before;
  };
}
