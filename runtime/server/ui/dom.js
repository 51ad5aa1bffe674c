// Helpers that build elements. A string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | (Leaf | Leaf[])[]} Child */
/** @typedef {(event: Event) => unknown} Listener */
/** @typedef {Record<string, string | number | boolean | null | undefined | Listener>} Attributes */
/** @typedef {{value: string, label?: string}} SelectOption */

const TOAST_MS = 4000;
const ERROR_TOAST_MS = 10000;

/**
 * Creates an HTML element. Attributes and children that are false, null or undefined are left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  setAttributes(element, attributes);
  element.append(toFragment(children));
  return element;
}

/**
 * Creates an SVG element, in the same way as `h`.
 * @type {(tag: string, attributes: Attributes, ...children: Child[]) => SVGElement}
 */
function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  setAttributes(element, attributes);
  element.append(toFragment(children));
  return element;
}

/**
 * Sets attributes on an element. A function, under a name such as `onclick`, becomes a listener.
 * @type {(element: HTMLElement | SVGElement, attributes: Attributes) => void}
 */
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      element.addEventListener(name.slice("on".length), value);
    } else if (name === "style") {
      // The content security policy refuses the attribute, but allows the property.
      element.style.cssText = String(value);
    } else if (value === true) {
      element.setAttribute(name, "");
    } else if (value !== false && value != null) {
      element.setAttribute(name, String(value));
    }
  }
}

/**
 * Collects children into one fragment, and leaves out those that are false, null or undefined.
 * @type {(children: Child[]) => DocumentFragment}
 */
function toFragment(children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(2)) {
    if (child === false || child == null) continue;
    fragment.append(child instanceof Node ? child : String(child));
  }
  return fragment;
}

/**
 * Returns the key that identifies an element across redraws, if it has one.
 * @type {(element: Element | null) => string | null | undefined}
 */
function keyOf(element) {
  return element?.getAttribute("data-key");
}

/**
 * Replaces an element's content. A child with a `data-key` keeps the focus, and stays open.
 * @type {(element: Element, ...children: Child[]) => void}
 */
function fill(element, ...children) {
  const hadFocus = element.contains(document.activeElement);
  const focusedKey = hadFocus ? keyOf(document.activeElement) : undefined;
  const openKeys = [...element.querySelectorAll("details[open] > summary")].map(keyOf);

  element.replaceChildren(toFragment(children));

  for (const child of element.querySelectorAll("[data-key]")) {
    const key = keyOf(child);
    if (openKeys.includes(key)) {
      child.parentElement?.setAttribute("open", "");
    }
    if (key === focusedKey && child instanceof HTMLElement) {
      child.focus({ preventScroll: true });
    }
  }

  // If the focused element is gone, the focus goes to the page, so that the keyboard still works.
  if (focusedKey && !element.contains(document.activeElement)) {
    element.closest("main")?.querySelector("div")?.focus({ preventScroll: true });
  }
}

/**
 * Builds a page's heading, and sets the document's title to match.
 * @type {(title: string, subtitle: Child, ...actions: Child[]) => HTMLElement}
 */
function pageHeading(title, subtitle, ...actions) {
  document.title = `${title} · stipule`;
  return h(
    "div",
    { class: "heading" },
    h("div", {}, h("h1", {}, title), subtitle && h("p", { class: "muted row" }, subtitle)),
    h("div", { class: "row" }, ...actions),
  );
}

/**
 * Builds a box with a title.
 * @type {(title: string, ...content: Child[]) => HTMLElement}
 */
function card(title, ...content) {
  return h("section", { class: "card" }, h("h2", {}, title), ...content);
}

/**
 * Builds a section that is closed until the user opens it.
 * @type {(title: string, ...content: Child[]) => HTMLElement}
 */
function collapsible(title, ...content) {
  return h("details", {}, h("summary", { "data-key": title }, title), ...content);
}

/**
 * Builds a table with a header row.
 * @type {(titles: string[], rows: Child[][]) => HTMLElement}
 */
function table(titles, rows) {
  const headerCells = titles.map((title) => h("th", { scope: "col" }, title));
  const head = h("thead", {}, h("tr", {}, headerCells));
  const body = h("tbody", {}, rows.map(tableRow));
  return h("div", { class: "table" }, h("table", {}, head, body));
}

/**
 * Builds one row of a table's body.
 * @type {(cells: Child[]) => HTMLElement}
 */
function tableRow(cells) {
  return h("tr", {}, ...cells.map((cell) => h("td", {}, cell)));
}

/**
 * Builds a list of names and values. A name without a value is left out.
 * @type {(pairs: [string, Child][]) => HTMLElement}
 */
function definitionList(pairs) {
  const list = h("dl");
  for (const [name, value] of pairs) {
    if (value || value === 0) {
      list.append(h("dt", {}, name), h("dd", {}, value));
    }
  }
  return list;
}

/**
 * Builds what stands in for a list or a page that has nothing to show.
 * @type {(title: string, ...advice: Child[]) => HTMLElement}
 */
function emptyState(title, ...advice) {
  const explanation = h("p", { class: "muted" }, ...advice);
  return h("div", { class: "empty" }, h("strong", {}, title), explanation);
}

/**
 * Wraps a form control in its label, with an optional hint below it.
 * @type {(label: Child, control: HTMLElement, hint?: Child) => HTMLElement}
 */
function labelled(label, control, hint) {
  return h(
    "label",
    { class: "field" },
    h("span", {}, label),
    control,
    hint && h("small", { class: "muted" }, hint),
  );
}

/**
 * Builds a drop-down list. An option without a label shows its value.
 * @param {SelectOption[]} options
 * @param {string} selectedValue
 * @param {Attributes} attributes
 * @returns {HTMLSelectElement}
 */
function dropdown(options, selectedValue, attributes = {}) {
  const elements = options.map(({ value, label }) =>
    h("option", { value, selected: value === selectedValue }, label ?? value),
  );
  return h("select", attributes, elements);
}

/**
 * Shows a message in a corner of the page for a few seconds.
 * @type {(text: string, tone?: "succeeded" | "failed") => void}
 */
function showToast(text, tone = "succeeded") {
  const toast = h("div", { class: `toast ${tone}` }, text);
  document.getElementById("toasts")?.append(toast);
  setTimeout(() => toast.remove(), tone === "failed" ? ERROR_TOAST_MS : TOAST_MS);
}

/**
 * Builds a button that ignores presses while its work runs, and shows a failure as a toast.
 * @type {(label: string, work: () => Promise<unknown>, className?: string) => HTMLElement}
 */
function actionButton(label, work, className = "") {
  const button = h("button", { type: "button", class: className, "data-key": label }, label);
  button.addEventListener("click", async () => {
    if (button.ariaBusy === "true") return;

    button.ariaBusy = "true";
    await work().catch((error) => showToast(error.message, "failed"));
    button.ariaBusy = "false";
  });
  return button;
}

/**
 * Shows a modal dialog, and resolves to whether the user has confirmed.
 * @type {(title: string, confirmLabel: string, ...content: Child[]) => Promise<boolean>}
 */
function confirmDialog(title, confirmLabel, ...content) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title), ...content);
  const buttons = [
    h("button", { onclick: () => dialog.close() }, "Go back"),
    h("button", { class: "primary", onclick: () => dialog.close("yes") }, confirmLabel),
  ];
  dialog.append(h("div", { class: "row end" }, buttons));

  document.body.append(dialog);
  dialog.showModal();

  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
