// The parts that panels are made of. A string only ever becomes a text node or a title.

/** @typedef {Node | string} Child */

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
const field = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @param {string} tag with its classes, such as "td.number" @param {Child[]} children */
function el(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElement(name);
  node.classList.add(...classes);
  node.append(...children);
  return node;
}

/** @param {string} tag with its classes @param {Record<string, string | number>} attributes @param {Child[]} children */
function svg(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, String(value));
  node.classList.add(...classes);
  node.append(...children);
  return node;
}

/** @param {HTMLElement} node @param {{id?: string, title?: string, role?: string, ariaLabel?: string, tabIndex?: number}} properties */
const having = (node, properties) => Object.assign(node, properties);

/** A name that someone else chose, so of any length or direction. @param {string} text */
const clipped = (text) => having(el("bdi.clip", text), { title: text });

/** @param {string} title @param {string} advice */
const empty = (title, advice) => el("p.empty", el("b", title), advice);

/** One entry of a list of figures. @param {string[]} parts its name, its value and a note */
const figure = ([name, value, note]) => el("div", el("dt", name), el("dd", el("b", value), el("small", note)));

const marks = { good: "✓ ", warn: "▲ ", bad: "✕ ", quiet: "" };

/** @param {keyof marks} tone @param {string} text */
const badge = (tone, text) => el(`span.badge.${tone}`, marks[tone] + text);

/** @param {string} key names it across redraws @param {Child} label @param {() => void} act */
function link(key, label, act) {
  const button = el("button.link", label);
  button.dataset.key = key;
  button.addEventListener("click", act);
  return button;
}

/** @param {ParentNode} parent @param {string | undefined} key */
function focusKey(parent, key) {
  if (key) /** @type {HTMLElement | null} */ (parent.querySelector(`[data-key="${CSS.escape(key)}"]`))?.focus({ preventScroll: true });
}

/** @param {Element} node @param {string} text */
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/**
 * Replaces children, and keeps the keyboard's place among them. It keeps equal ones, since a redraw
 * ends a selection and makes a screen reader repeat itself. So a link's key must say what the link does.
 * @param {Element} parent @param {Child[]} children
 */
function redraw(parent, children) {
  const nodes = children.filter(Boolean).map((child) => (typeof child === "string" ? new Text(child) : child));
  if (nodes.length === parent.childNodes.length && nodes.every((node, i) => node.isEqualNode(parent.childNodes[i]))) return;
  const focused = /** @type {HTMLElement | null} */ (parent.querySelector(":focus"));
  parent.replaceChildren(...nodes);
  focusKey(parent, focused?.dataset.key);
}

/** A row's first button acts for all of it. @param {Record<string, string>} columns each title's classes @param {Child[][]} rows */
function table(columns, rows) {
  const classes = Object.values(columns);
  const lines = rows.map((cells) => {
    const line = el("tr", ...cells.map((cell, i) => el(`td${classes[i]}`, cell)));
    const button = line.querySelector("button");
    if (button) {
      line.classList.add("clickable");
      line.addEventListener("click", (event) => event.composedPath().some((node) => node instanceof HTMLButtonElement) || button.click());
    }
    return line;
  });
  return el("table", el("thead", el("tr", ...Object.keys(columns).map((title, i) => el(`th${classes[i]}`, title)))), el("tbody", ...lines));
}

/** @param {Record<string, number>} parts by class @param {number} whole @param {string} label */
function bar(parts, whole, label) {
  const node = having(el("span.bar"), { role: "img", ariaLabel: label, title: label });
  for (const [name, value] of Object.entries(parts)) {
    if (value > 0) node.appendChild(el(`i.${name}`)).style.width = `${(100 * value) / whole}%`;
  }
  return node;
}

/** @param {Record<string, number>} parts by source @param {string} unit */
function sourceBar(parts, unit) {
  const some = Object.entries(parts).filter(([, n]) => n > 0);
  const whole = sum(some, ([, n]) => n);
  return bar(parts, whole, some.map(([name, n]) => `${sourceNames[name]}: ${plural(n, unit)}`).join(", "));
}

/** @param {Record<string, number>} parts by source @param {(n: number) => string} format */
function sourceLegend(parts, format) {
  const some = Object.entries(parts).filter(([, n]) => n > 0);
  return el("p.legend", ...some.map(([name, n]) => el("span", el(`i.swatch.${name}`), `${sourceNames[name]} `, el("b", format(n)))));
}

/** @param {string} reason */
function reasonBadge(reason) {
  if (reason === "none" || reason === "new_suffix") return badge("quiet", reason);
  return badge(reason === "store_unavailable" ? "bad" : "warn", reason);
}
