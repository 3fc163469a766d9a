// A line chart of a report's steps, with values under the pointer or the arrow keys.

/**
 * @typedef {object} ChartSpec
 * @property {string} title
 * @property {{name: string, look: string, value: (step: Step) => number | null | undefined}[]} lines
 * @property {(value: number) => string} format
 * @property {(value: number) => string} [tick] is format unless given
 * @property {number} [top] of the axis, which otherwise fits the values
 * @property {string} none says why there is no line
 */

const margin = { left: 46, right: 6, top: 8, bottom: 22 };

/** Round values from zero to at least most. @param {number} most */
function valueTicks(most) {
  const power = 10 ** Math.floor(Math.log10(most / 4));
  const step = power * ([1, 2, 2.5, 5].find((n) => 4 * n * power >= most) ?? 10);
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, i) => i * step);
}

/** Round local times. @param {number} from @param {number} to @param {number} most how many fit */
function timeTicks(from, to, most) {
  const minutes = [1, 2, 5, 10, 15, 30, 60, 180, 360, 720, 1440, 2880].find((n) => 60_000 * n * most >= to - from) ?? 5760;
  const ticks = [];
  const at = new Date(from);
  for (at.setHours(0, 0, 0, 0); at.getTime() <= to; at.setMinutes(at.getMinutes() + minutes)) {
    const time = at.getTime();
    if (time >= from) ticks.push({ time, label: at.getHours() + at.getMinutes() ? clock(time).slice(0, 5) : day(time) });
  }
  return ticks;
}

/** Splits a line at its gaps. @param {([number, number] | null)[]} points */
function runs(points) {
  /** @type {[number, number][][]} */
  const all = [[]];
  for (const point of points) {
    if (point) all[all.length - 1].push(point);
    else all.push([]);
  }
  return all.filter((run) => run.length);
}

/** @param {string} look */
const lineSample = (look) => svg("svg", { width: 16, height: 6, "aria-hidden": "true" }, svg(`path.line.${look}`, { d: "M1 3H15" }));

class Chart {
  /** @param {ChartSpec} spec @param {Traffic} report */
  constructor(spec, report) {
    this.spec = spec;
    this.steps = report.series;
    this.from = Date.parse(report.from);
    this.to = Date.parse(report.to);
    this.lines = spec.lines
      .map((line) => ({ ...line, values: this.steps.map((step) => line.value(step) ?? null) }))
      .filter((line) => line.values.some((value) => value !== null));
    this.ticks = valueTicks(spec.top ?? (Math.max(0, ...this.lines.flatMap((line) => line.values.map(Number))) || 1));
    this.width = 0;
    this.height = 0;
    /** The step that is pointed at, or -1. */
    this.at = -1;

    this.canvas = svg("svg", { "aria-hidden": "true" });
    this.cursor = svg("g", {});
    this.tip = having(el("div.tip"), { role: "status" });
    this.plot = el("div.plot", this.canvas, this.lines.length ? this.tip : el("p.empty", spec.none));
    const legend = spec.lines.length > 1 ? this.lines.map((line) => el("span", lineSample(line.look), line.name)) : [];
    this.card = el("section.card.chart", el("header", el("h2", spec.title), el("p.legend", ...legend)), this.plot);
    if (this.lines.length) this.listen();
    const sizes = new ResizeObserver(() => (this.plot.isConnected ? this.draw() : sizes.disconnect()));
    sizes.observe(this.plot);
  }

  listen() {
    const { plot } = this;
    having(plot, { tabIndex: 0, role: "group", ariaLabel: `${this.spec.title} over time. The arrow keys read its values.` });
    plot.dataset.key = this.spec.title;
    /** @param {PointerEvent} event */
    const follow = (event) => {
      const share = (event.clientX - plot.getBoundingClientRect().left - margin.left) / (this.x(1) - margin.left);
      this.point(Math.floor(share * this.steps.length));
    };
    const leave = () => {
      this.at = -1;
      this.cursor.replaceChildren();
      this.tip.replaceChildren();
    };
    plot.addEventListener("pointermove", follow);
    plot.addEventListener("pointerdown", follow);
    plot.addEventListener("pointerleave", (event) => event.pointerType === "touch" || leave());
    plot.addEventListener("blur", leave);
    plot.addEventListener("keydown", (event) => {
      const last = this.steps.length - 1;
      const to = { ArrowLeft: this.at < 0 ? last : this.at - 1, ArrowRight: this.at + 1, Home: 0, End: last }[event.key];
      if (to === undefined) return;
      event.preventDefault();
      this.point(to);
    });
  }

  /** @param {number} share of the period */
  x(share) {
    return margin.left + share * (this.width - margin.left - margin.right);
  }

  /** @param {number} step */
  middle(step) {
    return this.x((step + 0.5) / this.steps.length);
  }

  /** @param {number} value */
  y(value) {
    return margin.top + (1 - value / this.ticks[this.ticks.length - 1]) * (this.height - margin.top - margin.bottom);
  }

  draw() {
    ({ clientWidth: this.width, clientHeight: this.height } = this.plot);
    const floor = this.y(0);
    const shapes = [];
    for (const value of this.lines.length ? this.ticks : [0]) {
      const y = this.y(value);
      shapes.push(svg("path.rule", { d: `M${this.x(0)} ${y}H${this.x(1)}` }));
      shapes.push(svg("text", { x: margin.left - 7, y: y + 4, "text-anchor": "end" }, (this.spec.tick ?? this.spec.format)(value)));
    }
    for (const { time, label } of timeTicks(this.from, this.to, this.width / 75)) {
      const x = this.x((time - this.from) / (this.to - this.from));
      shapes.push(svg("path.rule", { d: `M${x} ${floor}v4` }), svg("text", { x, y: floor + 17, "text-anchor": "middle" }, label));
    }
    for (const { look, values } of this.lines.toReversed()) {
      for (const run of runs(values.map((value, i) => (value === null ? null : [this.middle(i), this.y(value)])))) {
        const d = `M${run.join("L")}`;
        if (this.spec.lines.length === 1) shapes.push(svg(`path.area.${look}`, { d: `${d}V${floor}H${run[0][0]}Z` }));
        shapes.push(run.length > 1 ? svg(`path.line.${look}`, { d }) : svg(`circle.${look}`, { cx: run[0][0], cy: run[0][1], r: 2.2 }));
      }
    }
    this.canvas.replaceChildren(...shapes, this.cursor);
  }

  /** @param {number} step */
  point(step) {
    const at = Math.min(Math.max(step, 0), this.steps.length - 1);
    const x = this.middle(at);
    this.at = at;
    this.cursor.replaceChildren(svg("path.cursor", { d: `M${x} ${margin.top}V${this.y(0)}` }));
    this.tip.replaceChildren(el("small", `${moment(this.steps[at].time)} · ${plural(this.steps[at].generations, "request")}`));
    for (const { name, look, values } of this.lines) {
      const value = values[at];
      this.tip.append(el("p", lineSample(look), `${name} `, el("b", value === null ? dash : this.spec.format(value))));
      if (value !== null) this.cursor.append(svg(`circle.${look}`, { cx: x, cy: this.y(value), r: 3.5 }));
    }
    const beside = x > this.width / 2 ? x - 10 - this.tip.offsetWidth : x + 10;
    this.tip.style.left = `${Math.max(Math.min(beside, this.width - this.tip.offsetWidth), 0)}px`;
  }
}
