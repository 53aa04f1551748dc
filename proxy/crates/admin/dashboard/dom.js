// Fills the page's templates. Values only ever become text, never markup. Elements are updated in
// place, so that the focus and a selection survive each refresh.

/** Characters that would hide or reorder the text around them. */
const UNSEEN = /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;

const keys = new WeakMap();

export const byId = (id) => document.getElementById(id);

export function setText(element, value) {
  const escape = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;
  const text = String(value ?? "").replace(UNSEEN, escape);
  if (element.textContent !== text) element.textContent = text;
}

/** Gives each `data-field` under `root` its value. */
export function fill(root, values) {
  for (const element of root.querySelectorAll("[data-field]")) {
    const value = values[element.dataset.field];
    if (element instanceof HTMLMeterElement) element.value = Number.isFinite(value) ? value : 0;
    else setText(element, value);
  }
}

/** Keeps one copy of a template under `parent` for each item, and calls `update(copy, item)`. */
export function repeat(parent, template, items, keyOf, update) {
  const wanted = new Map(items.map((item, index) => [keyOf(item, index), item]));
  const existing = new Map();
  for (const child of [...parent.children]) {
    if (wanted.has(keys.get(child))) existing.set(keys.get(child), child);
    else child.remove();
  }
  let next = parent.firstElementChild;
  for (const [key, item] of wanted) {
    const child = existing.get(key) ?? byId(template).content.firstElementChild.cloneNode(true);
    keys.set(child, key);
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
    update(child, item);
  }
}

export function setBadge(element, text, tone = "") {
  setText(element, text);
  element.dataset.tone = tone;
}

/** Shows the message, or hides the element if there is none. */
export function setProblem(element, message) {
  setText(element, message);
  element.hidden = !message;
}
