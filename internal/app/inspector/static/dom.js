// @ts-check
// Elements are made here, and from text alone: nothing is ever parsed as HTML.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @param {string} tag A tag with its classes, such as "p.note".
 * @param {Child[]} children
 * @returns {HTMLElement}
 */
export function h(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * Gives an element other children. Those that it has already are left in place, so
 * that nothing scrolls, and the focus passes to a new element that has the same id.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  const focused = element.contains(document.activeElement) ? document.activeElement : null;
  const wanted = new Set(children.flatMap((child) => (!child ? [] : typeof child === "string" ? [new Text(child)] : [child])));
  for (const old of [...element.childNodes]) if (!wanted.has(old)) old.remove();
  let next = element.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else element.insertBefore(node, next);
  }
  if (focused && focused !== document.activeElement) {
    const heir = document.getElementById(focused.id || " ") ?? element.closest("[tabindex]");
    if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
  }
}

/** @type {WeakMap<Element, string>} */
const drawnFrom = new WeakMap();

/**
 * Fills an element, unless it shows the same data already.
 * @param {Element} element
 * @param {unknown} data
 * @param {() => Child[]} draw
 */
export function update(element, data, draw) {
  const text = JSON.stringify([data]);
  if (drawnFrom.get(element) === text) return;
  drawnFrom.set(element, text);
  fill(element, ...draw());
}

/**
 * @param {string} classes
 * @param {() => unknown} action
 * @param {Child[]} children
 */
export function button(classes, action, ...children) {
  const element = Object.assign(h(classes ? `button.${classes}` : "button", ...children), { type: "button" });
  element.addEventListener("click", () => void action());
  return element;
}

/** @param {Partial<HTMLInputElement>} properties */
export function input(properties) {
  return Object.assign(document.createElement("input"), { spellcheck: false, autocomplete: "off" }, properties);
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {unknown} error */
export function messageOf(error) {
  return visible(error instanceof Error ? error.message : String(error));
}

/** @param {unknown} error */
export function problem(error) {
  return h("p.problem", messageOf(error));
}

/**
 * Spells out the characters that would hide or reorder text.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(/[^\P{Cc}\n\t]|[\u200b\u2028-\u202e\u2066-\u2069]/gu, (c) =>
    c === "\r" ? "\\r" : `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/**
 * Shows a path or a name on one line.
 * @param {string} text
 */
export function pathText(text) {
  return h("span.path", visible(text).replaceAll("\n", "\\n").replaceAll("\t", "\\t"));
}

/** @param {number} n */
export function number(n) {
  return n.toLocaleString("en");
}

/**
 * @param {number} n
 * @param {string} noun
 */
export function counted(n, noun) {
  return `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
}

/** @param {number} bytes */
export function size(bytes) {
  const unit = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return unit ? `${(bytes / 1024 ** unit).toFixed(1)} ${"KMGT"[unit - 1]}iB` : `${bytes} B`;
}

/** @param {string} time */
export function date(time) {
  return new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
}

/** @param {number} ms */
export function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
